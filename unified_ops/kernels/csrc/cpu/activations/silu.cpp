// silu and its gradient.
#include "../common/exponential.h"
#include "tabulated.h"

namespace {

void silu(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  const auto element = [](auto x) { return x / logistic_divisor(x); };
#if UO_ISA == 2  // With AVX-512, the short exponential is faster than a table in memory.
  const auto of_half = [](auto x) { return x / logistic_divisor<Precision::kHalf>(x); };
  if (is_half(x.dtype())) return uo::for_each_element(context, kHalves, of_half, x, out);
  uo::for_each_element(context, kWideFloats, element, x, out);
#else
  for_each_tabulated(context, element, x, out);
#endif
}
UO_KERNEL(silu, uo::kFloats, uo::kStrided);

void silu_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, uo::Tensor grad_x) {
  const auto element = [](auto grad, auto x) {
    return grad * uo::detail::Gate(x).slope_of_product(x);
  };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(silu_backward, uo::kFloats, uo::kStrided);

}  // namespace
