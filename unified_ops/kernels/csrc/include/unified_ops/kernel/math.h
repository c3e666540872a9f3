// Elementary functions of vectors, accurate over their whole range, NaN and infinity included.
//
// The float forms are minimax polynomials; each states its largest error in units of the last place
// (ulp). The double forms call the C library for each lane.
#ifndef UNIFIED_OPS_KERNEL_MATH_H_
#define UNIFIED_OPS_KERNEL_MATH_H_

#include <unified_ops/kernel/polynomial.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

namespace detail {

// Every other coefficient, from the first, as a polynomial in `square`.
template <class V, class... Higher>
UO_INLINE V alternate_terms(V square, float c0, float, float c2, Higher... higher) {
  if constexpr (sizeof...(higher) < 2) {
    return fma(like(square, c2), square, like(square, c0));
  } else {
    return fma(alternate_terms(square, c2, higher...), square, like(square, c0));
  }
}

// Like `polynomial`, for five or more terms. The even and the odd terms are evaluated separately,
// which halves the length of the dependency chain.
template <class V, class... Higher>
UO_INLINE V split_polynomial(V x, float c0, Higher... higher) {
  const V square = x * x;
  return fma(alternate_terms(square, higher...), x, alternate_terms(square, c0, higher...));
}

// Kahan summation: `lost` carries the rounding error of each addition into the next one.
template <class V>
UO_INLINE void add_carrying(V& sum, V& lost, V term) {
  const V before = sum, carried = term + lost;
  sum += carried;
  lost = carried - (sum - before);
  lost = abs(lost) < __builtin_inff() ? lost : V{};  // An infinite sum must not turn into NaN.
}

// Adding this to a small float rounds it to an integer, which ends up in the low bits of the sum.
constexpr float kRounder = 0x1.8p23f;

// x * 2^n for a whole n from -252 to 254, rounded once even if it is subnormal.
UO_INLINE Vec<float> scale(Vec<float> x, Vec<float> n) {
#if UO_ISA == 2
  return __builtin_ia32_scalefps512_mask(x, n, x, -1, kCurrentRounding);
#else
  const auto biased = (Vec<uint32_t>)(n + (kRounder + 254)) & 0x1ffu;
  const auto half = biased >> 1;
  return x * (Vec<float>)(half << 23) * (Vec<float>)((biased - half) << 23);
#endif
}

// 2^x for x from -0.5 to 0.5.
UO_INLINE Vec<float> exp2_fraction(Vec<float> x) {
  const Vec<float> higher = split_polynomial(x, 0.6931472f, 0.24022648f, 0.055503596f, 0.009618499f,
                                             0.001339097f, 0.0001532931f);
  return fma(higher, x, like(x, 1));
}

// 2^x for x from -252 to 254.
UO_INLINE Vec<float> bounded_exp2(Vec<float> x) {
  const Vec<float> n = (x + kRounder) - kRounder;
  return scale(exp2_fraction(x - n), n);
}

// kFactor * exp(kSign * x), for x within ln 2 / 2 of zero.
template <int kSign = 1, int kFactor = 1>
UO_INLINE Vec<float> exp_fraction(Vec<float> x) {
  constexpr float kEven = kFactor, kOdd = kSign * kFactor;
  return polynomial(x, kEven, kOdd, kEven * 0.49999994f, kOdd * 0.16666521f, kEven * 0.041668277f,
                    kOdd * 0.008368687f, kEven * 0.0013819824f);
}

// exp(x) is `fraction` times two to the power `rounded - kRounder`.
struct Exponential {
  UO_INLINE explicit Exponential(Vec<float> x)
      : rounded(fma(x, like(x, 1.442695f), like(x, kRounder))) {
    const Vec<float> n = rounded - kRounder;
    // ln 2 is split in two. The first part has so few bits that its product with n is exact.
    const Vec<float> r = fma(n, like(x, 2.1219444e-4f), fma(n, like(x, -0.693359375f), x));
    fraction = exp_fraction(r);
  }
  Vec<float> rounded, fraction;
};

UO_INLINE Vec<float> exp_of_any(Vec<float> x) {
  x = max(like(x, -170), x);
#if UO_ISA != 2  // AVX-512 scales by any power of two, infinity included.
  x = min(like(x, 170), x);
#endif
  const Exponential parts(x);
  return scale(parts.fraction, parts.rounded - kRounder);
}

// x times two to the power `rounded - kRounder`, where both x and the product are normal.
UO_INLINE Vec<float> scale_normal(Vec<float> x, Vec<float> rounded) {
  return (Vec<float>)((Vec<uint32_t>)x + ((Vec<uint32_t>)rounded << 23));
}

}  // namespace detail

// Within 1.5 ulp.
UO_INLINE Vec<float> exp(Vec<float> x) {
#if UO_ISA != 2
  // Both paths give the same bits, so a lane's result does not depend on the other lanes.
  constexpr int32_t kBitsOf86 = 0x42ac0000;
  if (__builtin_expect(!any((Vec<int32_t>)abs(x) > kBitsOf86), true)) {
    const detail::Exponential parts(x);
    return detail::scale_normal(parts.fraction, parts.rounded);
  }
#endif
  return detail::exp_of_any(x);
}

