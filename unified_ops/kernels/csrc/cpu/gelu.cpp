// gelu and its gradient.
#include <unified_ops/kernel.h>

namespace {

// (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u is x * (kLinear + kCubic * x^2).
constexpr double kLinear = 1.5957691216057308;  // 2 * sqrt(2 / pi)
constexpr double kCubic = kLinear * 0.044715;
constexpr double kPeakDensity = 0.3989422804014327;  // 1 / sqrt(2 * pi)

void gelu(uo::Context& context, uo::Tensor x, std::string_view approximate, uo::Tensor out) {
  const auto exact = [](auto x) { return x * uo::normal_cdf(x); };
  const auto by_tanh = [](auto x) {
    return x / (1 + uo::exp(x * uo::polynomial(x * x, -kLinear, -kCubic)));
  };
  if (approximate == "tanh") return uo::for_each_element(context, uo::kFloats, by_tanh, x, out);
  uo::for_each_element(context, uo::kFloats, exact, x, out);
}
UO_KERNEL(gelu, uo::kFloats, uo::kStrided);

void gelu_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x,
                   std::string_view approximate, uo::Tensor grad_x) {
  const auto exact = [](auto grad, auto x) {
    const auto density = uo::exp(x * x * -0.5f) * uo::like(x, kPeakDensity);
    return grad * uo::fma(x, density, uo::normal_cdf(x));
  };
  const auto by_tanh = [](auto grad, auto x) {
    const auto gate = uo::logistic(x * uo::polynomial(x * x, kLinear, kCubic));
    return grad * uo::fma(x * gate.slope, uo::polynomial(x * x, kLinear, 3 * kCubic), gate.value);
  };
  if (approximate == "tanh") {
    return uo::for_each_element(context, uo::kFloats, by_tanh, grad_out, x, grad_x);
  }
  uo::for_each_element(context, uo::kFloats, exact, grad_out, x, grad_x);
}
UO_KERNEL(gelu_backward, uo::kFloats, uo::kStrided);

}  // namespace
