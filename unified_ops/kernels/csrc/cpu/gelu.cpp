// gelu and its gradient.
#include "exponential.h"
#include "tabulated.h"

namespace {

// (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u is x * (kLinear + kCubic * x^2).
constexpr double kLinear = 1.5957691216057308;  // 2 * sqrt(2 / pi)
constexpr double kCubic = kLinear * 0.044715;
constexpr double kPeakDensity = 0.3989422804014327;  // 1 / sqrt(2 * pi)

// x * uo::normal_cdf(x), in fewer steps.
UO_INLINE uo::Vec<float> exact_gelu(uo::Vec<float> x) {
  const auto magnitude = uo::abs(x);
  const uo::detail::NormalTail tail(magnitude);
  // Within 1e-7 of -2^rest.
  const auto fraction = uo::polynomial(tail.rest, -1.0f, -0.693147f, -0.24022247f, -0.05550711f,
                                       -0.009671291f, -0.0013269521f);
  const auto step = (uo::Vec<int32_t>)x < 0 ? uo::like(x, -0.0) : uo::like(x, 1);
  return magnitude * uo::fma(fraction, tail.power, step);
}

UO_INLINE uo::Vec<double> exact_gelu(uo::Vec<double> x) { return x * uo::normal_cdf(x); }

void gelu(uo::Context& context, uo::Tensor x, std::string_view approximate, uo::Tensor out) {
  const auto by_tanh = [](auto x) {
    return x / logistic_divisor(x * uo::polynomial(x * x, kLinear, kCubic));
  };
  if (approximate == "tanh") return for_each_tabulated(context, by_tanh, x, out);
  for_each_tabulated(context, [](auto x) { return exact_gelu(x); }, x, out);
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
