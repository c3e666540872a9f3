// dynamic_quant.
#include <algorithm>

#include "inlined.h"
#include "lookahead.h"

namespace {

using uo::Row;
using uo::Sink;

// Adding the constant leaves no bits for a fraction.
template <class V>
UO_INLINE V round_to_even(V x) {
  constexpr uo::Lane<V> kRounder = std::is_same_v<uo::Lane<V>, float> ? 0x1.8p23 : 0x1.8p52;
  return x + kRounder - kRounder;
}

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
    // A subnormal scale is coarse, so 127 can be passed.
    const auto ratio = uo::max(uo::like(value, -127), value / divisor);
    return round_to_even(uo::min(uo::like(value, 127), ratio));
  };
  if constexpr (sizeof...(factors) == 1) {
    uo::map([=](auto x, auto& y) { y = quantize(x); }, factors..., y);
  } else {
    uo::map([=](auto x, auto smooth, auto& y) { y = quantize(x * smooth); }, factors..., y);
  }
}

// The largest magnitude. The bits are compared as integers, among which a NaN is largest of all.
template <class T>
struct Magnitude {
  using Result = uo::Compute<T>;

  template <class First, class Work, class... Rows>
  static Result over(First x, Work work, Rows... rows) {
    using V = uo::Vec<Result>;
    using Bits = uo::Mask<V>;
    Bits peaks{};
    uo::map(
        [&peaks, work](auto x, auto&... others) {
          peaks = uo::max((Bits)uo::abs(x), peaks);
          work(others...);
        },
        x, rows...);
    return uo::bit_cast<Result>(uo::reduce_max(peaks));
  }
};

// The same with no smooth, and less work where the scale is a normal number.
template <class T>
void plain_row(Lookahead<Magnitude<T>>& peaks, Row<const T> x, Sink<int8_t> y, Row<float> scale) {
  scale[0] = peaks.reduce(x) / 127;
  if (!__builtin_isnormal(scale[0])) return quantize_row<T>(y, scale[0], x);
  const uo::Compute<T> divisor = scale[0];
  peaks.map(x, [=](auto x, auto& y) { y = round_to_even(x / divisor); }, x.without_prefetch(), y);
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
    const auto smoothed = [](Row<const T> x, Row<const T> smooth, Sink<int8_t> y,
                             Row<float> scale) { quantize_row<T>(y, scale[0], x, smooth); };
    if (smooth) return uo::for_each_row(context, 1, smoothed, x, *smooth, y, uo::Tensor(&column));
    uo::for_each_row(context, 1, Inlined<plain_row<T>>{}, x, y, uo::Tensor(&column));
  });
}
UO_KERNEL(dynamic_quant, uo::kFloats, uo::kStrided);

}  // namespace
