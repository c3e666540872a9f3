// Finding the largest logits of a row. A NaN ranks as infinity, and a tie goes to the lower index.
#ifndef UNIFIED_OPS_CPU_RANKING_H_
#define UNIFIED_OPS_CPU_RANKING_H_

#include <unified_ops/kernel.h>

#include <algorithm>
#include <numeric>

namespace {

template <class T>
class Ranking {
 public:
  using C = uo::Compute<T>;

  // For rows of `width` logits.
  explicit Ranking(int64_t width)
      : values_(width + kStep), indices_(width + kStep), order_(width + kStep) {}

  // Afterwards, `index(j)` is where the j-th largest is, for any j below k.
  void rank(uo::Row<const T> logits, int64_t k) {
    const C floor = lower_bound(logits, k);
    C* const values = values_.data();
    int32_t* const indices = indices_.data();
    int64_t count = 0;
    int64_t at = 0;
    for (; at + kStep <= logits.size(); at += kStep) {
      const auto [first, second] = uo::load_pair<kOrder, C>(logits.data() + at);
      const Mask of_first = ~(first < floor), of_second = ~(second < floor);
      if (!uo::any(of_first | of_second)) continue;
      for (uint32_t bits = places(of_first, of_second); bits; bits &= bits - 1) {
        indices[count++] = static_cast<int32_t>(at + __builtin_ctz(bits));
      }
    }
    for (; at < logits.size(); ++at) {
      indices[count] = static_cast<int32_t>(at);
      count += !(static_cast<C>(logits[at]) < floor);
    }
    for (int64_t i = 0; i < count; ++i) {
      const C logit = logits[indices[i]];
      values[i] = logit == logit ? logit : kInfinity;
    }
    sort(count, k);
  }

  int32_t index(int64_t j) const { return indices_.data()[order_.data()[j]]; }
  C peak() const { return values_.data()[order_.data()[0]]; }

 private:
  using V = uo::Vec<C>;
  using Mask = uo::Mask<V>;
  static constexpr int kLanes = uo::kLanes<C>, kStep = 2 * kLanes;
  static constexpr uo::Order kOrder = uo::kCheapestOrder<T>;
  static constexpr C kInfinity = __builtin_inff();

  // One bit for each element of a Pair, in the order of the row.
  static UO_INLINE uint32_t places(Mask first, Mask second) {
    constexpr bool kAlternates = kOrder == uo::Order::kAlternate;
    const Mask bits = 1 << uo::iota<Mask>() * (kAlternates ? 2 : 1);
    return uo::reduce_sum((first & bits) | (second & bits << (kAlternates ? 1 : kLanes)));
  }

  // Each lane's maximum is another logit, so the k-th of those is at most the k-th of all.
  C lower_bound(uo::Row<const T> logits, int64_t k) {
    if (k > kStep || logits.size() < 2 * kStep) return -kInfinity;
    V first = uo::splat<V>(-kInfinity), second = first;
    for (int64_t at = 0; at + kStep <= logits.size(); at += kStep) {
      const auto pair = uo::load_pair<kOrder, C>(logits.data() + at);
      first = uo::max(pair.first, first);
      second = uo::max(pair.second, second);
    }
    uo::store_pair<uo::Order::kHalves, C>(values_.data(), {first, second});
    sort(kStep, k);
    return values_.data()[order_.data()[k - 1]];
  }

  // Sets `order_` to the places of the k largest of `count` values, in falling order.
  void sort(int64_t count, int64_t k) {
    C* const values = values_.data();
    int32_t* const order = order_.data();
    if (count > 8 * kLanes) {
      std::iota(order, order + count, 0);
      return std::partial_sort(order, order + k, order + count, [values](int32_t a, int32_t b) {
        return values[a] > values[b] || (values[a] == values[b] && a < b);
      });
    }
    // A few are ranked faster by counting those that beat each, which takes no branch.
    for (int first = 0; first < count; first += kLanes) {
      const int64_t lanes = std::min<int64_t>(kLanes, count - first);
      // The padding ranks last, since it loses its ties too.
      const V own =
          uo::iota<V>() < uo::splat<V>(lanes) ? uo::load(values + first) : uo::splat<V>(-kInfinity);
      Mask rank{}, earlier = uo::iota<Mask>() + first;
      for (int i = 0; i < count; ++i, earlier -= 1) {
        rank -= (values[i] > own) | ((values[i] == own) & (earlier > 0));
      }
      for (int lane = 0; lane < kLanes; ++lane) order[rank[lane]] = first + lane;
    }
  }

  uo::Buffer<C> values_;
  uo::Buffer<int32_t> indices_, order_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_RANKING_H_
