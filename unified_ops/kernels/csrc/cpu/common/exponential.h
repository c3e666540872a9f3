// Exponentials for the activations and for softmax. Each is specialised for its use, so it needs
// less work than uo::exp, and no branch.
#ifndef UNIFIED_OPS_CPU_EXPONENTIAL_H_
#define UNIFIED_OPS_CPU_EXPONENTIAL_H_

#include "lane_bits.h"

namespace {

enum class Precision {
  kFull,  // As accurate as uo::exp.
  kSum,   // Within 3 ulp down to exp(-10). Smaller terms hardly affect a sum.
  kHalf   // Within 4e-6, which is under 0.01 ulp of either half-precision dtype.
};

template <class T, Precision kOtherwise = Precision::kFull>
constexpr Precision kPrecisionFor = uo::kIsHalf<T> ? Precision::kHalf : kOtherwise;

template <class V>
struct Odds {
  UO_INLINE V value() const { return fraction * power; }
  UO_INLINE V plus(V sum) const { return uo::fma(fraction, power, sum); }

  V fraction, power;
};

#if UO_ISA == 2

// `scale` times two to the fractional part of (j - kBack) / 16, for each j.
template <int kBack, int... j>
UO_INLINE uo::Vec<float> sixteenths(double scale, std::integer_sequence<int, j...>) {
  return uo::Vec<float>{static_cast<float>(scale * __builtin_exp2(((j - kBack) & 15) / 16.0))...};
}

// exp(kSign * x) * 2^kShift for a moderate x, and zero in the lanes that are not `kept`. It is
// computed as 2^n * exp(rest), where n is a multiple of 1/16. A table of the sixteenths, held in a
// register, replaces half of the polynomial.
template <Precision kPrecision, int kSign, int kShift>
UO_INLINE Odds<uo::Vec<float>> exponential(uo::Vec<float> x, uint16_t kept = 0xffff) {
  using V = uo::Vec<float>;
  using uo::detail::kCurrentRounding;
  // If `rest` is shifted to be near 1, exp(rest) is a * (rest^2 + b), to within 1e-6.
  constexpr bool kNearOne = kPrecision == Precision::kHalf;
  constexpr int kBack = kNearOne ? 23 : 0;
  constexpr float kRounder = uo::detail::kRounder / 16;
  const V table = sixteenths<kBack>((kNearOne ? 1.35925056 : 1) * (int64_t{1} << kShift),
                                    std::make_integer_sequence<int, 16>{});
  const V rounded = uo::fma(x, uo::like(x, kSign * 1.442695f), uo::like(x, kRounder));
  const V n = rounded - (kRounder + kBack / 16.0f);
  const V entry = __builtin_shuffle(table, (uo::Mask<V>)rounded);
  const auto scaled = [=](V value) {
    return __builtin_ia32_scalefps512_mask(value, n, V{}, kept, kCurrentRounding);
  };
  V rest = __builtin_ia32_vfmaddps512_maskz(n, uo::like(x, kSign * -0.6931472f), x, kept,
                                            kCurrentRounding);
  if constexpr (kNearOne) return {uo::fma(rest, rest, uo::like(x, 0.99983867f)), scaled(entry)};
  if constexpr (kPrecision == Precision::kFull) {
    // Correct for the rounding error of ln 2 as a float.
    rest = uo::fma(n, uo::like(x, kSign * 1.9046543e-9f), rest);
  }
  const V slope = uo::polynomial(rest, kSign * 1.0f, 0.500016f, kSign * 0.16666667f);
  if constexpr (kPrecision == Precision::kSum) {
    return {uo::fma(slope, rest, uo::like(x, 1)), scaled(entry)};
  }
  return {scaled(uo::fma(entry * rest, slope, entry)), uo::like(x, 1)};
}

#else

// exp(kSign * x) * 2^kShift. `fraction` is near kFactor, and `power` is 2^n * 2^kShift / kFactor,
// where n is kSign * x / ln 2 rounded to an integer. The caller must keep `power` between 2^-127,
// which gives zero, and 2^128, which gives infinity.
template <Precision kPrecision, int kSign, int kShift, int kFactor = 1>
UO_INLINE Odds<uo::Vec<float>> exponential(uo::Vec<float> x) {
  static_assert(kFactor == 1 || kFactor == 2);
  constexpr float kBiased = uo::detail::kRounder + 127 + kShift - kFactor / 2;
  [[maybe_unused]] constexpr float kEven = kFactor, kOdd = kSign * kFactor;
  const auto rounded = uo::fma(x, uo::like(x, kSign * 1.442695f), uo::like(x, kBiased));
  const auto n = rounded - kBiased;
  const auto less = [n](auto x, float step) { return uo::fma(n, uo::like(x, -kSign * step), x); };
  const auto power = (uo::Vec<float>)((uo::Vec<uint32_t>)rounded << 23);
  // Without FMA, even Precision::kSum needs ln 2 in two parts, with a short first part.
  constexpr bool kFuses = UO_ISA > 0;
  const auto rest = kFuses && kPrecision != Precision::kFull
                        ? less(x, 0.6931472f)
                        : less(less(x, 0.693359375f), -2.1219444e-4f);
  if constexpr (kPrecision == Precision::kFull) {
    return {uo::detail::exp_fraction<kSign, kFactor>(rest), power};
  } else if constexpr (kPrecision == Precision::kSum) {
    return {uo::polynomial(rest, kEven, kOdd * 0.9999997f, kEven * 0.4999915f, kOdd * 0.16667648f,
                           kEven * 0.041897874f, kOdd * 0.008289736f),
            power};
  } else {
    return {uo::polynomial(rest, kEven, kOdd * 0.9999668f, kEven * 0.50003016f, kOdd * 0.16787548f,
                           kEven * 0.041513886f),
            power};
  }
}

#endif

// 1 + exp(-x), the divisor of the logistic function.
template <Precision kPrecision = Precision::kFull, class V>
UO_INLINE V logistic_divisor(V x) {
  if constexpr (std::is_same_v<uo::Lane<V>, double>) {
    return 1 + uo::exp(-x);
  } else {
    x = uo::min(uo::like(x, 80), uo::max(uo::like(x, -89.4f), x));
#if UO_ISA == 2
    const auto parts = exponential<kPrecision, -1, 0>(x);
    return kPrecision == Precision::kFull ? parts.value() + 1 : parts.plus(uo::like(x, 1));
#else
    // With kFactor = 2, the product overflows at exactly the same x as exp does.
    return exponential<kPrecision, -1, 0, 2>(x).plus(uo::like(x, 1));
#endif
  }
}

// exp(x) for x <= 0, times a constant that cancels in softmax. The constant keeps the result a
// normal number whenever the probability is not zero.
template <Precision kPrecision, class V>
UO_INLINE Odds<V> odds(V x) {
  if constexpr (std::is_same_v<uo::Lane<V>, double>) {
    return {uo::exp(x), uo::like(x, 1)};
  } else {
#if UO_ISA == 2
    return exponential<kPrecision, 1, 32>(x, not_below(x, -108));
#else
    return exponential<kPrecision, 1, 32>(uo::max(uo::like(x, -110.2f), x));
#endif
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_EXPONENTIAL_H_
