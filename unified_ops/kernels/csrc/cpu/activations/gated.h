// The formula of swiglu.
#ifndef UNIFIED_OPS_CPU_GATED_H_
#define UNIFIED_OPS_CPU_GATED_H_

#include "../common/exponential.h"

namespace {

// silu(gate) * up, for data of T.
template <class T, class V>
UO_INLINE V gated(V gate, V up) {
  return gate / logistic_divisor<kPrecisionFor<T>>(gate) * up;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_GATED_H_
