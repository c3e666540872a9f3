// The logistic function, on the CPU or a GPU.
#ifndef UNIFIED_OPS_KERNEL_LOGISTIC_H_
#define UNIFIED_OPS_KERNEL_LOGISTIC_H_

#if defined(__CUDACC__)
#include <unified_ops/kernel/cuda/math.h>
#else
#include <unified_ops/kernel/math.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// 1 / (1 + exp(-x)) and its derivative.
template <class V>
struct Logistic {
  V value, slope;
};

namespace detail {

// `open` is 1 / (1 + exp(-x)), and `shut` is 1 - open. Both are computed from exp(-|x|), to avoid
// overflow and cancellation.
template <class V>
struct Gate {
  UO_INLINE explicit Gate(V x) {
    const V e = exp(copysign(x, like(x, -1)));
    open = (x < 0 ? e : like(x, 1)) / (1 + e);
    shut = x < 0 ? 1 - open : e * open;
  }

  // The derivative of x * open. As a sum of two products it would have twice the error.
  UO_INLINE V slope_of_product(V x) const { return open * fma(x, shut, like(x, 1)); }

  V open, shut;
};

}  // namespace detail

template <class V>
UO_INLINE Logistic<V> logistic(V x) {
  const detail::Gate<V> gate(x);
  return {gate.open, gate.open * gate.shut};
}

template <class V, class = Lane<V>>
UO_INLINE V sigmoid(V x) {
  return logistic(x).value;
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_LOGISTIC_H_
