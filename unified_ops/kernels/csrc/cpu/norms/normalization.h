// What the normalisation kernels share.
#ifndef UNIFIED_OPS_CPU_NORMALIZATION_H_
#define UNIFIED_OPS_CPU_NORMALIZATION_H_

#include "../common/lookahead.h"
#include "../common/ties_away.h"

namespace {

// Calls `body(T{}, P{})` with the types of the data and of the parameters, which is T or float.
template <class Body>
void dispatch_with_parameters(UoDType data, UoDType parameters, Body body) {
  uo::dispatch(uo::kFloats, data, [&](auto zero) {
    parameters == UO_FLOAT32 ? body(zero, float{}) : body(zero, zero);
  });
}

// A NaN `eps` is the only way that an arbitrary NaN payload could reach `ties_away`, so replace it.
inline double reciprocal_deviation(double variance, double eps) {
  return eps == eps ? 1 / __builtin_sqrt(variance + eps) : __builtin_nan("");
}

struct Energy {
  using Result = double;

  template <class First, class Work, class... Rows>
  static Result over(First x, Work work, Rows... rows) {
    return uo::sum(
        [=](auto& sum, auto x, auto&... others) {
          sum = uo::fma(x, x, sum);
          work(others...);
        },
        x, rows...);
  }
};

// Writes one row of rms_norm, and returns its rstd.
template <class T, class P>
UO_INLINE uo::Compute<T> rms_norm_row(Lookahead<Energy>& energies, uo::Row<const T> x,
                                      uo::Row<const P> gamma, double eps, uo::Sink<T> y) {
  const uo::Compute<T> rstd = reciprocal_deviation(energies.reduce(x) / x.size(), eps);
  energies.map(
      x, [=](auto x, auto gamma, auto& y) { y = x * rstd * gamma; }, x.without_prefetch(),
      gamma.without_prefetch(), ties_away<P>(y));
  return rstd;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_NORMALIZATION_H_
