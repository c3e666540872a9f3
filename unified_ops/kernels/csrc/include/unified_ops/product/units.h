// The instructions that multiply and add, and the tile of registers that every product runs in.
//
// A unit's lane holds `kDepth` consecutive `Element`s of the inner dimension, and its `step` adds
// their dot product to a lane of sums. Instructions that only some CPUs have are written in
// assembly, so that the compiler does not use them in any other code.
#ifndef UNIFIED_OPS_PRODUCT_UNITS_H_
#define UNIFIED_OPS_PRODUCT_UNITS_H_

#include <unified_ops/kernel/memory.h>

// An older compiler comes with an assembler that lacks the instructions.
#if (UO_ISA == 2 || defined(__aarch64__)) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define UO_HAS_DOT_UNITS 1
#else
#define UO_HAS_DOT_UNITS 0
#endif

#if UO_HAS_DOT_UNITS && defined(__aarch64__)
#include <sys/auxv.h>
#elif UO_HAS_DOT_UNITS
#include <cpuid.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr bool kHas32Registers =
#if UO_ISA == 2 || defined(__aarch64__)
    true;
#else
    false;
#endif

template <class E, class L, class S>
struct UnitOf {
  using Element = E;
  using Lane = L;
  using Sum = S;
  static constexpr int kDepth = sizeof(L) / sizeof(E);
  // What is added to each element of the right operand, if it must be unsigned.
  static constexpr int kRightBias = 0;
};

template <class C>
struct FloatUnit : UnitOf<C, C, C> {
  static UO_INLINE Vec<C> step(Vec<C> a, Vec<C> b, Vec<C> sums) { return fma(a, b, sums); }
};

// For int8 on any CPU. Bytes are widened, because x86's byte multiply saturates without VNNI.
struct Int16Unit : UnitOf<int16_t, uint32_t, int32_t> {
  static UO_INLINE Vec<int32_t> step(Bits a, Bits b, Vec<int32_t> sums) {
#if UO_ISA == 2
    sums += __builtin_ia32_pmaddwd512_mask((Vec<short>)a, (Vec<short>)b, Vec<int>{}, -1);
#elif UO_ISA == 1
    sums += __builtin_ia32_pmaddwd256((Vec<short>)a, (Vec<short>)b);
#elif defined(__x86_64__)
    sums += __builtin_ia32_pmaddwd128((Vec<short>)a, (Vec<short>)b);
#else
    // A product of two int8 fits in an int16.
    sums = vpadalq_s16(sums, vmulq_s16((int16x8_t)a, (int16x8_t)b));
#endif
#if defined(__x86_64__)
    asm("" : "+v"(sums));  // Stops the compiler from multiplying ahead and spilling registers.
#endif
    return sums;
  }
};

#if UO_HAS_DOT_UNITS && defined(__aarch64__)

struct Int8Unit : UnitOf<int8_t, uint32_t, int32_t> {
  static bool is_present() { return getauxval(AT_HWCAP) >> 20 & 1; }
  static UO_INLINE Vec<int32_t> step(Bits a, Bits b, Vec<int32_t> sums) {
    // This is `sdot`, encoded by hand. The assembler accepts the mnemonic only if the whole file's
    // target is changed.
    asm(".ifndef .Luo_v0\n"
        ".irp "
        "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".equ .Luo_v\\n, \\n\n"
        ".endr\n"
        ".endif\n"
        ".inst 0x4e809400 + .Luo_%0 + (.Luo_%1 << 5) + (.Luo_%2 << 16)"
        : "+w"(sums)
        : "w"(a), "w"(b));
    return sums;
  }
};

struct Bfloat16Unit : UnitOf<BFloat16, uint32_t, float> {
  static bool is_present() { return getauxval(AT_HWCAP2) >> 14 & 1; }
  static UO_INLINE Vec<float> step(Bits a, Bits b, Vec<float> sums) {
    asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
  }
};

#elif UO_HAS_DOT_UNITS

