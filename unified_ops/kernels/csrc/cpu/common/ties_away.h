// A cheaper rounding to bfloat16, for results that have been scaled by a statistic of their row.
//
// It is to the nearest value too, but a tie goes away from zero, which takes four instructions and
// not ten. Ties are then rare, unless the statistic is a power of two. A sum or a product of two
// bfloat16 values is often one, and there a bias would build up.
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

// `out`, for a result that is computed from data of T and of `Others`. A NaN of float32 data may
// have a payload that would carry into the sign, so then the usual rounding stays.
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
