// The functions of math.h, implemented with CUDA's functions, which are within 2 ulp in float32.
#ifndef UNIFIED_OPS_KERNEL_CUDA_MATH_H_
#define UNIFIED_OPS_KERNEL_CUDA_MATH_H_

#include <unified_ops/kernel/cuda/vector.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

#define UO_FROM_CUDA(name, expression)                                    \
  UO_INLINE Vec<float> name(Vec<float> x) { return expression##f(x[0]); } \
  UO_INLINE Vec<double> name(Vec<double> x) { return expression(x[0]); }

UO_FROM_CUDA(sqrt, ::sqrt)
UO_FROM_CUDA(exp, ::exp)
UO_FROM_CUDA(log, ::log)
UO_FROM_CUDA(log1p, ::log1p)
UO_FROM_CUDA(tanh, ::tanh)
UO_FROM_CUDA(erf, ::erf)
#undef UO_FROM_CUDA

// As on the CPU, the float form gives zero for NaN.
UO_INLINE Vec<float> normal_cdf(Vec<float> x) {
  return x == x ? 0.5f * ::erfcf(x[0] * -0.70710678f) : 0;
}

UO_INLINE Vec<double> normal_cdf(Vec<double> x) {
  return 0.5 * ::erfc(x[0] * -0.70710678118654752);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_CUDA_MATH_H_