// EAX to EDX of CPUID leaf 7, subleaf `part`.
inline std::array<unsigned, 4> extended_features(unsigned part) {
  std::array<unsigned, 4> found{};
  __get_cpuid_count(7, 0, &found[0], &found[1], &found[2], &found[3]);
  if (part > found[0]) return {};
  __get_cpuid_count(7, part, &found[0], &found[1], &found[2], &found[3]);
  return found;
}

struct Int8Unit : UnitOf<int8_t, uint32_t, int32_t> {
  static constexpr int kRightBias = 128;
  static bool is_present() { return extended_features(0)[2] >> 11 & 1; }
  static UO_INLINE Vec<int32_t> step(Bits a, Bits b, Vec<int32_t> sums) {
    asm("vpdpbusd %1, %2, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

struct Bfloat16Unit : UnitOf<BFloat16, uint32_t, float> {
  static bool is_present() { return extended_features(1)[0] >> 5 & 1; }
  static UO_INLINE Vec<float> step(Bits a, Bits b, Vec<float> sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

#endif

// The query takes a microsecond or more in a virtual machine, so the answer is cached.
template <class Unit>
bool has_unit() {
  static const bool is_present = Unit::is_present();
  return is_present;
}

// Sums that stay in registers.
template <class Unit, int kRows, int kColumns>
struct Tile {
  Vec<typename Unit::Sum> sums[kRows][kColumns] = {};

  // Adds `left(row)` times `right(column)` to each sum. Each operand is loaded only once.
  template <class Left, class Right>
  UO_INLINE void add(Left left, Right right) {
    Vec<typename Unit::Lane> rights[kColumns];
#pragma GCC unroll 8
    for (int column = 0; column < kColumns; ++column) rights[column] = right(column);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec<typename Unit::Lane> factor = left(row);
#pragma GCC unroll 8
      for (int column = 0; column < kColumns; ++column) {
        sums[row][column] = Unit::step(factor, rights[column], sums[row][column]);
      }
    }
  }

  // Calls `visit(row, column, sums)`.
  template <class Visit>
  UO_INLINE void each(Visit visit) const {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int column = 0; column < kColumns; ++column) visit(row, column, sums[row][column]);
    }
  }
};

// Interleaves the first half of `kCount` rows, `gap` apart, with the second half. `low` picks the
// lanes of one result, and those of the other are `high` further on.
template <int kCount, class V>
UO_INLINE void zip_rows(V* rows, int gap, Mask<V> low, int high) {
  constexpr int kHalf = kCount / 2;
  V next[kCount];
#pragma GCC unroll 2
  for (int i = 0; i < kHalf; ++i) {
    const V first = rows[i * gap], second = rows[(i + kHalf) * gap];
    next[2 * i] = __builtin_shuffle(first, second, low);
    next[2 * i + 1] = __builtin_shuffle(first, second, low + high);
  }
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) rows[i * gap] = next[i];
}

// Transposes a square of vectors. It shuffles within 16-byte parts first, and then shuffles whole
// parts, because x86 has cheap instructions for exactly those two steps.
template <class V>
UO_INLINE void transpose(V (&square)[kLanesOf<V>]) {
  constexpr int kSide = kLanesOf<V>, kPart = 16 / sizeof(Lane<V>), kParts = kSide / kPart;
  const auto lane = iota<Mask<V>>();
  const auto within = lane / kPart * kPart + lane % kPart / 2 + lane % 2 * kSide;
#pragma GCC unroll 4
  for (int part = 0; part < kParts; ++part) {
    zip_rows<kPart>(square + part * kPart, 1, within, kPart / 2);
    if (kPart == 4) zip_rows<kPart>(square + part * kPart, 1, within, kPart / 2);
  }
  if constexpr (kParts > 1) {
    const auto across = lane / kPart / 2 * kPart + lane % kPart + lane / kPart % 2 * kSide;
#pragma GCC unroll 4
    for (int row = 0; row < kPart; ++row) {
      zip_rows<kParts>(square + row, kPart, across, kSide / 2);
      if (kParts == 4) zip_rows<kParts>(square + row, kPart, across, kSide / 2);
    }
  }
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_UNITS_H_
