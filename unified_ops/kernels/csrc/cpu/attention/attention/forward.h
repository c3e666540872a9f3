// Cuts the forward into items for the threads. A sequence with few columns goes by rows, and any
// other by tiles.
//
// If there are few sequences, the keys of one that goes by rows are cut into parts, whose results
// are joined at the end. The parts do not depend on the number of threads, so results do not
// either.
#ifndef UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_
#define UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_

#include "by_rows.h"
#include "by_tiles.h"

namespace {

template <class C>
class Forward {
 public:
  Forward(const uo::Context& context, const Problem<C>& problem, const Results<C>& results)
      : context_(context),
        problem_(problem),
        results_(results),
        heads_(problem.k.heads()),
        together_(problem.k.has_heads_inside() ? heads_ : 1),
        parted_(parted_rows(problem.sequences), problem.v.width()) {
    while (together_ > 1 &&
           (together_ * problem.k.bytes() > kRunBytes || all_items() < context.num_threads())) {
      together_ = uo::ceil_div(together_, 2);
    }
  }

  void run() const {
    problem_.template share<Worker>(context_, all_items(), *this);
    for (int64_t i = 0; i < std::min(problem_.sequences, kMostParts); ++i) join(problem_.group(i));
  }

 private:
  // The most parts that all sequences have together, and the fewest keys that a part has.
  static constexpr int64_t kMostParts = 16, kPartKeys = 96;
  // The most bytes of one token's keys that an item reads. Longer runs are read no faster.
  static constexpr int64_t kRunBytes = 2048;

  static bool goes_by_rows(const Group& group) { return group.columns <= kFewColumns; }

  int64_t parts(const Group& group) const {
    if (group.columns == 0 || !goes_by_rows(group)) return 1;
    const int64_t keys = group.keys - problem_.first_seen(group, 0);
    int64_t count = 1;
    while (2 * count * problem_.sequences <= kMostParts && 2 * count * kPartKeys <= keys)
      count *= 2;
    return count;
  }

  int64_t items(const Group& group) const {
    if (!goes_by_rows(group)) return heads_ * TiledForward<C>::tiles(group);
    return group.columns ? uo::ceil_div(heads_, together_) * parts(group) : 0;
  }

  int64_t all_items() const {
    int64_t count = 0;
    for (int64_t i = 0; i < problem_.sequences; ++i) count += items(problem_.group(i));
    return count;
  }

  // How many rows of `parted_` the first sequences take: one for each part, key head and column.
  int64_t parted_rows(int64_t sequences) const {
    int64_t rows = 0;
    for (int64_t i = 0; i < std::min(sequences, kMostParts); ++i) {
      const Group group = problem_.group(i);
      if (parts(group) > 1) rows += parts(group) * heads_ * group.columns;
    }
    return rows;
  }

  // The place of a column. Numbers past the columns of `group` go on into the next key heads.
  Place place_of(Group group, int64_t column) const {
    group.key_head += column / group.columns;
    return problem_.query_at(group, column % group.columns);
  }

  void join(const Group& group) const {
    const int64_t count = parts(group), columns = heads_ * group.columns;
    if (count == 1) return;
    const int64_t first = parted_rows(group.batch);
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t i = 1; i < count; ++i) parted_.join(first + c, first + i * columns + c);
      parted_.write(first + c, results_, place_of(group, c));
    }
  }

  class Worker {
   public:
    explicit Worker(const Forward& forward) : forward_(forward), problem_(forward.problem_) {}

    void operator()(int64_t item) {
      while (item >= end_) {
        group_ = problem_.group(next_sequence_++);
        begin_ = std::exchange(end_, end_ + forward_.items(group_));
      }
      goes_by_rows(group_) ? by_rows(item - begin_) : by_tiles(item - begin_);
    }

   private:
    void by_tiles(int64_t item) {
      if (!tiles_) tiles_.emplace(problem_, forward_.results_);
      const int64_t count = TiledForward<C>::tiles(group_);
      group_.key_head = item / count;
      // Under a causal mask the last tiles are the longest, so they go first.
      (*tiles_)(group_, count - 1 - item % count);
    }

    void by_rows(int64_t item) {
      const int64_t together = forward_.together_, columns = group_.columns;
      if (!rows_) rows_.emplace(problem_, together, std::min(kFewColumns, problem_.most_columns()));
      const int64_t parts = forward_.parts(group_), part = item % parts;
      group_.key_head = item / parts * together;
      const int64_t heads = std::min(together, forward_.heads_ - group_.key_head);
      const int64_t first = problem_.first_seen(group_, 0), keys = group_.keys - first;
      const States<C>& states =
          (*rows_)(group_, heads, first + keys * part / parts, first + keys * (part + 1) / parts);
      const int64_t row = forward_.parted_rows(parts > 1 ? group_.batch : 0) +
                          (part * forward_.heads_ + group_.key_head) * columns;
      for (int64_t c = 0; c < heads * columns; ++c) {
        parts > 1 ? forward_.parted_.copy(row + c, states, c)
                  : states.write(c, forward_.results_, forward_.place_of(group_, c));
      }
    }

    const Forward& forward_;
    const Problem<C>& problem_;
    // The current sequence has the items from `begin_` to `end_`.
    Group group_{};
    int64_t next_sequence_ = 0, begin_ = 0, end_ = 0;
    std::optional<TiledForward<C>> tiles_;
    std::optional<RowForward<C>> rows_;
  };

  const uo::Context& context_;
  const Problem<C>& problem_;
  const Results<C>& results_;
  int64_t heads_, together_;
  States<C> parted_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_FORWARD_H_
