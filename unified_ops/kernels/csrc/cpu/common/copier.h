// Copies rows, with a method chosen by the size of the whole call.
#ifndef UNIFIED_OPS_CPU_COPIER_H_
#define UNIFIED_OPS_CPU_COPIER_H_

#include <unified_ops/kernel.h>

namespace {

// Each thread needs its own Copier.
class Copier {
 public:
  // For a call that reads and writes `bytes` in all.
  Copier(const uo::Context& context, int64_t bytes)
      : streaming_(context.should_stream(bytes)),
        loops_(UO_ISA == 2 && bytes >= uo::detail::kInnerCacheBytes) {}

  void copy(char* to, const char* from, int64_t bytes) const {
    using namespace uo::detail;
    int64_t at = 0;
    if (streaming_ && (bytes >= 16 * kLineBytes || can_stream(to, bytes))) {
      at = bytes_to_line(to);
      __builtin_memcpy(to, from, at);
      for (; at + kLineBytes <= bytes; at += kLineBytes) {
#pragma GCC unroll 4
        for (int i = 0; i < kLineBytes; i += uo::kVectorBytes) {
          stream<uo::kVectorBytes>(to + at + i, from + at + i);
        }
      }
    } else if (loops_ && bytes >= 2 * kPrefetchBytes) {
      // On a Xeon, memcpy takes 1.5 times as long as this loop.
      const int64_t ahead = cached_prefetch_bytes();
      for (int64_t i = 0; i < ahead; i += kLineBytes) __builtin_prefetch(to + i);
      write(to, read<uo::Vec<char>>(from));
      for (at = bytes_to_line(to); at + uo::kVectorBytes <= bytes; at += uo::kVectorBytes) {
        __builtin_prefetch(from + at + ahead);
        __builtin_prefetch(to + (at + ahead < bytes ? at + ahead : at));
        write(to + at, read<uo::Vec<char>>(from + at));
      }
    }
    if (at < bytes) __builtin_memcpy(to + at, from + at, bytes - at);
  }

 private:
  const uo::detail::Streaming streaming_;
  const bool loops_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_COPIER_H_
