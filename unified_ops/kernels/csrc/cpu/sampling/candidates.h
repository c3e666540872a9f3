// Finding where to cut a set of values by rank or by mass, without sorting it.
#ifndef UNIFIED_OPS_CPU_CANDIDATES_H_
#define UNIFIED_OPS_CPU_CANDIDATES_H_

#include <algorithm>

#include "../common/lane_bits.h"

namespace {

template <class C>
class Candidates {
 public:
  static constexpr C kInfinity = __builtin_inff();

  struct Cut {
    C lowest_kept;
    double unspent;  // The budget left after dropping the values below `lowest_kept`.
  };

  explicit Candidates(int64_t most) : values_(most + kLanes), weights_(most) {}

  uo::Row<const C, false> values() const { return {values_.data(), size_}; }

  // Collects the values of a row that are not below `floor`. A NaN is collected as infinity.
  template <class T>
  void collect(const T* row, int64_t size, C floor) {
    keep(row, size, [=](V x) { return not_below(x, floor); });
  }

  // Drops values from the lowest up, for as long as their total weight fits in `budget`. Equal
  // values are dropped together, and `ceiling` is never dropped. This consumes the candidates.
  //
  // Each round bisects a sorted sample, and keeps only the values between two adjacent samples.
  template <class Weigh>
  Cut cut(double budget, C ceiling, Weigh weigh) {
    while (size_ > 0) {
      uo::map([=](auto x, auto& weight) { weight = weigh(x); }, values(),
              uo::Row<C, false>(weights_.data(), size_));
      C pivots[kPivots];
      const int64_t count = std::min(kPivots, size_);
      for (int64_t i = 0; i < count; ++i) {
        pivots[i] = values_.data()[(2 * i + 1) * size_ / (2 * count)];
        for (int64_t j = i; j > 0 && pivots[j] < pivots[j - 1]; --j) {
          std::swap(pivots[j], pivots[j - 1]);
        }
      }
      const C *low = pivots,
              *high = std::lower_bound(pivots, std::unique(pivots, pivots + count), ceiling);
      double spent = 0;
      while (low < high) {
        const C* const middle = low + (high - low) / 2;
        const double weight = weight_up_to(*middle);
        if (weight <= budget) {
          spent = weight, low = middle + 1;
        } else {
          ceiling = *middle, high = middle;
        }
      }
      budget -= spent;
      const uint32_t none_dropped = low == pivots ? ~0u : 0;
      const C dropped = none_dropped ? 0 : low[-1];
      keep(values_.data(), size_,
           [=](V x) { return (~not_below(-x, -dropped) | none_dropped) & ~not_below(x, ceiling); });
    }
    return {ceiling, budget};
  }

  // The k-th largest value. This consumes the candidates.
  C largest(int64_t k) {
    return cut(size_ - k, kInfinity, [](V x) { return uo::like(x, 1); }).lowest_kept;
  }

 private:
  using V = uo::Vec<C>;
  static constexpr int64_t kLanes = uo::kLanes<C>, kPivots = 15;

  double weight_up_to(C limit) const {
    return uo::sum([=](auto& sum, auto x, auto weight) { sum += x <= limit ? weight : V{}; },
                   values(), uo::Row<const C, false>(weights_.data(), size_));
  }

  // `test` gives a bit for each lane to keep. The row may be the candidates themselves.
  template <class T, class Test>
  void keep(const T* row, int64_t size, Test test) {
    constexpr uint32_t kAll = (1u << kLanes) - 1;
    C* to = values_.data();
    const auto step = [&](V x, uint32_t lanes) UO_INLINE_LAMBDA {
      uint32_t bits = test(x) & lanes;
      x = uo::min(x, uo::like(x, kInfinity));
#if UO_ISA == 2
      if constexpr (std::is_same_v<C, float>) {
        // This stores a whole vector, but overwrites only values that were already read.
        uo::store(to, __builtin_ia32_compresssf512_mask(x, x, bits));
        return void(to += __builtin_popcount(bits));
      }
#endif
      if (bits == kAll) return uo::store(std::exchange(to, to + kLanes), x);
      for (; bits; bits &= bits - 1) *to++ = x[__builtin_ctz(bits)];
    };
    int64_t at = 0;
    for (; at + kLanes <= size; at += kLanes) step(uo::load(row + at), kAll);
    if (at < size) step(uo::load(row + at, size - at), (1u << (size - at)) - 1);
    size_ = to - values_.data();
  }

  const uo::Buffer<C> values_, weights_;
  int64_t size_ = 0;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_CANDIDATES_H_
