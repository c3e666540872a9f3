// A polynomial of a vector, on the CPU or a GPU.
#ifndef UNIFIED_OPS_KERNEL_POLYNOMIAL_H_
#define UNIFIED_OPS_KERNEL_POLYNOMIAL_H_

#if defined(__CUDACC__)
#include <unified_ops/kernel/cuda/vector.h>
#else
#include <unified_ops/kernel/vector.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// c0 + c1 * x + c2 * x^2 and so on.
template <class V, class Coefficient, class... Higher>
UO_INLINE V polynomial(V x, Coefficient c0, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return like(x, c0);
  } else {
    return fma(polynomial(x, higher...), x, like(x, c0));
  }
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_POLYNOMIAL_H_