// Within 1.5 ulp.
UO_INLINE Vec<float> log(Vec<float> x) {
  const auto subnormal = x < 0x1p-126f;
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto bits = (Vec<int32_t>)(subnormal ? x * 0x1p23f : x);
  const Vec<int32_t> exponent = (Vec<int32_t>)((Vec<uint32_t>)bits - 0x3f3504f3u) >> 23;
  const Vec<float> f = (Vec<float>)((Vec<uint32_t>)bits - ((Vec<uint32_t>)exponent << 23)) - 1;
  const auto n = __builtin_convertvector(subnormal ? exponent - 23 : exponent, Vec<float>);
  const Vec<float> curve = f * f *
                           polynomial(f, -0.5f, 0.3333333f, -0.2500082f, 0.20001243f, -0.1662341f,
                                      0.1420154f, -0.1315955f, 0.12762485f, -0.076369405f);
  const Vec<float> y = fma(n, like(x, 0.693359375f), fma(n, like(x, -2.1219444e-4f), curve) + f);
  const Vec<float> outside = x == 0 ? like(x, -__builtin_inff()) : like(x, __builtin_nanf(""));
  return x > 0 ? (x < __builtin_inff() ? y : x) : outside;
}

// Within 2 ulp.
UO_INLINE Vec<float> log1p(Vec<float> x) {
  const Vec<float> sum = 1 + x;
  const Vec<float> lost = (x - (sum - 1)) / sum;
  return x == 0 ? x : log(sum) + (lost == lost ? lost : Vec<float>{});
}

// Within 2 ulp.
UO_INLINE Vec<float> tanh(Vec<float> x) {
  const Vec<float> a = abs(x), square = x * x;
  const Vec<float> near_zero = fma(
      a * square,
      polynomial(square, -0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f, -0.005716203f), a);
  return copysign(a < 0.625f ? near_zero : 1 - 2 / (exp(a + a) + 1), x);
}

// Within 2 ulp.
UO_INLINE Vec<float> erf(Vec<float> x) {
  const Vec<float> a = min(like(x, 4), abs(x));
  const Vec<float> near_zero =
      fma(a,
          polynomial(a * a, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f, 0.005187162f,
                     -0.0007997853f, 7.806903e-05f),
          a);
  const Vec<float> log2_erfc = polynomial(a - 1, -2.6684167f, -3.807219f, -1.2164336f, -0.05957894f,
                                          0.013781666f, -0.0022988124f, 0.00018946735f);
  return copysign(a < 1 ? near_zero : 1 - detail::bounded_exp2(log2_erfc), x);
}

namespace detail {

// The probability that a standard normal variable exceeds `a` (a >= 0), as 2^rest * power.
struct NormalTail {
  UO_INLINE explicit NormalTail(Vec<float> a) {
    a = min(a, like(a, 13));  // At 13 the exponent bits of `power` are zero, so `power` is 0.
    // log2 of the probability is slope * a - 1.
    const Vec<float> slope = polynomial(a, -1.151109f, -0.4591658f, -0.052647866f, 0.0073054507f,
                                        -0.00032992294f, -0.00010871372f, 2.5725767e-05f,
                                        -2.5012528e-06f, 1.1763507e-07f, -2.1798594e-09f);
    constexpr float kBiased = kRounder + 127 - 1;
    const Vec<float> rounded = fma(slope, a, like(a, kBiased));
    rest = fma(slope, a, kBiased - rounded);
    power = (Vec<float>)((Vec<uint32_t>)rounded << 23);
  }
  Vec<float> rest, power;
};

}  // namespace detail

// (1 + erf(x / sqrt(2))) / 2, within 1e-7. This is cheaper than the formula. From -5 to -12.9,
// where the formula cancels to zero, it is still accurate to 3%. For NaN it gives zero.
UO_INLINE Vec<float> normal_cdf(Vec<float> x) {
  const detail::NormalTail parts(abs(x));
  const Vec<float> tail = detail::exp2_fraction(parts.rest) * parts.power;
  return x > 0 ? 1 - tail : tail;
}

#define UO_LANEWISE(name, expression)                                     \
  inline Vec<double> name(Vec<double> vector) {                           \
    return detail::lanewise(vector, [](double x) { return expression; }); \
  }

UO_LANEWISE(exp, __builtin_exp(x))
UO_LANEWISE(log, __builtin_log(x))
UO_LANEWISE(log1p, __builtin_log1p(x))
UO_LANEWISE(tanh, __builtin_tanh(x))
UO_LANEWISE(erf, __builtin_erf(x))
UO_LANEWISE(normal_cdf, 0.5 * __builtin_erfc(x * -0.70710678118654752))
#undef UO_LANEWISE

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_MATH_H_
