// abs and its gradient.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void abs(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  if (x.dtype() != UO_BFLOAT16 && x.dtype() != UO_FLOAT16) {
    constexpr auto kOthers = uo::Types<float, double>{} | uo::kSignedIntegers;
    return uo::for_each_element(context, kOthers, [](auto x) { return uo::abs(x); }, x, out);
  }
  // Clearing the sign bit needs no conversion to float and back.
  UoTensor from = *x.raw(), to = *out.raw();
  from.dtype = to.dtype = UO_INT16;
  uo::for_each_element(
      context, uo::Types<int16_t>{}, [](auto bits) { return bits & 0x7fff; }, uo::Tensor(&from),
      uo::Tensor(&to));
}
UO_KERNEL(abs, kTypes, uo::kStrided);

void abs_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, uo::Tensor grad_x) {
  const auto element = [](auto grad, auto x) { return grad * uo::sign(x); };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(abs_backward, uo::kFloats, uo::kStrided);

}  // namespace
