// swiglu and its gradient. A row covers all dimensions from `dim` on, so halving a row halves
// `dim`.
#include "../common/inlined.h"
#include "gated.h"

namespace {

using uo::Row;
using uo::Sink;

template <class T>
void forward_row(Row<const T> x, Sink<T> out) {
  const int64_t half = out.size();
  uo::map([](auto a, auto b, auto& out) { out = gated<T>(a, b); }, x.slice(0, half),
          x.slice(half, half), out);
}

void swiglu(uo::Context& context, uo::Tensor x, int64_t dim, uo::Tensor out) {
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    uo::for_each_row(context, x.ndim() - x.axis(dim), Inlined<forward_row<decltype(zero)>>{}, x,
                     out);
  });
}
UO_KERNEL(swiglu, uo::kFloats, uo::kStrided);

template <class T>
void backward_row(Row<const T> x, Row<const T> grad_out, Sink<T> grad_x) {
  const int64_t half = grad_out.size();
  uo::map(
      [](auto a, auto b, auto grad, auto& grad_a, auto& grad_b) {
        const uo::detail::Gate gate(a);
        grad_a = grad * b * gate.slope_of_product(a);
        grad_b = grad * (a * gate.open);
      },
      x.slice(0, half), x.slice(half, half), grad_out, grad_x.slice(0, half),
      grad_x.slice(half, half));
}

void swiglu_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, int64_t dim,
                     uo::Tensor grad_x) {
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    uo::for_each_row(context, x.ndim() - x.axis(dim), Inlined<backward_row<decltype(zero)>>{}, x,
                     grad_out, grad_x);
  });
}
UO_KERNEL(swiglu_backward, uo::kFloats, uo::kStrided);

}  // namespace
