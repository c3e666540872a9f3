// The operands of attention, as the tiles see them.
//
// The query heads that share a key head are taken together, so that they share its keys in the
// cache. A `Group` is one such set in one sequence, and its columns are all their queries, in
// order.
#ifndef UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
#define UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_

#include <atomic>

#include "multiplier.h"
#include "rows.h"

namespace {

using uo::attending::Operands;
using uo::attending::Sequence;

// Up to this many columns, as in decoding, scores come from `dot_rows`. The backward must round
// them as the forward did, since it takes the exponential of any difference.
constexpr int64_t kFewColumns = 8;

struct Group : Sequence {
  int64_t batch, key_head, columns;
};

template <class C>
struct Problem {
  static constexpr C kHidden = -__builtin_inff();

  explicit Problem(const Operands& given)
      : paging(given.paging),
        q(given.q, query_axes()),
        k(given.k, paging ? kPaged : kBatched, paging),
        v(given.v, paging ? kPaged : kBatched, paging),
        sequences(paging ? paging->sequences() : given.q.size(0)),
        sharing(k.heads() ? q.heads() / k.heads() : 0),
        largest(paging ? Sequence{} : Sequence{0, given.q.size(2), given.k.size(2)}),
        causal(given.causal),
        window_left(given.window_left),
        scale(given.scale.value_or(1 / __builtin_sqrt(std::max<int64_t>(q.width(), 1)))),
        softcap(given.softcap) {
    for (int64_t i = 0; paging && i < sequences; ++i) {
      largest.queries = std::max(largest.queries, paging->sequence(i).queries);
      largest.keys = std::max(largest.keys, paging->sequence(i).keys);
    }
    // The packed factors grow with the square of the width, and few columns do not repay them.
    if (given.q.dtype() == UO_BFLOAT16 && widest() <= 512 && most_columns() >= 16) {
      unit = unit_for_bfloat16();
    }
    if (!given.mask) return;
    mask = static_cast<const uint8_t*>(given.mask->raw_data());
    for (int d = -1; d >= -given.mask->ndim(); --d) {
      mask_steps[4 + d] = given.mask->size(d) == 1 ? 0 : given.mask->stride(d);
    }
  }

  Axes query_axes() const { return paging ? kPacked : kBatched; }
  int64_t widest() const { return std::max(q.width(), v.width()); }
  int64_t most_columns() const { return largest.queries * sharing; }

  // A query that is to be rounded cannot take the scale, so its products do.
  C query_gain() const { return unit == Unit::kFloats ? scale : 1; }
  C gain() const { return unit == Unit::kFloats ? 1 : scale; }

  Group group(int64_t batch, int64_t key_head = 0) const {
    const Sequence sequence = paging ? paging->sequence(batch) : largest;
    return {sequence, batch, key_head, sequence.queries * sharing};
  }
  Place query_at(const Group& group, int64_t column) const {
    return {group.batch, group.key_head * sharing + column % sharing,
            group.first_query + column / sharing};
  }
  static Place key_at(const Group& group, int64_t key) {
    return {group.batch, group.key_head, key};
  }

  // A column sees the keys from `first_seen` up to `reach`, the mask aside.
  int64_t first_seen(const Group& group, int64_t column) const {
    return window_left < 0 ? 0 : group.first_seen(column / sharing, window_left);
  }
  int64_t reach(const Group& group, int64_t column) const {
    return causal ? std::max<int64_t>(group.key_beside(column / sharing) + 1, 0) : group.keys;
  }

  // About how many elements the work on a sequence touches.
  double cost(const Group& group) const {
    const double keys = group.keys - first_seen(group, 0);
    return keys * k.heads() * uo::ceil_div(group.columns, 8) * (q.width() + v.width());
  }

  // `to` is padded to whole vectors, and its padding stays as it is.
  void read_query(const Group& group, int64_t column, C factor, C* to) const {
    q.read(query_at(group, column), to);
    int64_t d = 0;
    for (; d + uo::kLanes<C> <= q.width(); d += uo::kLanes<C>) {
      uo::store(to + d, uo::load(to + d) * factor);
    }
    for (; d < q.width(); ++d) to[d] *= factor;
  }

  // Applies the softcap, if there is one, to whole vectors.
  __attribute__((noinline)) void cap(C* scores, int64_t count) const {
    for (int64_t j = 0; j < count; j += uo::kLanes<C>) {
      uo::store(scores + j, softcap * uo::tanh(uo::load(scores + j) / softcap));
    }
  }

  // Hides what a column must not see among its `count` scores from the key `first` on.
  void hide(const Group& group, int64_t column, int64_t first, int64_t count, C* scores,
            int64_t step) const {
    const int64_t early = std::min(first_seen(group, column) - first, count);
    const int64_t seen = std::clamp<int64_t>(reach(group, column) - first, 0, count);
    for (int64_t j = 0; j < early; ++j) scores[j * step] = kHidden;
    for (int64_t j = seen; j < count; ++j) scores[j * step] = kHidden;
    if (!mask) return;
    const Place place = query_at(group, column);
    const uint8_t* attends = mask + place.batch * mask_steps[0] + place.head * mask_steps[1] +
                             place.position * mask_steps[2] + first * mask_steps[3];
    for (int64_t j = 0; j < seen; ++j) {
      const C choices[] = {kHidden, scores[j * step]};  // A branch here would be unpredictable.
      scores[j * step] = choices[attends[j * mask_steps[3]] != 0];
    }
  }

  // Whether each of `width` columns sees all of `count` keys.
  bool sees_all(const Group& group, int64_t column, int64_t width, int64_t first,
                int64_t count) const {
    return !mask && first_seen(group, column + width - 1) <= first &&
           reach(group, column) >= first + count;
  }

  // `hide` for `width` columns, in scores that have a row for each key.
  void hide(const Group& group, int64_t column, int64_t width, int64_t first, int64_t count,
            Matrix<C>& scores) const {
    if (sees_all(group, column, width, first, count)) return;
    for (int64_t c = 0; c < width; ++c) {
      hide(group, column + c, first, count, scores[0] + c, scores.stride());
    }
  }

  // Gives each thread a Worker(arguments...), and calls it for `count` rising items as it is free.
  template <class Worker, class... Arguments>
  void share(const uo::Context& context, int64_t count, const Arguments&... arguments) const {
    if (count == 0) return;
    double total = 0;
    for (int64_t i = 0; i < sequences; ++i) total += cost(group(i));
    std::atomic<int64_t> next{0};
    context.parallel(uo::threads_for(context, count, total / count), [&](int32_t) {
      Worker worker(arguments...);
      for (int64_t item; (item = next++) < count;) worker(item);
    });
  }

  const Paging* paging;
  Rows<C> q, k, v;
  int64_t sequences, sharing;
  Sequence largest;  // The most queries, and the most keys, that any has.
  bool causal;
  int64_t window_left;
  C scale, softcap;
  Unit unit = Unit::kFloats;
  const uint8_t* mask = nullptr;
  int64_t mask_steps[4] = {};
};

// What exp is taken relative to. A column that has seen nothing has a peak of minus infinity.
template <class V>
UO_INLINE V shift_for(V peak) {
  return peak == -__builtin_inff() ? V{} : peak;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
