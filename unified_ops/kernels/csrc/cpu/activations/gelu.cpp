// gelu and its gradient.
#include "gelu.h"

#include "../common/exponential.h"
#include "tabulated.h"

namespace {

void gelu(uo::Context& context, uo::Tensor x, std::string_view approximate, uo::Tensor out) {
  const auto by_tanh = [](auto x) { return x / logistic_divisor(tanh_form_logit(x)); };
  if (approximate == "tanh") return for_each_tabulated(context, by_tanh, x, out);
  for_each_tabulated(context, [](auto x) { return exact_gelu(x); }, x, out);
}
UO_KERNEL(gelu, uo::kFloats, uo::kStrided);

void gelu_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x,
                   std::string_view approximate, uo::Tensor grad_x) {
  const auto exact = [](auto grad, auto x) { return grad * exact_slope(x); };
  const auto by_tanh = [](auto grad, auto x) {
    return grad * tanh_form_slope(x, uo::logistic(tanh_form_logit(x)));
  };
  if (approximate == "tanh") {
    return uo::for_each_element(context, uo::kFloats, by_tanh, grad_out, x, grad_x);
  }
  uo::for_each_element(context, uo::kFloats, exact, grad_out, x, grad_x);
}
UO_KERNEL(gelu_backward, uo::kFloats, uo::kStrided);

}  // namespace
