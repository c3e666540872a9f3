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

// A row of bfloat16 that a loop does not widen: both vectors of a Pair hold the bits of all of it.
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

// The largest magnitude. The bits are compared as integers, among which a NaN is largest of all.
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

// A factor that rounds each half-precision value of a row as dividing by an inexact `scale` does.
//
// With at most 11 bits in a value and in the peak, 127 * value / peak is no nearer to a tie than
// 2^-19 of its size, unless it is one. 127 is prime, so the only tie is then 63.5, and the factor
// is moved by 2^-21 to the side on which the quotient falls.
inline float factor_for(float peak, float scale) {
  return (peak / scale < 127 ? 127 * (1 - 0x1p-21f) : 127 * (1 + 0x1p-21f)) / peak;
}

// The same with no smooth, and less work where the scale is a normal number.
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
    // One correction by the exact remainder gives the bits of the quotient (Brisebarre, Muller and
    // Raina, 2004). Under a tiny divisor, that remainder would underflow. With AVX2, dividing is
    // faster.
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
