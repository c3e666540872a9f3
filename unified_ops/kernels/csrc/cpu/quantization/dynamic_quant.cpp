// dynamic_quant.
#include "../common/inlined.h"
#include "../common/lookahead.h"
#include "quantized_rows.h"

namespace {

using uo::Row;
using uo::Sink;

// The values are the product of the `factors`: x alone, or x and smooth.
template <class T, class... Factors>
void quantize_row(Sink<int8_t> y, float& scale, Factors... factors) {
  const auto peak = uo::maximum([](auto... each) { return magnitude((each * ...)); },
                                factors.without_prefetch()...);
  quantize_by_peak(peak, y, scale, factors...);
}

// A bfloat16 row that a loop reads without widening. Both vectors of a Pair hold the raw bits of
// all the step's elements.
struct Unwidened : Row<const uo::BFloat16> {
  template <uo::Order, class C, bool kTail>
  UO_INLINE uo::Pair<C> read(int64_t at) const {
    const auto [even, odd] = Row::read<uo::Order::kAlternate, C, kTail>(at);
    using uo::detail::Bits;
    const auto bits = kTail ? (uo::Vec<C>)uo::detail::upper_halves((Bits)even, (Bits)odd)
                            : uo::detail::read<uo::Vec<C>>(data() + at);
    return {bits, bits};
  }
};

// The largest magnitude. The bits are compared as integers, so a NaN is larger than any number.
template <class T>
struct Magnitude {
  using Result = uo::Compute<T>;

  template <class First, class Work, class... Rows>
  static Result over(First x, Work work, Rows... rows) {
    using Bits = uo::Mask<uo::Vec<Result>>;
    if constexpr (std::is_same_v<T, uo::BFloat16>) {
      uo::Vec<int16_t> peaks{};
      uo::map_neighbours(
          [&peaks, work](auto x, auto&... others) {
            peaks = uo::max((uo::Vec<int16_t>)x.first & 0x7fff, peaks);
            work(others.first...);
            work(others.second...);
          },
          Unwidened{{x.data(), x.size(), x.ahead()}}, rows...);
      const Bits both = (Bits)peaks;
      return uo::bit_cast<Result>(uo::reduce_max(uo::max(both >> 16, both & 0xffff)) << 16);
    } else {
      Bits peaks{};
      uo::map(
          [&peaks, work](auto x, auto&... others) {
            peaks = uo::max((Bits)uo::abs(x), peaks);
            work(others...);
          },
          x, rows...);
      return uo::bit_cast<Result>(uo::reduce_max(peaks));
    }
  }
};

// A factor such that value * factor rounds to the same integer as value / scale, for every
// half-precision value of a row whose `scale` is inexact.
//
// A value and the peak have at most 11 significant bits. So 127 * value / peak either is a tie, or
// differs from one by at least 2^-19 of its size. Since 127 is prime, the only possible tie is
// 63.5. The factor is nudged by 2^-21, so that this tie falls on the same side as value / scale.
inline float factor_for(float peak, float scale) {
  return (peak / scale < 127 ? 127 * (1 - 0x1p-21f) : 127 * (1 + 0x1p-21f)) / peak;
}

// Like quantize_row without `smooth`, but faster when the scale is a normal number.
template <class T>
void plain_row(Lookahead<Magnitude<T>>& peaks, Row<const T> x, Sink<int8_t> y, Row<float> scale) {
  using C = uo::Compute<T>;
  const C peak = peaks.reduce(x), divisor = scale[0] = peak / 127;
  if (!__builtin_isnormal(scale[0])) return quantize_row<T>(y, scale[0], x);
  const auto write = [&](auto quantize) {
    peaks.map(x, [=](auto x, auto& y) { y = quantize(x); }, x.without_prefetch(), Biased{y});
  };
  if constexpr (uo::kIsHalf<T>) {
    if (divisor * 127.0 != peak) {
      const auto factor = uo::splat<uo::Vec<C>>(factor_for(peak, divisor));
      return write([=](auto x) { return uo::fma(x, factor, uo::like(x, kRounder<C>)); });
    }
  } else if constexpr (UO_ISA == 2 && std::is_same_v<T, float>) {
    // Multiplying by the inverse, then correcting once by the exact remainder, gives the same bits
    // as dividing (Brisebarre, Muller and Raina, 2004). With a tiny divisor the remainder would
    // underflow. With AVX2, dividing is faster.
    if (divisor > 0x1p-70f) {
      const auto inverse = uo::splat<uo::Vec<C>>(1 / divisor);
      return write([=](auto x) {
        const auto rough = x * inverse, remainder = uo::fma(rough, uo::like(x, -divisor), x);
        return uo::fma(remainder, inverse, rough) + kRounder<C>;
      });
    }
  }
  write([=](auto x) { return x / divisor + kRounder<C>; });
}

void dynamic_quant(uo::Context& context, uo::Tensor x, std::optional<uo::Tensor> smooth,
                   uo::Tensor y, uo::Tensor scale) {
  const Column scales(scale);
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto smoothed = [](Row<const T> x, Row<const T> smooth, Sink<int8_t> y,
                             Row<float> scale) { quantize_row<T>(y, scale[0], x, smooth); };
    if (smooth) return uo::for_each_row(context, 1, smoothed, x, *smooth, y, scales.tensor());
    uo::for_each_row(context, 1, Inlined<plain_row<T>>{}, x, y, scales.tensor());
  });
}
UO_KERNEL(dynamic_quant, uo::kFloats, uo::kStrided);

}  // namespace
