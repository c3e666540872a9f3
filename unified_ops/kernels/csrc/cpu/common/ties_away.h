// A cheaper rounding to bfloat16, for results that have been scaled by a statistic of their row.
//
// It also rounds to nearest, but ties go away from zero, which takes four instructions instead of
// ten. Ties are rare in such results, unless the statistic is a power of two. Do not use it for a
// sum or a product of two bfloat16 values: those are often ties, so a bias would build up.
#ifndef UNIFIED_OPS_CPU_TIES_AWAY_H_
#define UNIFIED_OPS_CPU_TIES_AWAY_H_

#include <unified_ops/kernel.h>

namespace {

struct TiesAway : uo::Sink<uo::BFloat16> {
  template <uo::Order kOrder, class C, bool kTail>
  UO_INLINE void write(int64_t at, uo::Pair<C> pair) const {
    using uo::detail::Bits;
    Sink::write<kOrder, C, kTail>(
        at, uo::detail::RoundedPair{(Bits)pair.first + 0x8000, (Bits)pair.second + 0x8000});
  }
};

// Wraps `out` to round ties away, if T and the other input types `Others` are all bfloat16.
// Otherwise the usual rounding is kept: a float32 NaN may have a payload that would carry into the
// sign bit.
template <class... Others, class T>
UO_INLINE auto ties_away(uo::Sink<T> out) {
  if constexpr ((std::is_same_v<T, uo::BFloat16> && ... && std::is_same_v<Others, T>)) {
    return TiesAway{out};
  } else {
    return out;
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_TIES_AWAY_H_
