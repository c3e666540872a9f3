// On a GPU each thread has one element, so a vector has one lane.
//
// It behaves like a CPU vector, so that an element function means the same on both: a scalar
// operand is converted to the lane's type, integers wrap and are never promoted, a true comparison
// gives all ones, and a cast between vectors keeps the bits.
#ifndef UNIFIED_OPS_KERNEL_CUDA_VECTOR_H_
#define UNIFIED_OPS_KERNEL_CUDA_VECTOR_H_

#include <unified_ops/kernel/dtype.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

template <size_t kBytes>
using SignedOf = std::conditional_t<
    kBytes == 1, int8_t,
    std::conditional_t<kBytes == 2, int16_t, std::conditional_t<kBytes == 4, int32_t, int64_t>>>;

// A type in which arithmetic on T never overflows.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

}  // namespace detail

template <class T>
class Vec {
  using Truth = Vec<detail::SignedOf<sizeof(T)>>;
  using Wide = detail::Wrapping<T>;

 public:
  Vec() = default;
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  UO_INLINE Vec(Number value) : lane_(static_cast<T>(value)) {}
  template <class U>
  UO_INLINE explicit Vec(Vec<U> other) : lane_(bit_cast<T>(other[0])) {}

  UO_INLINE T operator[](int) const { return lane_; }
  UO_INLINE T& operator[](int) { return lane_; }
  // For `mask ? a : b`, `&&` and `||`.
  UO_INLINE explicit operator bool() const { return lane_ != 0; }

  UO_INLINE Vec operator+() const { return *this; }
  UO_INLINE Vec operator-() const { return -static_cast<Wide>(lane_); }
  UO_INLINE Vec operator~() const { return ~lane_; }
  UO_INLINE Truth operator!() const { return *this == 0; }

#define UO_ARITHMETIC(op, assign, As)                            \
  friend UO_INLINE Vec operator op(Vec a, Vec b) {               \
    return static_cast<As>(a.lane_) op static_cast<As>(b.lane_); \
  }                                                              \
  UO_INLINE Vec& operator assign(Vec other) { return *this = *this op other; }
#define UO_COMPARISON(op) \
  friend UO_INLINE Truth operator op(Vec a, Vec b) { return a.lane_ op b.lane_ ? -1 : 0; }

  UO_ARITHMETIC(+, +=, Wide)
  UO_ARITHMETIC(-, -=, Wide)
  UO_ARITHMETIC(*, *=, Wide)
  UO_ARITHMETIC(<<, <<=, Wide)
  UO_ARITHMETIC(/, /=, T)
  UO_ARITHMETIC(%, %=, T)
  UO_ARITHMETIC(>>, >>=, T)
  UO_ARITHMETIC(&, &=, T)
  UO_ARITHMETIC(|, |=, T)
  UO_ARITHMETIC(^, ^=, T)
  UO_COMPARISON(==)
  UO_COMPARISON(!=)
  UO_COMPARISON(<)
  UO_COMPARISON(<=)
  UO_COMPARISON(>)
  UO_COMPARISON(>=)
  UO_COMPARISON(&&)
  UO_COMPARISON(||)
#undef UO_ARITHMETIC
#undef UO_COMPARISON

 private:
  T lane_;
};

template <class T>
constexpr int kLanes = 1;

template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;

template <class V>
using Mask = decltype(std::declval<V>() < std::declval<V>());

template <class V, class T>
UO_INLINE V splat(T value) {
  return static_cast<Lane<V>>(value);
}

template <class V, class T>
UO_INLINE V like(V, T value) {
  return splat<V>(value);
}

template <class T>
UO_INLINE bool any(Vec<T> mask) {
  return mask[0] != 0;
}

template <class T>
UO_INLINE Vec<T> fma(Vec<T> a, Vec<T> b, Vec<T> c) {
  if constexpr (std::is_floating_point_v<T>) {
    return ::fma(a[0], b[0], c[0]);
  } else {
    return a * b + c;
  }
}

// As on the CPU, `max` and `min` give `b` where either is NaN.
template <class T>
UO_INLINE Vec<T> max(Vec<T> a, Vec<T> b) {
  return a > b ? a : b;
}

template <class T>
UO_INLINE Vec<T> min(Vec<T> a, Vec<T> b) {
  return a < b ? a : b;
}

template <class T>
UO_INLINE Vec<T> abs(Vec<T> x) {
  if constexpr (std::is_floating_point_v<T>) {
    return ::fabs(x[0]);
  } else {
    return x < 0 ? -x : x;
  }
}

template <class T>
UO_INLINE Vec<T> sign(Vec<T> x) {
  return x > 0 ? 1 : x < 0 ? -1 : 0;
}

template <class T>
UO_INLINE Vec<T> copysign(Vec<T> magnitude, Vec<T> sign) {
  return ::copysign(magnitude[0], sign[0]);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_CUDA_VECTOR_H_
