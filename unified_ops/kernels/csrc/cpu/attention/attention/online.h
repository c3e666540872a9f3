// What both ways to an online softmax need: its weights, and the writing of its results.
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
struct Results {
  Rows<C> out, lse;

  // `sums` is the column's weighted sum of values, in whole vectors, and is overwritten.
  void write(Place place, C* sums, C peak, C total) const {
    const C scale = total == 0 ? 0 : 1 / total;
    for (int64_t d = 0; d < out.width(); d += uo::kLanes<C>) {
      uo::store(sums + d, total == 0 ? uo::Vec<C>{} : uo::load(sums + d) * scale);
    }
    out.write(place, sums);
    const C logarithm = peak + __builtin_log(total);
    lse.write(place, &logarithm);
  }
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_ONLINE_H_
