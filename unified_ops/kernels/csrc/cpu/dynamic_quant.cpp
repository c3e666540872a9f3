// dynamic_quant.
#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

using uo::Row;
using uo::Sink;

// The values are the product of the `factors`: x alone, or x and smooth.
template <class T, class... Factors>
void quantize_row(Sink<int8_t> y, float& scale, Factors... factors) {
  using C = uo::Compute<T>;
  constexpr C kInfinity = __builtin_inff();
  C peak = uo::maximum(
      [](auto... each) {
        const auto magnitude = uo::abs((each * ...));
        return uo::min(magnitude, uo::like(magnitude, kInfinity));  // NaN becomes infinity.
      },
      factors.without_prefetch()...);
  if (peak == kInfinity) {
    peak = uo::sum([](auto& sum, auto... each) { sum += uo::abs((each * ...)); }, factors...);
  }
  scale = y.size() ? peak / 127 : 0;
  const C divisor = scale;
  if (!(divisor > 0 && divisor < kInfinity)) return void(std::fill_n(y.data(), y.size(), 0));
  const auto quantize = [divisor](auto value) {
    // Adding this leaves no bits for a fraction. A subnormal scale is coarse, so 127 can be passed.
    constexpr C kRounder = std::is_same_v<C, float> ? 0x1.8p23 : 0x1.8p52;
    const auto ratio = uo::max(uo::like(value, -127), value / divisor);
    return uo::min(uo::like(value, 127), ratio) + kRounder - kRounder;
  };
  if constexpr (sizeof...(factors) == 1) {
    uo::map([=](auto x, auto& y) { y = quantize(x); }, factors..., y);
  } else {
    uo::map([=](auto x, auto smooth, auto& y) { y = quantize(x * smooth); }, factors..., y);
  }
}

void dynamic_quant(uo::Context& context, uo::Tensor x, std::optional<uo::Tensor> smooth,
                   uo::Tensor y, uo::Tensor scale) {
  // The driver wants each scale as a row of its own.
  int64_t shape[UO_MAX_RANK];
  *std::copy_n(scale.shape().data(), scale.ndim(), shape) = 1;
  UoTensor column = *scale.raw();
  column.shape = shape;
  column.strides = nullptr;
  ++column.ndim;
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto plain = [](Row<const T> x, Sink<int8_t> y, Row<float> scale) {
      quantize_row<T>(y, scale[0], x);
    };
    const auto smoothed = [](Row<const T> x, Row<const T> smooth, Sink<int8_t> y,
                             Row<float> scale) { quantize_row<T>(y, scale[0], x, smooth); };
    if (smooth) return uo::for_each_row(context, 1, smoothed, x, *smooth, y, uo::Tensor(&column));
    uo::for_each_row(context, 1, plain, x, y, uo::Tensor(&column));
  });
}
UO_KERNEL(dynamic_quant, uo::kFloats, uo::kStrided);

}  // namespace
