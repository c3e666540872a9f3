// silu and its gradient.
#include "exponential.h"
#include "tabulated.h"

namespace {

void silu(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  for_each_tabulated(context, [](auto x) { return x / logistic_divisor(x); }, x, out);
}
UO_KERNEL(silu, uo::kFloats, uo::kStrided);

void silu_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, uo::Tensor grad_x) {
  const auto element = [](auto grad, auto x) {
    const auto gate = uo::logistic(x);
    return grad * uo::fma(x, gate.slope, gate.value);
  };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(silu_backward, uo::kFloats, uo::kStrided);

}  // namespace
