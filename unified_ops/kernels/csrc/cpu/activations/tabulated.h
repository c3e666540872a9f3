// A costly function of one half-precision value, looked up in a table of all its 65,536 results.
#ifndef UNIFIED_OPS_CPU_TABULATED_H_
#define UNIFIED_OPS_CPU_TABULATED_H_

#include <atomic>
#include <memory>
#include <numeric>

#include "../common/half_bits.h"

namespace {

using Table = std::array<uint16_t, 1 << 16>;

inline void look_up(const void* table, char* const* pointers, int64_t length,
                    uo::detail::Pass pass) {
  using Group = uo::Vec<uint16_t, 8>;
  constexpr int64_t kLine = uo::detail::kLineBytes / sizeof(uint16_t);
  const Table& results = *static_cast<const Table*>(table);
  const auto* from = reinterpret_cast<const uint16_t*>(pointers[0]);
  auto* to = reinterpret_cast<uint16_t*>(pointers[1]);
  const bool streams =
      pass == uo::detail::Pass::kStreaming && uo::detail::can_stream(to, length * sizeof *to);
  const int64_t ahead = pass == uo::detail::Pass::kStreaming ? uo::detail::kPrefetchBytes
                                                             : uo::detail::cached_prefetch_bytes();
  int64_t at = 0;
  for (; at + kLine <= length; at += kLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(from + at) + ahead);
#pragma GCC unroll 4
    for (int64_t i = at; i < at + kLine; i += 8) {
      // Overwriting the lanes of a loaded vector is faster than building a new one, or than a
      // gather.
      Group group = uo::detail::read<Group>(from + i);
#pragma GCC unroll 4
      for (int lane = 0; lane < 8; lane += 2) {
        uint32_t two;
        __builtin_memcpy(&two, from + i + lane, sizeof two);
        group[lane] = results[two & 0xffff];
        group[lane + 1] = results[two >> 16];
      }
      streams ? uo::detail::stream<sizeof group>(to + i, &group) : uo::detail::write(to + i, group);
    }
  }
  for (; at < length; ++at) to[at] = results[from[at]];
}

inline bool flushes_subnormals() {
  volatile float tiny = 0x1p-130f;
  return tiny + tiny == 0;
}

// The table of `function`, made at the first call and kept. Null if it cannot be made yet.
template <class T, class Function>
const Table* table_of(Function function) {
  static_assert(std::is_empty_v<Function>, "a function with captures has more than one table");
  // No lock, which a fork could leave held. Threads that race make the same table.
  static std::atomic<const Table*> kept{nullptr};
  const Table* known = kept.load(std::memory_order_acquire);
  if (known || flushes_subnormals()) return known;  // A table made now would stay flushed later.
  auto table = std::make_unique<Table>();
  std::iota(table->begin(), table->end(), 0);
  char* const in_place[] = {reinterpret_cast<char*>(table.get()),
                            reinterpret_cast<char*>(table.get())};
  uo::detail::element_loop<T, Function, 0>(&function, in_place, table->size(),
                                           uo::detail::Pass::kPlain);
  return kept.compare_exchange_strong(known, table.get()) ? table.release() : known;
}

// Like uo::for_each_element over uo::kFloats, with bit-identical results.
template <class Function>
void for_each_tabulated(uo::Context& context, Function function, uo::Tensor x, uo::Tensor out) {
  // In a smaller call, loading the table into the cache costs more than it saves.
  constexpr int64_t kFewest = 1 << 14;
  // With AVX-512, a Xeon computes faster than it looks up. A Zen 4 does not, because it runs each
  // vector as two halves.
  const bool pays = UO_ISA != 2 || uo::detail::is_amd();
  const Table* table = nullptr;
  if (pays && is_half(x.dtype()) && x.numel() >= kFewest) {
    uo::dispatch(kHalves, x.dtype(),
                 [&](auto zero) { table = table_of<decltype(zero)>(function); });
  }
  if (!table) return uo::for_each_element(context, uo::kFloats, function, x, out);
  const uo::Tensor tensors[] = {x, out};
  uo::detail::run_elements(context, look_up, table, tensors, 2);
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_TABULATED_H_
