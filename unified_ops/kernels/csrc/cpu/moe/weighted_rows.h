// A weighted sum of rows at arbitrary addresses, in one pass over each row.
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
    const uo::Sink<T> out({data, width, kAhead}, bool(streaming_));
    // One or two terms are passed by value, so that they stay in registers.
    if (terms_.size() == 1) {
      write(out, std::array{terms_[0]});
    } else if (terms_.size() == 2) {
      write(out, std::array{terms_[0], terms_[1]});
    } else {
      write<const std::vector<Term>&>(out, terms_);
    }
    terms_.clear();
  }

 private:
  static constexpr int64_t kAhead = 1024 / sizeof(T);

  struct Term {
    const T* row;
    C weight;
  };

  template <class Terms>
  static void write(uo::Sink<T> out, Terms terms) {
    constexpr int64_t kStep = 2 * uo::kLanes<C>;
    int64_t at = 0;
    for (; at + kStep <= out.size(); at += kStep) step<false>(out, terms, at);
    if (at < out.size()) step<true>(out, terms, at);
  }

  template <bool kTail, class Terms>
  static UO_INLINE void step(uo::Sink<T> out, const Terms& terms, int64_t at) {
    constexpr uo::Order kOrder = uo::kCheapestOrder<T>;
    uo::Pair<C> sum{};
#pragma GCC unroll 2
    for (const Term& term : terms) {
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
// A negative row is skipped.
template <class T, class Rows, class Weight>
void combine_copies(uo::Context& context, const uo::Tensor& source, const Rows& rows, int64_t k,
                    Weight weight, const uo::Tensor& out) {
  const int64_t width = out.size(1);
  const T* from = source.data<T>();
  const bool streams = context.should_stream((k + 1) * out.numel() * sizeof(T));
  uo::detail::balanced_for(context, out.size(0), (k + 1) * width, [&](int64_t begin, int64_t end) {
    WeightedRows<T> sum(streams);
    for (int64_t t = begin; t < end; ++t) {
      for (int64_t i = t * k; i < (t + 1) * k; ++i) {
        if (rows[i] >= 0) sum.add(from + rows[i] * width, weight(i));
      }
      sum.write_to(out.data<T>() + t * width, width);
    }
  });
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_WEIGHTED_ROWS_H_
