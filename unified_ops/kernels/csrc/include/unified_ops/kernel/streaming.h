// Streaming stores, which bypass the cache. An ordinary store first reads the cache line that it
// overwrites, which is wasted work for a large result.
//
// An AArch64 core detects a long run of stores by itself, so ordinary stores are used there.
#ifndef UNIFIED_OPS_KERNEL_STREAMING_H_
#define UNIFIED_OPS_KERNEL_STREAMING_H_

#include <unified_ops/kernel/memory.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int64_t kLineBytes = 64;

#if defined(__x86_64__)
constexpr bool kCanStream = true;
#else
constexpr bool kCanStream = false;
#endif

// The bytes from `place` to the next cache line boundary, or zero if `place` is on one.
UO_INLINE int64_t bytes_to_line(const void* place) {
  return -reinterpret_cast<uintptr_t>(place) % kLineBytes;
}

// Streaming part of a cache line is slow, so a short run must consist of whole lines.
UO_INLINE bool can_stream(const void* to, int64_t bytes) {
  return bytes_to_line(to) == 0 && (bytes % kLineBytes == 0 || bytes > 256 * kLineBytes);
}

// `to` is aligned to kBytes.
template <int kBytes>
UO_INLINE void stream(void* to, const void* from) {
  using V = Vec<long long, kBytes / 8>;
  const V value = read<V>(from);
#if defined(__x86_64__) && defined(__clang__)
  __builtin_nontemporal_store(value, static_cast<V*>(to));
#elif defined(__x86_64__)
  if constexpr (kBytes == 8) __builtin_ia32_movnti64(static_cast<long long*>(to), value[0]);
  if constexpr (kBytes == 16) __builtin_ia32_movntdq(static_cast<V*>(to), value);
#if UO_ISA >= 1
  if constexpr (kBytes == 32) __builtin_ia32_movntdq256(static_cast<V*>(to), value);
#endif
#if UO_ISA == 2
  if constexpr (kBytes == 64) __builtin_ia32_movntdq512(static_cast<V*>(to), value);
#endif
#else
  write(to, value);
#endif
}

template <Order kOrder, class C, class T, class P>
UO_INLINE void stream_pair(T* to, P pair) {
  constexpr int kBytes = 2 * kLanes<C> * sizeof(T);
  // Stream the same pieces that store_pair writes, so that they stay in registers.
  constexpr bool kIsOnePiece = (std::is_same_v<T, int8_t> && std::is_same_v<C, float>) ||
                               (std::is_same_v<T, BFloat16> && kOrder == Order::kAlternate);
  constexpr int kPiece = kIsOnePiece ? kBytes : kBytes / 2;
  if constexpr (kPiece < 8 || kPiece > kVectorBytes) {
    store_pair<kOrder, C>(to, pair);
  } else {
    alignas(kPiece) char staged[kBytes];
    store_pair<kOrder, C>(reinterpret_cast<T*>(staged), pair);
    stream<kPiece>(to, staged);
    if constexpr (!kIsOnePiece) stream<kPiece>(to + kLanes<C>, staged + kPiece);
  }
}

// Other threads see streamed data only after a fence. The destructor issues that fence.
class Streaming {
 public:
  explicit Streaming(bool is_on) : is_on_(is_on) {}
  Streaming(const Streaming&) = delete;
  Streaming& operator=(const Streaming&) = delete;
  ~Streaming() {
#if defined(__x86_64__)
    if (is_on_) __builtin_ia32_sfence();
#endif
  }

  explicit operator bool() const { return is_on_; }

 private:
  bool is_on_;
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_STREAMING_H_
