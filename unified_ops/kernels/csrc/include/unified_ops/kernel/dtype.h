// The C++ type of each dtype, and dispatch from a run-time dtype to its type.
#ifndef UNIFIED_OPS_KERNEL_DTYPE_H_
#define UNIFIED_OPS_KERNEL_DTYPE_H_

#include <unified_ops/kernel/error.h>

#include <cstdint>
#include <type_traits>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

template <class To, class From>
UO_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#if defined(__CUDA_ARCH__)
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}

namespace detail {

// The conversions are branch-free, so the same code works for scalars and vectors. `F` is float or
// a vector of floats, and `U` is the same number of uint32_t. They round to nearest, ties to even.

template <class U, class F>
UO_INLINE U float_to_bfloat16(F value) {
  const U bits = bit_cast<U>(value);
  return (value == value ? bits + 0x7fffu + ((bits >> 16) & 1u) : U{} + 0x7fc00000u) >> 16;
}

template <class F, class U>
UO_INLINE F half_to_float(U half) {
  const U magnitude = (half & 0x7fffu) << 13;
  const U normal = magnitude + (magnitude >= 0x0f800000u ? U{} + (224u << 23) : U{} + (112u << 23));
  // A subnormal is computed as 2^-14 * (1 + fraction) - 2^-14.
  const U subnormal = bit_cast<U>(bit_cast<F>(magnitude + (113u << 23)) - 0x1p-14f);
  return bit_cast<F>((magnitude < 0x00800000u ? subnormal : normal) | ((half & 0x8000u) << 16));
}

template <class U, class F>
UO_INLINE U float_to_half(F value) {
  const U bits = bit_cast<U>(value);
  const U magnitude = bits & 0x7fffffffu;
  const U normal = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  // One ulp of 0.5f equals one ulp of a subnormal half, so adding 0.5f does the rounding.
  const U subnormal = bit_cast<U>(bit_cast<F>(magnitude) + 0.5f) - 0x3f000000u;
  const U special = magnitude > 0x7f800000u ? U{} + 0x7e00u : U{} + 0x7c00u;
  const U finite = magnitude < (113u << 23) ? subnormal : normal;
  return (magnitude >= (143u << 23) ? special : finite) | ((bits >> 16) & 0x8000u);
}

}  // namespace detail

// The half-precision types convert to and from float. Arithmetic on them is done in float.
struct Float16 {
  uint16_t bits;

  Float16() = default;
#if defined(__CUDA_ARCH__)
  UO_INLINE Float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  UO_INLINE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  UO_HOST_DEVICE Float16(float value)
      : bits(static_cast<uint16_t>(detail::float_to_half<uint32_t>(value))) {}
  UO_HOST_DEVICE operator float() const { return detail::half_to_float<float>(uint32_t{bits}); }
#endif
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  UO_INLINE BFloat16(float value) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
#else
  UO_HOST_DEVICE BFloat16(float value)
      : bits(static_cast<uint16_t>(detail::float_to_bfloat16<uint32_t>(value))) {}
#endif
  UO_HOST_DEVICE operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type that arithmetic on T is done in: float for the half-precision types, else T itself.
template <class T>
using Compute = std::conditional_t<kIsHalf<T>, float, T>;

template <class Element>
constexpr UoDType dtype_of() {
  using T = std::remove_const_t<Element>;
  if constexpr (std::is_same_v<T, bool>) {
    return UO_BOOL;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return UO_BFLOAT16;
  } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, Float16>) {
    return (UO_FLOAT32 & 0xff00) | (8 * sizeof(T));
  } else {
    static_assert(std::is_integral_v<T>, "no dtype has this C++ type; use raw_data()");
    return ((std::is_signed_v<T> ? UO_INT8 : UO_UINT8) & 0xff00) | (8 * sizeof(T));
  }
}

inline const char* dtype_name(UoDType dtype) {
  // clang-format off
  switch (dtype) {
    case UO_BOOL: return "bool";
    case UO_INT4: return "int4";
    case UO_INT8: return "int8";
    case UO_INT16: return "int16";
    case UO_INT32: return "int32";
    case UO_INT64: return "int64";
    case UO_UINT8: return "uint8";
    case UO_UINT16: return "uint16";
    case UO_UINT32: return "uint32";
    case UO_UINT64: return "uint64";
    case UO_FLOAT16: return "float16";
    case UO_BFLOAT16: return "bfloat16";
    case UO_FLOAT32: return "float32";
    case UO_FLOAT64: return "float64";
    case UO_COMPLEX64: return "complex64";
    case UO_COMPLEX128: return "complex128";
    case UO_FLOAT8_E4M3FN: return "float8_e4m3fn";
    case UO_FLOAT8_E5M2: return "float8_e5m2";
    case UO_FLOAT8_E8M0: return "float8_e8m0";
    case UO_HIFLOAT8: return "hifloat8";
    case UO_FLOAT4_E2M1: return "float4_e2m1";
    case UO_FLOAT4_E1M2: return "float4_e1m2";
    default: return "an unknown dtype";
  }
  // clang-format on
}

// A set of dtypes, for UO_KERNEL and the drivers. Join two with `|`.
template <class... T>
struct Types {};

template <class... A, class... B>
constexpr Types<A..., B...> operator|(Types<A...>, Types<B...>) {
  return {};
}

constexpr Types<float, BFloat16, Float16, double> kFloats;
constexpr Types<int8_t, int16_t, int32_t, int64_t> kSignedIntegers;
constexpr Types<int32_t, int64_t> kIndices;

// Calls `body(T{})` with the T among `types` that `dtype` stands for.
template <class... T, class Body>
void dispatch(Types<T...>, UoDType dtype, Body&& body) {
  if (!((dtype == dtype_of<T>() && (body(T{}), true)) || ...)) {
    fail(UO_TYPE_ERROR, "the kernel does not take %s data", dtype_name(dtype));
  }
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_DTYPE_H_
