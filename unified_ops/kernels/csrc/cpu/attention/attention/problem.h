// One call of attention, in the terms that the forward and the backward use.
//
// The query heads that share a key head are taken together, so that its keys are loaded once for
// all of them. A `Group` is one such set of heads in one sequence. Its "columns" are all their
// queries, ordered by position and then by head.
#ifndef UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
#define UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_

#include <atomic>

#include "multiplier.h"
#include "options.h"

namespace {

using uo::attending::Operands;
using uo::attending::Sequence;

// Up to this many columns, as in decoding, scores come from `dot_rows`. The backward must round
// them as the forward did, because it takes the exponential of a score minus the forward's `lse`.
constexpr int64_t kFewColumns = 8;

struct Group : Sequence {
  int64_t batch, key_head, columns;
};

template <class C>
struct Problem {
  explicit Problem(const Operands& given)
      : packing(given.packing),
        paging(given.paging),
        q(given.q, query_axes()),
        k(given.k, paging ? kPaged : query_axes(), paging),
        v(given.v, paging ? kPaged : query_axes(), paging),
        sequences(packing  ? packing->sequences()
                  : paging ? paging->sequences()
                           : given.q.size(0)),
        sharing(k.heads() ? q.heads() / k.heads() : 0),
        window(given.window),
        scale(given.scale.value_or(1 / __builtin_sqrt(std::max<int64_t>(q.width(), 1)))),
        softcap(given.softcap),
        terms(given),
        dropout(given),
        sinks(given.sinks),
        read_sink(reader_for<C>(given.sinks)) {
    if (!is_packed()) largest = {0, given.q.size(2), 0, given.k.size(2)};
    for (int64_t i = 0; is_packed() && i < sequences; ++i) {
      largest.queries = std::max(largest.queries, group(i).queries);
      largest.keys = std::max(largest.keys, group(i).keys);
    }
    // Packing the factors as bfloat16 takes memory that grows with the square of the width, and
    // time that a few columns do not win back.
    if (given.q.dtype() == UO_BFLOAT16 && widest() <= 512 && most_columns() >= 16) {
      unit = unit_for_bfloat16();
    }
  }

  bool is_packed() const { return packing || paging; }
  Axes query_axes() const { return is_packed() ? kPacked : kBatched; }
  int64_t widest() const { return std::max(q.width(), v.width()); }
  int64_t most_columns() const { return largest.queries * sharing; }

  // The scale goes into the queries. If those are then rounded to bfloat16 that would lose digits,
  // so it goes into their products.
  C query_gain() const { return unit == Unit::kFloats ? scale : 1; }
  C gain() const { return unit == Unit::kFloats ? 1 : scale; }

  Group group(int64_t batch, int64_t key_head = 0) const {
    const Sequence sequence = packing  ? packing->sequence(batch)
                              : paging ? paging->sequence(batch)
                                       : largest;
    return {sequence, batch, key_head, sequence.queries * sharing};
  }
  Place query_at(const Group& group, int64_t column) const {
    return {group.batch, group.key_head * sharing + column % sharing,
            group.first_query + column / sharing};
  }
  static Place key_at(const Group& group, int64_t key) {
    return {group.batch, group.key_head, group.first_key + key};
  }

  // The window shows a column the keys from `first_seen` up to, but not including, `reach`.
  int64_t first_seen(const Group& group, int64_t column) const {
    return window.left < 0 ? 0 : group.first_seen(column / sharing, window.left);
  }
  int64_t reach(const Group& group, int64_t column) const {
    return window.right < 0 ? group.keys : group.reach(column / sharing, window.right);
  }

  // Whether the window shows all of `count` keys from `key` on to each of `width` columns.
  bool sees_all(const Group& group, int64_t column, int64_t width, int64_t key,
                int64_t count) const {
    return first_seen(group, column + width - 1) <= key && reach(group, column) >= key + count;
  }

  // Which of `count` keys from `key` on the window shows to a column: those from the first number
  // up to the second, counted from `key`.
  std::pair<int64_t, int64_t> seen(const Group& group, int64_t column, int64_t key,
                                   int64_t count) const {
    return {std::clamp<int64_t>(first_seen(group, column) - key, 0, count),
            std::clamp<int64_t>(reach(group, column) - key, 0, count)};
  }

  // The sink of a query head. With no sinks it is kHidden, which has no weight.
  C sink(int64_t head) const {
    C found = kHidden<C>;
    if (sinks) read_sink(sinks.at({}, head), 0, 1, &found);
    return found;
  }

  // About how many elements the work on a sequence touches.
  double cost(const Group& group) const {
    const double keys = group.keys - group.first_seen(0, window.left);
    return keys * k.heads() * uo::ceil_div(group.columns, 8) * (q.width() + v.width());
  }

  // Reads a query, times `factor`. The padding of `to` stays as it is.
  void read_query(const Group& group, int64_t column, C factor, C* to) const {
    q.read(query_at(group, column), to);
    int64_t d = 0;
    for (; d + uo::kLanes<C> <= q.width(); d += uo::kLanes<C>) {
      uo::store(to + d, uo::load(to + d) * factor);
    }
    for (; d < q.width(); ++d) to[d] *= factor;
  }

  // Applies the softcap to `count` scores, which are padded to whole vectors.
  __attribute__((noinline)) void cap(C* scores, int64_t count) const {
    for (int64_t j = 0; j < count; j += uo::kLanes<C>) {
      uo::store(scores + j, softcap * uo::tanh(uo::load(scores + j) / softcap));
    }
  }

  // Gives each thread a Worker(arguments...). A free thread calls its worker with the next of the
  // items from 0 to `count`, so each worker gets rising numbers.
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

  const uo::attending::Packing* packing;
  const Paging* paging;
  Rows<C> q, k, v;
  int64_t sequences;
  int64_t sharing;   // How many query heads share a key head.
  Sequence largest;  // The most queries, and the most keys, that any sequence has.
  uo::attending::Window window;
  C scale, softcap;
  Terms<C> terms;
  Dropout<C> dropout;
  Broadcast sinks;  // Its one dimension lies where that of the keys would.
  Reader<C> read_sink;
  Unit unit = Unit::kFloats;
};

// What is subtracted from scores before exp: their peak, or 0 if the column has seen no key.
template <class V>
UO_INLINE V shift_for(V peak) {
  return peak == -__builtin_inff() ? V{} : peak;
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_PROBLEM_H_
