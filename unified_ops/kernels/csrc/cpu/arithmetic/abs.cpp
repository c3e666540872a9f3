// abs and its gradient.
#include "../common/half_bits.h"

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void abs(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  if (is_half(x.dtype())) {
    return for_each_bits(context, [](auto bits) { return bits & 0x7fff; }, x, out);
  }
  const auto element = [](auto x) { return uo::abs(x); };
  uo::for_each_element(context, kWideFloats | uo::kSignedIntegers, element, x, out);
}
UO_KERNEL(abs, kTypes, uo::kStrided);

void abs_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, uo::Tensor grad_x) {
  const auto element = [](auto grad, auto x) { return grad * uo::sign(x); };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(abs_backward, uo::kFloats, uo::kStrided);

}  // namespace
