// What by_rows.h and by_tiles.h share: the weights of the online softmax, and its results.
#ifndef UNIFIED_OPS_CPU_ATTENTION_ONLINE_H_
#define UNIFIED_OPS_CPU_ATTENTION_ONLINE_H_

#include "../../common/exponential.h"
#include "history.h"

namespace {

// exp(x) for an x that is not positive, with no branch for a hidden key. Below 2^-126 it is zero.
template <class V>
UO_INLINE V weight_of(V x) {
  if constexpr (std::is_same_v<uo::Lane<V>, double>) {
    return uo::exp(x);
  } else {
#if UO_ISA == 2
    return exponential<Precision::kSum, 1, 0>(x, not_below(x, -87)).value();
#else
    return exponential<Precision::kSum, 1, 0>(uo::max(uo::like(x, -88), x)).value();
#endif
  }
}

template <class C>
class Results {
 public:
  Results(const Problem<C>& problem, const uo::Tensor& out, const uo::Tensor& lse)
      : problem_(problem), out_(out, problem.query_axes()), lse_(lse, problem.query_axes()) {}

  // `sums` is the column's weighted sum of values, in whole vectors, and is overwritten.
  void write(Place place, C* sums, C peak, C total) const {
    C fade = 1;
    if (const C sink = problem_.sink(place.head); sink != kHidden<C>) {
      const C joint = std::max(peak, sink);
      fade = __builtin_exp(peak - joint);
      total = total * fade + __builtin_exp(sink - joint);
      peak = joint;
    }
    const C scale = total == 0 ? 0 : fade / total;
    for (int64_t d = 0; d < out_.width(); d += uo::kLanes<C>) {
      uo::store(sums + d, total == 0 ? uo::Vec<C>{} : uo::load(sums + d) * scale);
    }
    out_.write(place, sums);
    const C logarithm = peak + __builtin_log(total);
    lse_.write(place, &logarithm);
  }

 private:
  const Problem<C>& problem_;
  Rows<C> out_, lse_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_ONLINE_H_
