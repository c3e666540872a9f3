// The CPU's own bfloat16 products. Their operands are pairs of values, each pair in one 32-bit
// lane.
//
// They are in assembly, so that no other code is compiled for a CPU that has them.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_
#define UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_

#include "matrix.h"

// An older compiler comes with an assembler that lacks the instructions.
#if (UO_ISA == 2 || defined(__aarch64__)) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define UO_HAS_BFLOAT16_UNITS 1
#else
#define UO_HAS_BFLOAT16_UNITS 0
#endif

#if UO_HAS_BFLOAT16_UNITS && defined(__aarch64__)
#include <sys/auxv.h>
#elif UO_HAS_BFLOAT16_UNITS
#include <cpuid.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#endif

namespace {

using Pairs = uo::Vec<uint32_t>;

enum class Bfloat16Unit { kNone, kDots, kTiles };

#if !UO_HAS_BFLOAT16_UNITS

inline Bfloat16Unit find_bfloat16_unit() { return Bfloat16Unit::kNone; }

#elif defined(__aarch64__)

inline Bfloat16Unit find_bfloat16_unit() {
  constexpr unsigned long kBf16 = 1 << 14;
  return getauxval(AT_HWCAP2) & kBf16 ? Bfloat16Unit::kDots : Bfloat16Unit::kNone;
}

UO_INLINE uo::Vec<float> dot_add(Pairs a, Pairs b, uo::Vec<float> sum) {
  asm(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

#else

// AMX needs a permission that changes the whole process: its signal stacks must then be larger. So
// the user asks for it. The words for "off" are those of core/switches.py.
inline bool is_amx_switched_on() {
  const char* value = std::getenv("UNIFIED_OPS_AMX");
  for (const char* off : {"", "0", "false", "no", "off"}) {
    if (!value || strcasecmp(value, off) == 0) return false;
  }
  return true;
}

inline Bfloat16Unit find_bfloat16_unit() {
  constexpr unsigned kAmx = 1 << 22 | 1 << 24, kAvx512Bf16 = 1 << 5;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid_count(7, 0, &a, &b, &c, &d);
  if ((d & kAmx) == kAmx && is_amx_switched_on() &&
      syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) {
    return Bfloat16Unit::kTiles;
  }
  if (a == 0) return Bfloat16Unit::kNone;
  __get_cpuid_count(7, 1, &a, &b, &c, &d);
  return a & kAvx512Bf16 ? Bfloat16Unit::kDots : Bfloat16Unit::kNone;
}

UO_INLINE uo::Vec<float> dot_add(Pairs a, Pairs b, uo::Vec<float> sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

// AMX's eight registers, of 16 by 16 lanes each, for as long as it lives.
class Tiles {
 public:
  static constexpr int64_t kSide = 32;  // Of a block: two registers each way.

  Tiles() {
    static constexpr struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } kShapes;
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  Tiles(const Tiles&) = delete;
  ~Tiles() { asm volatile("tilerelease"); }

  // One block of a product. Both factors are padded to whole blocks, and `inner` to 16.
  void multiply(const Matrix<uint32_t>& left, int64_t row, const Matrix<uint32_t>& right,
                int64_t column, int64_t inner, float (&block)[kSide][kSide]) const {
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    for (int64_t i = 0; i < inner; i += 16) {
      asm volatile(
          "tileloadd (%0,%2), %%tmm4; tileloadd (%3,%4), %%tmm6;"
          "tdpbf16ps %%tmm6, %%tmm4, %%tmm0; tileloadd 64(%3,%4), %%tmm7;"
          "tdpbf16ps %%tmm7, %%tmm4, %%tmm1; tileloadd (%1,%2), %%tmm5;"
          "tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3"
          :
          : "r"(left[row] + i), "r"(left[row + 16] + i), "r"(4 * left.stride()),
            "r"(right[i] + column), "r"(4 * right.stride())
          : "memory");
    }
    asm volatile(
        "tilestored %%tmm0, (%0,%2); tilestored %%tmm1, 64(%0,%2);"
        "tilestored %%tmm2, (%1,%2); tilestored %%tmm3, 64(%1,%2)"
        :
        : "r"(block[0]), "r"(block[16]), "r"(4 * kSide)
        : "memory");
  }
};

#endif

inline Bfloat16Unit bfloat16_unit() {
  static const Bfloat16Unit unit = find_bfloat16_unit();
  return unit;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_
