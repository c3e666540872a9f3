// abs and its gradient.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void abs(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  uo::for_each_element(context, kTypes, [](auto x) { return uo::abs(x); }, x, out);
}
UO_KERNEL(abs, kTypes, uo::kStrided);

void abs_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, uo::Tensor grad_x) {
  const auto element = [](auto grad, auto x) { return grad * uo::sign(x); };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(abs_backward, uo::kFloats, uo::kStrided);

}  // namespace
