// What the cross-entropy kernels share: checked targets, and the running log-sum-exp of a row.
#ifndef UNIFIED_OPS_CPU_TRAINING_TARGETS_H_
#define UNIFIED_OPS_CPU_TRAINING_TARGETS_H_

#include <cmath>
#include <limits>

#include "../common/exponential.h"
#include "../common/indices.h"

namespace {

// Fails unless every target is a class or `ignore_index`.
inline Indices checked_targets(const uo::Tensor& target, int64_t classes, int64_t ignore_index) {
  const Indices targets("target", target);
  for (int64_t i = 0; i < targets.size(); ++i) {
    const int64_t index = targets[i];
    if (index == ignore_index || (index >= 0 && index < classes)) continue;
    uo::fail(UO_INDEX_ERROR,
             "'target' holds %" PRId64 " at position %" PRId64 ", but there are %" PRId64
             " classes. A target must be a class, counted from 0, or ignore_index (%" PRId64 ")",
             index, i, classes, ignore_index);
  }
  return targets;
}

// `odds(x)` is exp(x) divided by this.
template <class C>
constexpr C kOddsUnit = std::is_same_v<C, float> ? 0x1p-32 : 1;

// exp(x), for an x that is not positive.
template <class V>
UO_INLINE V probability(V x) {
  return odds<Precision::kSum>(x).value() * kOddsUnit<uo::Lane<V>>;
}

// The sum of exp(logit) over the classes seen so far is total * exp(peak).
template <class C>
struct RunningSum {
  C lse() const { return peak + std::log(total); }
  // The two large terms cancel first, so a small loss keeps its digits beside large logits.
  C loss(C target_logit) const { return std::log(total) + (double{peak} - target_logit); }

  C peak = std::numeric_limits<C>::lowest();  // Finite, so that `logit - peak` is never inf - inf.
  double total = 0;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_TRAINING_TARGETS_H_
