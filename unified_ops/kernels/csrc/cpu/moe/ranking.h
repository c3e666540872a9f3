// Finding the largest logits of a row. A NaN ranks as infinity, and a tie goes to the lower index.
#ifndef UNIFIED_OPS_CPU_RANKING_H_
#define UNIFIED_OPS_CPU_RANKING_H_

#include <algorithm>
#include <numeric>

#include "../common/lane_bits.h"

namespace {

template <class T>
class Ranking {
 public:
  using C = uo::Compute<T>;

  // For rows of `width` logits.
  explicit Ranking(int64_t width)
      : values_(width + kStep),
        indices_(width + kStep),
        order_(width + kStep),
        largest_(width + kStep),
        block_peaks_(width / kBlock * kLanes) {}

  // Writes the indices of the k largest logits to `places`, and returns their values, padded to
  // whole vectors. With `finds_nan` false it is faster, but may miss a NaN.
  const C* rank(uo::Row<const T> logits, int64_t k, int32_t* places, bool finds_nan) {
    const bool is_bounded = k <= kStep && logits.size() >= 2 * kStep;
    const C floor = is_bounded ? lower_bound(logits, k) : -kInfinity;
    const int64_t count = collect(logits, floor, /*skips=*/is_bounded && !finds_nan);
    for (int64_t i = 0; i < count; ++i) {
      const C logit = logits[indices_.data()[i]];
      values_.data()[i] = logit == logit ? logit : kInfinity;
    }
    count <= kFew ? sort_by_counting(count) : sort_by_heap(count, k);
    uo::store(largest_.data() + k / kLanes * kLanes, V{});
    for (int64_t j = 0; j < k; ++j) {
      places[j] = indices_.data()[order_.data()[j]];
      largest_.data()[j] = values_.data()[order_.data()[j]];
    }
    return largest_.data();
  }

 private:
  using V = uo::Vec<C>;
  using Mask = uo::Mask<V>;
  static constexpr int kLanes = uo::kLanes<C>, kStep = 2 * kLanes, kBlock = 64, kFew = 8 * kLanes;
  static constexpr uo::Order kOrder = uo::kCheapestOrder<T>;
  static constexpr C kInfinity = __builtin_inff();

  static UO_INLINE Mask count_if(Mask holds, Mask count) {
    return UO_ISA == 2 ? (holds ? count + 1 : count) : count - holds;
  }

  // For each lane of two vectors, how many of the first `count` values are larger.
  UO_INLINE std::pair<Mask, Mask> larger_than(uo::Pair<C> own, int64_t count) const {
    Mask first{}, second{};
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      first = count_if(values_.data()[i] > own.first, first);
      second = count_if(values_.data()[i] > own.second, second);
    }
    return {first, second};
  }

  // A lower bound on the k-th largest logit. Each lane's maximum is a different logit, so the k-th
  // largest of those is at most the k-th largest of all. Also saves the maxima of each block.
  C lower_bound(uo::Row<const T> logits, int64_t k) {
    const auto pair_at = [=](int64_t at) { return uo::load_pair<kOrder, C>(logits.data() + at); };
    const auto larger = [](uo::Pair<C> a, uo::Pair<C> b) {
      return uo::Pair<C>{uo::max(a.first, b.first), uo::max(a.second, b.second)};
    };
    uo::Pair<C> peaks{uo::splat<V>(-kInfinity), uo::splat<V>(-kInfinity)};
    int64_t at = 0;
    for (C* kept = block_peaks_.data(); at + kBlock <= logits.size();
         at += kBlock, kept += kLanes) {
      uo::Pair<C> block = pair_at(at);
#pragma GCC unroll 4
      for (int i = kStep; i < kBlock; i += kStep) block = larger(pair_at(at + i), block);
      uo::store(kept, uo::max(block.first, block.second));
      peaks = larger(block, peaks);
    }
    for (; at + kStep <= logits.size(); at += kStep) peaks = larger(pair_at(at), peaks);
    const auto [first, second] = peaks;
    uo::store_pair<uo::Order::kHalves, C>(values_.data(), {first, second});
    const auto [over_first, over_second] = larger_than({first, second}, kStep);
    const Mask limit = uo::splat<Mask>(k);
    const V none = uo::splat<V>(-kInfinity);
    return -uo::reduce_max(
        uo::max(over_first < limit ? -first : none, over_second < limit ? -second : none));
  }

  // Lists the logits that are not below `floor` in `indices_`, and returns their number. With
  // `skips`, it searches only the blocks whose maximum is not below `floor`.
  int64_t collect(uo::Row<const T> logits, C floor, bool skips) {
    int32_t *const indices = indices_.data(), *const blocks = order_.data();
    int64_t count = 0, chosen = 0;
    const auto list = [&](int64_t at, int length) {
      uint64_t bits = 0;
#pragma GCC unroll 8
      for (int i = 0; i < length; i += kLanes) {
        bits |= uint64_t{not_below(uo::load(logits.data() + at + i), floor)} << i;
      }
      for (; bits; bits &= bits - 1) indices[count++] = at + __builtin_ctzll(bits);
    };
    // A branch on each block would be mispredicted for every logit that is found.
    for (int64_t block = 0; block < logits.size() / kBlock; ++block) {
      blocks[chosen] = static_cast<int32_t>(block);
      chosen += !skips || not_below(uo::load(block_peaks_.data() + block * kLanes), floor);
    }
    for (int64_t i = 0; i < chosen; ++i) list(blocks[i] * kBlock, kBlock);
    int64_t at = logits.size() / kBlock * kBlock;
    const int rest = (logits.size() - at) / kLanes * kLanes;
    list(at, rest);
    for (at += rest; at < logits.size(); ++at) {
      indices[count] = static_cast<int32_t>(at);
      count += !(static_cast<C>(logits[at]) < floor);
    }
    return count;
  }

  // Both sorts set `order_` to the indices of the largest of `count` values, in descending order.

  void sort_by_counting(int64_t count) {
    uint8_t taken[kFew] = {};  // Equal values get the same count, so they take consecutive places.
    for (int first = 0; first < count; first += kStep) {
      uo::Lane<Mask> counts[kStep];
      const auto [low, high] =
          larger_than(uo::load_pair<uo::Order::kHalves, C>(values_.data() + first), count);
      uo::store(counts, low);
      uo::store(counts + kLanes, high);
      for (int i = 0; i < std::min<int64_t>(kStep, count - first); ++i) {
        order_.data()[counts[i] + taken[counts[i]]++] = first + i;
      }
    }
  }

  void sort_by_heap(int64_t count, int64_t k) {
    const C* const values = values_.data();
    int32_t* const order = order_.data();
    std::iota(order, order + count, 0);
    std::partial_sort(order, order + k, order + count, [values](int32_t a, int32_t b) {
      return values[a] > values[b] || (values[a] == values[b] && a < b);
    });
  }

  uo::Buffer<C> values_;
  uo::Buffer<int32_t> indices_, order_;
  uo::Buffer<C> largest_, block_peaks_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_RANKING_H_
