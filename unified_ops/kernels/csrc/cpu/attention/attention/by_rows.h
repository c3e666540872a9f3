// The forward for a few columns, as in decoding. Its speed is limited by memory. So it takes the
// key heads that are adjacent in memory together, and prefetches each block during the one before.
#ifndef UNIFIED_OPS_CPU_ATTENTION_BY_ROWS_H_
#define UNIFIED_OPS_CPU_ATTENTION_BY_ROWS_H_

#include "few_columns.h"
#include "online.h"

namespace {

// The online softmax of some columns. A row holds the weighted sum of values, the peak and the
// total.
template <class C>
class States {
 public:
  States(int64_t columns, int64_t width)
      : width_(round_up(width, uo::kLanes<C>)), rows_(columns, width_ + 2) {}

  Columns<C> sums(int64_t first) const { return {rows_[first], rows_.stride()}; }
  C& peak(int64_t c) const { return rows_[c][width_]; }
  C& total(int64_t c) const { return rows_[c][width_ + 1]; }
  Running<C> running(int64_t c) const { return {rows_[c], 1, peak(c), total(c)}; }

  void reset(int64_t c) const {
    std::fill_n(rows_[c], width_ + 2, C{});
    peak(c) = kHidden<C>;
  }
  void copy(int64_t c, const States& from, int64_t other) const {
    std::copy_n(from.rows_[other], width_ + 2, rows_[c]);
  }

  // Raises the peak to at least `score`, and gives what to subtract from scores before exp.
  C raise(int64_t c, C score) const {
    if (score > peak(c) && total(c) != 0) {
      const auto fade = uo::exp(uo::splat<uo::Vec<C>>(peak(c) - score));
      for (C* sums = rows_[c]; sums < rows_[c] + width_; sums += uo::kLanes<C>) {
        uo::store(sums, uo::load(sums) * fade);
      }
      total(c) *= fade[0];
    }
    if (score > peak(c)) peak(c) = score;
    return shift_for(peak(c));
  }

  // Adds what the same column has summed over other keys.
  void join(int64_t c, int64_t other) const {
    const auto fade = uo::exp(uo::splat<uo::Vec<C>>(peak(other) - raise(c, peak(other))));
    for (int64_t d = 0; d < width_; d += uo::kLanes<C>) {
      uo::store(rows_[c] + d, uo::fma(uo::load(rows_[other] + d), fade, uo::load(rows_[c] + d)));
    }
    total(c) += total(other) * fade[0];
  }

  void write(int64_t c, const Results<C>& results, Place place) const {
    results.write(place, rows_[c], peak(c), total(c));
  }

 private:
  int64_t width_;
  Matrix<C> rows_;
};

// The keys, or the values, of the current block and of the next one.
template <class C>
class Stream {
 public:
  Stream(const Rows<C>& source, bool in_place)
      : source_(source), in_place_(in_place), copy_(in_place ? 0 : Block::kMost, source.width()) {}

  // Makes the next block the current one. The `count` rows from `first` become the next block.
  // If `count` is 0, the next block stays the same as the current one.
  void advance(Place first, int64_t count) {
    std::copy_n(later_, Block::kMost, rows_);
    if (count == 0) return;
    source_.locate(first, count, later_);
    std::fill(later_ + count, later_ + Block::kMost, later_[count - 1]);
  }

  void prefetch_next() const {
    for (int64_t j = 0; in_place_ && j < Block::kMost; ++j) prefetch(later_[j], source_.bytes());
  }

  // The rows for one of `heads` heads, which are read in turn.
  Block block(int64_t head, int64_t heads, int64_t count) {
    const int64_t step = source_.head_step(), width = source_.width();
    if (!in_place_) {
      for (int64_t j = 0; j < count; ++j) source_.read(rows_[j] + head * step, copy_[j]);
      return block_of(copy_, 0, count, width, copied_);
    }
    if (head + 1 == heads) return {rows_, head * step, later_, 0, count, width};
    return {rows_, head * step, rows_, (head + 1) * step, count, width};
  }

 private:
  const Rows<C>& source_;
  bool in_place_;
  Matrix<C> copy_;
  const char *rows_[Block::kMost], *later_[Block::kMost] = {}, *copied_[Block::kMost];
};

template <class C>
class RowForward {
 public:
  // It takes up to `heads` key heads at once, each with up to `columns` columns.
  RowForward(const Problem<C>& problem, int64_t heads, int64_t columns)
      : problem_(problem),
        in_place_(problem.k.is_whole_vectors() && problem.v.is_whole_vectors()),
        keys_(problem.k, in_place_),
        values_(problem.v, in_place_),
        queries_(heads * columns, problem.q.width()),
        states_(heads * columns, problem.v.width()),
        history_(heads * columns, problem.v.width()) {
    if (!in_place_) return;
    problem.k.with_type([this](auto zero) {
      dot_ = dot_rows<decltype(zero), C>, add_ = add_weighted_rows<decltype(zero), C>;
    });
  }

