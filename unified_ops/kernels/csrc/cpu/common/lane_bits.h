// A comparison of a vector's lanes, as the bits of one number.
#ifndef UNIFIED_OPS_CPU_LANE_BITS_H_
#define UNIFIED_OPS_CPU_LANE_BITS_H_

#include <unified_ops/kernel.h>

namespace {

// Bit i says whether lane i is at least `floor`, or is NaN.
template <class V>
UO_INLINE uint32_t not_below(V x, uo::Lane<V> floor) {
  if constexpr (uo::detail::kIsFloatVector<V>) {
#if UO_ISA == 2
    constexpr int kNotLess = 5;
    return __builtin_ia32_cmpps512_mask(x, uo::like(x, floor), kNotLess, -1,
                                        uo::detail::kCurrentRounding);
#elif UO_ISA == 1
    return __builtin_ia32_movmskps256((V)(x < floor)) ^ 0xff;
#elif defined(__x86_64__)
    return __builtin_ia32_movmskps((V)(x < floor)) ^ 0xf;
#endif
  }
  return uo::reduce_sum(~(x < floor) & 1 << uo::iota<uo::Mask<V>>());
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_LANE_BITS_H_
