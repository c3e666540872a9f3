// add_rms_norm. Its gradient is that of rms_norm.
#include "normalization.h"

namespace {

using uo::Row;
using uo::Sink;

void add_rms_norm(uo::Context& context, uo::Tensor x, uo::Tensor residual, uo::Tensor gamma,
                  double eps, uo::Tensor y, uo::Tensor rstd, uo::Tensor total) {
  dispatch_with_parameters(x.dtype(), gamma.dtype(), [&](auto data, auto parameter) {
    using T = decltype(data);
    using P = decltype(parameter);
    const auto row = [eps](Row<const T> x, Row<const T> residual, Row<const P> gamma, Sink<T> y,
                           Row<uo::Compute<T>> rstd, Row<T> total) {
      uo::map([](auto x, auto residual, auto& total) { total = x + residual; }, x, residual, total);
      // Normalise the total after it is rounded to T, because that is what the backward reads.
      Lookahead<Energy> this_row_alone;
      rstd[0] = rms_norm_row(this_row_alone, total.as_input(), gamma, eps, y);
    };
    uo::for_each_row(context, gamma.ndim(), row, x, residual, gamma, y, rstd, total);
  });
}
UO_KERNEL(add_rms_norm, uo::kFloats, uo::kStrided);

}  // namespace