  // Attends to the keys from `begin` to `end`, for `heads` key heads from that of `first` on. The
  // result has the columns of each head in turn.
  const States<C>& operator()(const Group& first, int64_t heads, int64_t begin, int64_t end) {
    const auto find = [&](int64_t key) {
      const int64_t count = std::clamp<int64_t>(end - key, 0, kKeys);
      keys_.advance(problem_.key_at(first, key), count);
      values_.advance(problem_.key_at(first, key), count);
    };
    find(begin);
    if (begin < end) keys_.prefetch_next();
    const int64_t columns = first.columns, all = heads * columns;
    Group group = first;
    for (int64_t c = 0; c < all; ++c) {
      group.key_head = first.key_head + c / columns;
      problem_.read_query(group, c % columns, problem_.scale, queries_[c]);
      states_.reset(c);
    }
    if (begin < end) values_.prefetch_next();
    history_.clear();
    for (int64_t key = begin; key < end; key += kKeys) {
      find(key + kKeys);
      for (int64_t c = 0; key > begin && (key - begin) % kStretch == 0 && c < all; ++c) {
        history_.take(c, states_.running(c));
      }
      for (int64_t head = 0; head < heads; ++head) {
        group.key_head = first.key_head + head;
        attend(group, head, heads, key, std::min(kKeys, end - key));
      }
    }
    for (int64_t c = 0; c < all; ++c) history_.restore(c, states_.running(c));
    return states_;
  }

 private:
  static constexpr int64_t kKeys = Block::kMost, kStretch = 16 * kKeys, kLanes = uo::kLanes<C>;
  using Multiply = void (*)(int64_t, Columns<C>, const Block&, Columns<C>);

  void attend(const Group& group, int64_t head, int64_t heads, int64_t key, int64_t count) {
    const int64_t columns = group.columns, first = head * columns;
    const Columns<C> scores{scores_, kKeys};
    dot_(columns, {queries_[first], queries_.stride()}, keys_.block(head, heads, count), scores);
    if (problem_.softcap != 0) problem_.cap(scores_, columns * kKeys);
    if (problem_.terms) add_terms(group, key, count);
    if (count < kKeys || !problem_.sees_all(group, 0, columns, key, count)) {
      for (int64_t c = 0; c < columns; ++c) {
        const auto [begin, end] = problem_.seen(group, c, key, count);
        std::fill(scores[c], scores[c] + begin, kHidden<C>);
        std::fill(scores[c] + end, scores[c] + kKeys, kHidden<C>);
      }
    }
    C shifts[kFewColumns];
    for (int64_t c = 0; c < columns; ++c) shifts[c] = states_.raise(first + c, largest(scores[c]));
    for (int64_t c = 0; c < columns; ++c) states_.total(first + c) += weigh(scores[c], shifts[c]);
    if (problem_.dropout) drop(group, key, count);
    add_(columns, scores, values_.block(head, heads, count), states_.sums(first));
  }

  __attribute__((noinline)) void add_terms(const Group& group, int64_t key, int64_t count) {
    for (int64_t c = 0; c < group.columns; ++c) {
      problem_.terms.read(problem_.query_at(group, c), key, count, row_);
      for (int64_t j = 0; j < count; j += kLanes) Terms<C>::add(row_ + j, scores_ + c * kKeys + j);
    }
  }

  __attribute__((noinline)) void drop(const Group& group, int64_t key, int64_t count) {
    for (int64_t c = 0; c < group.columns; ++c) {
      problem_.dropout.read(problem_.query_at(group, c), key, count, row_);
      for (int64_t j = 0; j < count; ++j) scores_[c * kKeys + j] *= row_[j];
    }
  }

  // It ignores NaN. A score of NaN still gives a weight of NaN, and so reaches the result.
  static UO_INLINE C largest(const C* scores) {
    auto peak = uo::splat<uo::Vec<C>>(kHidden<C>);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kKeys; j += kLanes) peak = uo::max(uo::load(scores + j), peak);
    return uo::reduce_max(peak);
  }

  // Turns scores into weights, and gives their sum.
  static UO_INLINE C weigh(C* scores, C shift) {
    uo::Vec<C> total{};
#pragma GCC unroll 4
    for (int64_t j = 0; j < kKeys; j += kLanes) {
      const auto weight = weight_of(uo::load(scores + j) - shift);
      uo::store(scores + j, weight);
      total += weight;
    }
    return uo::reduce_sum(total);
  }

  const Problem<C>& problem_;
  bool in_place_;
  Multiply dot_ = dot_rows<C, C>, add_ = add_weighted_rows<C, C>;
  Stream<C> keys_, values_;
  Matrix<C> queries_;
  States<C> states_;
  History<C> history_;
  alignas(64) C scores_[kFewColumns * kKeys] = {};
  alignas(64) C row_[kKeys] = {};
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_BY_ROWS_H_
