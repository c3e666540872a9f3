// The formulas of GELU, exact and approximate, and of their derivatives.
#ifndef UNIFIED_OPS_CPU_GELU_H_
#define UNIFIED_OPS_CPU_GELU_H_

#include "piecewise.h"

namespace {

// (1 + tanh(u)) / 2 is the logistic function of 2u, and 2u is x * (kLinear + kCubic * x^2).
constexpr double kLinear = 1.5957691216057308;  // 2 * sqrt(2 / pi)
constexpr double kCubic = kLinear * 0.044715;
constexpr double kPeakDensity = 0.3989422804014327;  // 1 / sqrt(2 * pi)

// The approximate form is x * logistic(tanh_form_logit(x)).
template <class V>
UO_INLINE V tanh_form_logit(V x) {
  return x * uo::polynomial(x * x, kLinear, kCubic);
}

// Its derivative. `cdf` is uo::logistic(tanh_form_logit(x)).
template <class V>
UO_INLINE V tanh_form_slope(V x, uo::Logistic<V> cdf) {
  return uo::fma(x * cdf.slope, uo::polynomial(x * x, kLinear, 3 * kCubic), cdf.value);
}

using Floats = uo::Vec<float>;

// x * uo::normal_cdf(x), in fewer steps.
UO_INLINE Floats gelu_of_any(Floats x) {
  const auto magnitude = uo::abs(x);
  const uo::detail::NormalTail tail(magnitude);
  // Within 1e-7 of -2^rest.
  const auto fraction = uo::polynomial(tail.rest, -1.0f, -0.693147f, -0.24022247f, -0.05550711f,
                                       -0.009671291f, -0.0013269521f);
  const auto step = (uo::Vec<int32_t>)x < 0 ? uo::like(x, -0.0) : uo::like(x, 1);
  return magnitude * uo::fma(fraction, tail.power, step);
}

UO_INLINE uo::Vec<double> exact_gelu(uo::Vec<double> x) { return x * uo::normal_cdf(x); }

template <class V>
UO_INLINE V exact_slope(V x) {
  return uo::fma(x, uo::exp(x * x * -0.5f) * uo::like(x, kPeakDensity), uo::normal_cdf(x));
}

#if UO_ISA == 2

// The normal distribution's mass beyond `a`, and the slope of gelu at -a.
constexpr double tail(double a) { return __builtin_erfc(a * 0.70710678118654752) / 2; }
constexpr double tail_slope(double a) {
  return tail(a) - a * kPeakDensity * __builtin_exp(-a * a / 2);
}

constexpr Piecewise<4> kTail(tail);
constexpr Piecewise<5> kTailSlope(tail_slope);

// |x|, but at most the end of the last piece. For a larger positive x the tail is negligible.
UO_INLINE Floats distance(Floats x) { return uo::min(uo::abs(x), uo::like(x, kTail.kEnd)); }

// Returns `near`, except in lanes where x is NaN or below the pieces' range. Those use kOfAny.
template <Floats kOfAny(Floats)>
UO_INLINE Floats unless_far(Floats x, Floats near) {
  constexpr int kNotAtLeast = 9;
  const Floats end = uo::like(x, -kTail.kEnd);
  const bool any =
      __builtin_ia32_cmpps512_mask(x, end, kNotAtLeast, -1, uo::detail::kCurrentRounding);
  if (__builtin_expect(!any, true)) return near;
  return x >= end ? near : kOfAny(x);
}

UO_INLINE Floats exact_gelu(Floats x) {
  const Floats a = distance(x);
  return unless_far<gelu_of_any>(x, uo::fma(-a, kTail(a), uo::max(Floats{}, x)));
}

UO_INLINE Floats exact_slope(Floats x) {
  const Floats slope = kTailSlope(distance(x));
  return unless_far<exact_slope<Floats>>(x, x > 0 ? 1 - slope : slope);
}

#else

UO_INLINE Floats exact_gelu(Floats x) { return gelu_of_any(x); }

#endif

}  // namespace

#endif  // UNIFIED_OPS_CPU_GELU_H_
