// Vectors as wide as the instruction set's registers, by the compiler's vector extensions.
//
// The compiler provides arithmetic, comparisons, `mask ? a : b` and `v[i]`. This file adds the
// rest. On x86 it calls the compiler's built-ins, because <immintrin.h> takes as long to parse as a
// kernel takes to compile.
#ifndef UNIFIED_OPS_KERNEL_VECTOR_H_
#define UNIFIED_OPS_KERNEL_VECTOR_H_

#include <unified_ops/kernel/dtype.h>

#include <utility>

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {

constexpr int kVectorBytes = 16 << UO_ISA;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

namespace detail {

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

// The rounding argument of an AVX-512 built-in that asks for the usual behaviour.
constexpr int kCurrentRounding = 4;

}  // namespace detail

template <class T, int N = kLanes<T>>
using Vec = typename detail::VectorOf<T, N>::type;

// The type of one element of the vector V.
template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;

// The result of comparing two V. A lane is all ones where the comparison is true.
template <class V>
using Mask = decltype(std::declval<V>() < std::declval<V>());

// A V with `value` in every lane.
template <class V, class T>
UO_INLINE V splat(T value) {
  return static_cast<Lane<V>>(value) - V{};  // Subtracting zero keeps the sign of a zero.
}

// The same, for code that knows its vector type only by a variable: `x * uo::like(x, beta)`.
template <class V, class T>
UO_INLINE V like(V, T value) {
  return splat<V>(value);
}

namespace detail {

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);

template <class V>
constexpr bool kIsFloatVector = std::is_same_v<V, Vec<float>>;

template <class V, int... kIndex>
UO_INLINE V sequence(std::integer_sequence<int, kIndex...>) {
  return V{kIndex...};
}

// Applies a scalar function to each lane.
template <class V, class Function>
UO_INLINE V lanewise(V x, Function function) {
  for (int i = 0; i < kLanesOf<V>; ++i) x[i] = function(x[i]);
  return x;
}

}  // namespace detail

// 0, 1, 2 and so on.
template <class V>
UO_INLINE V iota() {
  return detail::sequence<V>(std::make_integer_sequence<int, detail::kLanesOf<V>>{});
}

// Whether a comparison holds in any lane.
template <class M>
UO_INLINE bool any(M mask) {
  static_assert(sizeof mask == kVectorBytes);
#if UO_ISA == 2
  return __builtin_ia32_cvtb2mask512((Vec<char>)mask) != 0;
#elif UO_ISA == 1
  return __builtin_ia32_pmovmskb256((Vec<char>)mask) != 0;
#elif defined(__x86_64__)
  return __builtin_ia32_pmovmskb128((Vec<char>)mask) != 0;
#else
  return vmaxvq_u32((uint32x4_t)mask) != 0;
#endif
}

// a * b + c, rounded once if the CPU has FMA. Kernels are compiled so that no other expression is
// fused, so a loop and its tail round the same way.
template <class V, class = Lane<V>>
UO_INLINE V fma(V a, V b, V c) {
  if constexpr (detail::kIsFloatVector<V>) {
#if UO_ISA == 2
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, detail::kCurrentRounding);
#elif UO_ISA == 1
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__)
    return (V)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#endif
  }
  return a * b + c;
}

// `max` and `min` give `b` where either is NaN, so max(limit, x) lets a NaN in x through.
template <class V>
UO_INLINE V max(V a, V b) {
  if constexpr (detail::kIsFloatVector<V>) {
#if UO_ISA == 2
    return __builtin_ia32_maxps512_mask(a, b, a, -1, detail::kCurrentRounding);
#elif UO_ISA == 1
    return __builtin_ia32_maxps256(a, b);
#elif defined(__x86_64__)
    return __builtin_ia32_maxps(a, b);
#endif
  }
  return a > b ? a : b;
}

template <class V>
UO_INLINE V min(V a, V b) {
  if constexpr (detail::kIsFloatVector<V>) {
#if UO_ISA == 2
    return __builtin_ia32_minps512_mask(a, b, a, -1, detail::kCurrentRounding);
#elif UO_ISA == 1
    return __builtin_ia32_minps256(a, b);
#elif defined(__x86_64__)
    return __builtin_ia32_minps(a, b);
#endif
  }
  return a < b ? a : b;
}

template <class V, class = Lane<V>>
UO_INLINE V abs(V x) {
  if constexpr (std::is_floating_point_v<Lane<V>>) {
    return (V)((Mask<V>)x & ~(Mask<V>)splat<V>(-0.0));
  } else {
    return x < 0 ? -x : x;
  }
}

// -1, 0 or 1, and 0 for NaN.
template <class V, class = Lane<V>>
UO_INLINE V sign(V x) {
  return (V)(((x > 0) & (Mask<V>)like(x, 1)) | ((x < 0) & (Mask<V>)like(x, -1)));
}

template <class V, class = Lane<V>>
UO_INLINE V copysign(V magnitude, V sign) {
  return (V)((Mask<V>)abs(magnitude) | ((Mask<V>)sign & (Mask<V>)splat<V>(-0.0)));
}

template <class V, class = Lane<V>>
UO_INLINE V sqrt(V x) {
  if constexpr (detail::kIsFloatVector<V>) {
#if UO_ISA == 2
    return __builtin_ia32_sqrtps512_mask(x, x, -1, detail::kCurrentRounding);
#elif UO_ISA == 1
    return __builtin_ia32_sqrtps256(x);
#elif defined(__x86_64__)
    return __builtin_ia32_sqrtps(x);
#else
    return (V)vsqrtq_f32((float32x4_t)x);
#endif
  }
  return detail::lanewise(x, [](double lane) { return __builtin_sqrt(lane); });
}

namespace detail {

template <int kDistance, class V, class Combine>
UO_INLINE Lane<V> reduce(V x, [[maybe_unused]] Combine combine) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    const V other = __builtin_shuffle(x, iota<Mask<V>>() ^ kDistance);
    return reduce<kDistance / 2>(combine(x, other), combine);
  }
}

}  // namespace detail

template <class V>
UO_INLINE Lane<V> reduce_sum(V x) {
  return detail::reduce<detail::kLanesOf<V> / 2>(x, [](V a, V b) { return a + b; });
}

// The result is unspecified if a lane is NaN.
template <class V>
UO_INLINE Lane<V> reduce_max(V x) {
  return detail::reduce<detail::kLanesOf<V> / 2>(x, [](V a, V b) { return max(a, b); });
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_VECTOR_H_
