// rms_norm and its gradient.
#include "../common/inlined.h"
#include "normalization.h"

namespace {

using uo::Row;
using uo::Sink;

void rms_norm(uo::Context& context, uo::Tensor x, uo::Tensor gamma, double eps, uo::Tensor y,
              uo::Tensor rstd) {
  dispatch_with_parameters(x.dtype(), gamma.dtype(), [&](auto data, auto parameter) {
    using T = decltype(data);
    using P = decltype(parameter);
    const auto row = [eps](Lookahead<Energy>& energies, Row<const T> x, Row<const P> gamma,
                           Sink<T> y, Row<uo::Compute<T>> rstd) {
      rstd[0] = rms_norm_row(energies, x, gamma, eps, y);
    };
    uo::for_each_row(context, gamma.ndim(), row, x, gamma, y, rstd);
  });
}
UO_KERNEL(rms_norm, uo::kFloats, uo::kStrided);

template <class T, class P, class C = uo::Compute<T>>
void backward_row(Row<const T> x, Row<const T> grad_y, Row<const P> gamma, Row<const C> statistic,
                  Sink<T> grad_x, uo::Total<T> grad_gamma) {
  const C rstd = statistic[0];
  const double projection = uo::sum(
      [=](auto& sum, auto x, auto grad, auto gamma, auto& grad_gamma) {
        const auto share = grad * (x * rstd);
        grad_gamma += share;
        sum = uo::fma(share, gamma, sum);
      },
      x, grad_y, gamma, grad_gamma);
  const C slope = -projection / x.size() * rstd;
  uo::map([=](auto x, auto grad, auto gamma,
              auto& grad_x) { grad_x = uo::fma(x, uo::like(x, slope), grad * gamma) * rstd; },
          x, grad_y, gamma, grad_x);
}

void rms_norm_backward(uo::Context& context, uo::Tensor grad_y, uo::Tensor x, uo::Tensor gamma,
                       uo::Tensor rstd, uo::Tensor grad_x, uo::Tensor grad_gamma) {
  dispatch_with_parameters(x.dtype(), gamma.dtype(), [&](auto data, auto parameter) {
    uo::for_each_row(context, gamma.ndim(),
                     Inlined<backward_row<decltype(data), decltype(parameter)>>{}, x, grad_y, gamma,
                     rstd, grad_x, grad_gamma);
  });
}
UO_KERNEL(rms_norm_backward, uo::kFloats, uo::kStrided);

}  // namespace
