// CPU-specific settings of the loops, measured on Zen 3, Zen 4 and Skylake.
#ifndef UNIFIED_OPS_KERNEL_TUNING_H_
#define UNIFIED_OPS_KERNEL_TUNING_H_

#include <unified_ops/kernel/target.h>

#include <cstdint>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

// How far ahead of a loop a stream of memory is prefetched.
constexpr int64_t kPrefetchBytes = 2048;

// A call that touches more bytes than this reads from the last-level cache or from memory.
constexpr int64_t kInnerCacheBytes = 2 << 20;

inline bool is_amd() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// The prefetch distance for one pass over cached data. A Zen 4 is fastest with only its hardware
// prefetcher. Distance 0 prefetches the current line, which costs nothing.
inline int64_t cached_prefetch_bytes() { return UO_ISA == 2 && is_amd() ? 0 : kPrefetchBytes; }

// Whether such a pass should alternate between parts of the data. That speeds up a Zen 3, slows a
// Zen 4, and can nearly halve the speed of a Skylake.
inline bool interleaves() { return UO_ISA != 2 && is_amd(); }

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_TUNING_H_
