// The exponentials of the activations and of softmax. Each knows what its result is for, and so
// needs less work than uo::exp, and no branch.
#ifndef UNIFIED_OPS_CPU_EXPONENTIAL_H_
#define UNIFIED_OPS_CPU_EXPONENTIAL_H_

#include <unified_ops/kernel.h>

namespace {

enum class Precision {
  kFull,  // As uo::exp.
  kSum,   // Within 3 ulp down to exp(-10), where the terms that matter to a sum are.
  kHalf   // Within 4e-6, which is under a hundredth of the last place of either half dtype.
};

template <class T, Precision kOtherwise = Precision::kFull>
constexpr Precision kPrecisionFor = uo::kIsHalf<T> ? Precision::kHalf : kOtherwise;

// exp(kSign * x) * 2^kShift is `fraction * power`. The fraction is near kFactor, so the power is
// 2^kShift / kFactor times two to the nearest whole kSign * x / ln 2. The caller keeps it from
// 2^-127, which gives zero, to 2^128, which gives infinity.
template <Precision kPrecision, int kSign, int kShift, int kFactor = 1>
struct Factors {
  UO_INLINE explicit Factors(uo::Vec<float> x) {
    static_assert(kFactor == 1 || kFactor == 2);
    constexpr float kBiased = uo::detail::kRounder + 127 + kShift - kFactor / 2;
    [[maybe_unused]] constexpr float kEven = kFactor, kOdd = kSign * kFactor;
    const auto rounded = uo::fma(x, uo::like(x, kSign * 1.442695f), uo::like(x, kBiased));
    const auto n = rounded - kBiased;
    const auto less = [n](auto x, float step) { return uo::fma(n, uo::like(x, -kSign * step), x); };
    power = (uo::Vec<float>)((uo::Vec<uint32_t>)rounded << 23);
    // Without fused products, even a sum needs the first part of ln 2 to be short.
    constexpr bool kFuses = UO_ISA > 0;
    const auto rest = kFuses && kPrecision != Precision::kFull
                          ? less(x, 0.6931472f)
                          : less(less(x, 0.693359375f), -2.1219444e-4f);
    if constexpr (kPrecision == Precision::kFull) {
      fraction = uo::detail::exp_fraction<kSign, kFactor>(rest);
    } else if constexpr (kPrecision == Precision::kSum) {
      fraction = uo::polynomial(rest, kEven, kOdd * 0.9999997f, kEven * 0.4999915f,
                                kOdd * 0.16667648f, kEven * 0.041897874f, kOdd * 0.008289736f);
    } else {
      fraction = uo::polynomial(rest, kEven, kOdd * 0.9999668f, kEven * 0.50003016f,
                                kOdd * 0.16787548f, kEven * 0.041513886f);
    }
  }
  uo::Vec<float> fraction, power;
};

// 1 + exp(-x), the divisor of the logistic function.
template <Precision kPrecision = Precision::kFull, class V>
UO_INLINE V logistic_divisor(V x) {
  if constexpr (std::is_same_v<uo::Lane<V>, double>) {
    return 1 + uo::exp(-x);
  } else {
    // The factor of two lets the product overflow just where exp does.
    const Factors<kPrecision, -1, 0, 2> parts(
        uo::min(uo::like(x, 80), uo::max(uo::like(x, -89.4f), x)));
    return uo::fma(parts.fraction, parts.power, uo::like(x, 1));
  }
}

template <class V>
struct Odds {
  UO_INLINE V value() const { return fraction * power; }
  UO_INLINE V plus(V sum) const { return uo::fma(fraction, power, sum); }

  V fraction, power;
};

// exp(x) for an x that is not positive, times a constant that cancels in softmax. The constant
// keeps it a normal number for as long as the probability is not zero.
template <Precision kPrecision, class V>
UO_INLINE Odds<V> odds(V x) {
  if constexpr (std::is_same_v<uo::Lane<V>, double>) {
    return {uo::exp(x), uo::like(x, 1)};
  } else {
    const Factors<kPrecision, 1, 32> parts(uo::max(uo::like(x, -110.2f), x));
    return {parts.fraction, parts.power};
  }
}

// `scale` times two to the fractional part of (j - kBack) / 16, for each j.
template <int kBack, int... j>
UO_INLINE uo::Vec<float, 16> sixteenths(double scale, std::integer_sequence<int, j...>) {
  return uo::Vec<float, 16>{
      static_cast<float>(scale * __builtin_exp2(((j - kBack) & 15) / 16.0))...};
}

// `sum` plus the odds of x, where the sum will hold the odds of zero too.
template <Precision kPrecision, class V>
UO_INLINE V add_odds(V x, V sum) {
  if constexpr (kPrecision == Precision::kHalf && sizeof x == 64) {
    // exp(x) is 2^n * exp(u). With n a whole number of sixteenths that leaves u near one, exp(u)
    // is a multiple of u^2 + kOffset to within 1e-6.
    constexpr int kBack = 23;
    constexpr float kRounder = uo::detail::kRounder / 16, kOffset = 0.99983867f;
    const V table = sixteenths<kBack>(1.35925056 * 0x1p32, std::make_integer_sequence<int, 16>{});
    x = uo::max(uo::like(x, -100), x);
    const V rounded = uo::fma(x, uo::like(x, 1.442695f), uo::like(x, kRounder));
    const V n = rounded - (kRounder + kBack / 16.0f), u = uo::fma(n, uo::like(x, -0.6931472f), x);
    const V power = uo::detail::scale(__builtin_shuffle(table, (uo::Mask<V>)rounded), n);
    return uo::fma(uo::fma(u, u, uo::like(x, kOffset)), power, sum);
  } else {
    return odds<kPrecision>(x).plus(sum);
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_EXPONENTIAL_H_
