// A weighted sum of rows that lie anywhere, in one pass over each.
#ifndef UNIFIED_OPS_CPU_WEIGHTED_ROWS_H_
#define UNIFIED_OPS_CPU_WEIGHTED_ROWS_H_

#include <unified_ops/kernel.h>

#include <vector>

namespace {

template <class T>
class WeightedRows {
 public:
  using C = uo::Compute<T>;

  explicit WeightedRows(bool streams) : streaming_(streams) {}

  void add(const T* row, C weight) { terms_.push_back({row, weight}); }

  // Writes the sum of the rows added so far, and forgets them.
  void write_to(T* data, int64_t width) {
    constexpr int64_t kStep = 2 * uo::kLanes<C>;
    const uo::Sink<T> out({data, width, kAhead}, bool(streaming_));
    int64_t at = 0;
    for (; at + kStep <= width; at += kStep) step<false>(out, at);
    if (at < width) step<true>(out, at);
    terms_.clear();
  }

 private:
  static constexpr int64_t kAhead = 1024 / sizeof(T);

  struct Term {
    const T* row;
    C weight;
  };

  template <bool kTail>
  UO_INLINE void step(uo::Sink<T> out, int64_t at) const {
    constexpr uo::Order kOrder = uo::kCheapestOrder<T>;
    uo::Pair<C> sum{};
    for (const Term& term : terms_) {
      const uo::Row<const T> row(term.row, out.size(), kAhead);
      const auto pair = row.template read<kOrder, C, kTail>(at);
      const auto weight = uo::like(pair.first, term.weight);
      sum = {uo::fma(pair.first, weight, sum.first), uo::fma(pair.second, weight, sum.second)};
    }
    out.template write<kOrder, C, kTail>(at, sum);
  }

  const uo::detail::Streaming streaming_;
  std::vector<Term> terms_;
};

// out[t] = the sum over j of weight(t * k + j) * source[rows[t * k + j]], for dense matrices.
template <class T, class Rows, class Weight>
void combine_copies(uo::Context& context, const uo::Tensor& source, const Rows& rows, int64_t k,
                    Weight weight, const uo::Tensor& out) {
  const int64_t width = out.size(1);
  const T* from = source.data<T>();
  const bool streams = context.should_stream((k + 1) * out.numel() * sizeof(T));
  uo::parallel_for(context, out.size(0), (k + 1) * width, [&](int64_t begin, int64_t end) {
    WeightedRows<T> sum(streams);
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t i = t * k; i < (t + 1) * k; ++i) sum.add(from + rows[i] * width, weight(i));
      sum.write_to(out.data<T>() + t * width, width);
    }
  });
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_WEIGHTED_ROWS_H_
