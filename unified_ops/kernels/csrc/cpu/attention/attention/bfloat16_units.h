// Which unit multiplies bfloat16, and Intel's AMX, which the shared core lacks.
//
// AMX is in assembly, so that no other code is compiled for a CPU that has it.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_
#define UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_

#include "matrix.h"

#if UO_HAS_DOT_UNITS && UO_ISA == 2
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#endif

namespace {

// The last two take pairs of values, each pair in one 32-bit lane.
enum class Unit { kFloats, kDots, kTiles };

#if UO_HAS_DOT_UNITS && UO_ISA == 2

// AMX needs a permission that changes the whole process: its signal stacks must then be larger. So
// the user asks for it. The words for "off" are those of core/switches.py.
inline bool is_amx_switched_on() {
  const char* value = std::getenv("UNIFIED_OPS_AMX");
  for (const char* off : {"", "0", "false", "no", "off"}) {
    if (!value || strcasecmp(value, off) == 0) return false;
  }
  return true;
}

// AMX's eight registers, of 16 by 16 lanes each, for as long as it lives.
class Tiles {
 public:
  static constexpr int64_t kSide = 32;  // Of a block: two registers each way.

  static bool is_present() {
    constexpr unsigned kAmx = 1 << 22 | 1 << 24;
    constexpr long kRequestPermission = 0x1023, kTileData = 18;
    return (uo::detail::extended_features(0)[3] & kAmx) == kAmx && is_amx_switched_on() &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }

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

inline Unit unit_for_bfloat16() {
#if UO_HAS_DOT_UNITS && UO_ISA == 2
  if (uo::detail::has_unit<Tiles>()) return Unit::kTiles;
#endif
#if UO_HAS_DOT_UNITS
  if (uo::detail::has_unit<uo::detail::Bfloat16Unit>()) return Unit::kDots;
#endif
  return Unit::kFloats;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BFLOAT16_UNITS_H_
