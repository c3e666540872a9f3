// What the normalisation kernels share.
#ifndef UNIFIED_OPS_CPU_NORMALIZATION_H_
#define UNIFIED_OPS_CPU_NORMALIZATION_H_

#include <unified_ops/kernel.h>

namespace {

// Calls `body(T{}, P{})` with the types of the data and of the parameters, which is T or float.
template <class Body>
void dispatch_with_parameters(UoDType data, UoDType parameters, Body body) {
  uo::dispatch(uo::kFloats, data, [&](auto zero) {
    parameters == UO_FLOAT32 ? body(zero, float{}) : body(zero, zero);
  });
}

// Writes one row of rms_norm, and returns its rstd.
template <class T, class P>
uo::Compute<T> rms_norm_row(uo::Row<const T> x, uo::Row<const P> gamma, double eps, uo::Sink<T> y) {
  const double energy =
      uo::sum([](auto& sum, auto x) { sum = uo::fma(x, x, sum); }, x.without_prefetch());
  const uo::Compute<T> rstd = 1 / __builtin_sqrt(energy / x.size() + eps);
  uo::map([=](auto x, auto gamma, auto& y) { y = x * rstd * gamma; }, x, gamma, y);
  return rstd;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_NORMALIZATION_H_
