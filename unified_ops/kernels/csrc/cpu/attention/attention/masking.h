// Applies the window, the mask, the bias and dropout to a tile, for the forward and the backward.
#ifndef UNIFIED_OPS_CPU_ATTENTION_MASKING_H_
#define UNIFIED_OPS_CPU_ATTENTION_MASKING_H_

#include "problem.h"

namespace {

// A tile of a group's scores: `width` columns from `column` on, and `count` keys from `key` on.
// Its matrix has a row for each key.
struct Tile {
  int64_t column, width, key, count;
};

template <class C>
class Masking {
 public:
  // A tile has at most `columns` columns.
  Masking(const Problem<C>& problem, int64_t columns)
      : problem_(problem), transposer_(problem.terms || problem.dropout, columns) {}

  // What the mask shows of a tile. A tile of which it shows nothing need not be computed.
  Shown shown(const Group& group, Tile tile) const {
    if (!problem_.terms) return Shown::kAll;
    const auto of_column = [&](int64_t c) {
      return problem_.terms.shown(problem_.query_at(group, tile.column + c), tile.key, tile.count);
    };
    // Adjacent columns are heads of one query, which often share a row of the mask.
    const int64_t step = problem_.terms.is_shared_by_heads() ? problem_.sharing : 1;
    const Shown found = of_column(tile.width - 1);
    for (int64_t c = 0; found != Shown::kSome && c < tile.width; c += step) {
      if (of_column(c) != found) return Shown::kSome;
    }
    return found;
  }

  // Adds the bias to the scores, and hides the keys that a column does not see.
  void apply(const Group& group, Tile tile, Shown shown, Matrix<C>& scores) {
    if (shown != Shown::kAll || problem_.terms.has_bias()) add_terms(group, tile, scores);
    if (!problem_.sees_all(group, tile.column, tile.width, tile.key, tile.count)) {
      hide_outside_window(group, tile, scores);
    }
  }

  // The next call of either function overwrites these.
  const Matrix<C>& dropout_factors(const Group& group, Tile tile) {
    return gather(problem_.dropout, group, tile);
  }

  Transposer<C>& transposer() { return transposer_; }

 private:
  using V = uo::Vec<C>;
  static constexpr int64_t kLanes = uo::kLanes<C>;

  template <class Option>
  __attribute__((noinline)) const Matrix<C>& gather(const Option& option, const Group& group,
                                                    Tile tile) {
    return transposer_.gather(tile.width, tile.count, [&](int64_t c, C* row) {
      option.read(problem_.query_at(group, tile.column + c), tile.key, tile.count, row);
    });
  }

  __attribute__((noinline)) void add_terms(const Group& group, Tile tile, Matrix<C>& scores) {
    const Matrix<C>& terms = gather(problem_.terms, group, tile);
    for (int64_t j = 0; j < tile.count; ++j) {
      const C* const from = terms[j];
      C* const to = scores[j];
      for (int64_t c = 0; c < tile.width; c += kLanes) Terms<C>::add(from + c, to + c);
    }
  }

  __attribute__((noinline)) void hide_outside_window(const Group& group, Tile tile,
                                                     Matrix<C>& scores) const {
    for (int64_t c = 0; c < tile.width; c += kLanes) {
      C begins[kLanes] = {}, ends[kLanes] = {};
      for (int64_t i = 0; i < std::min(kLanes, tile.width - c); ++i) {
        const auto [begin, end] = problem_.seen(group, tile.column + c + i, tile.key, tile.count);
        begins[i] = begin, ends[i] = end;
      }
      const V begin = uo::load(begins), end = uo::load(ends), hidden = uo::splat<V>(kHidden<C>);
      const int64_t step = scores.stride();
      C* place = scores[0] + c;
      V key{};
      for (int64_t j = 0; j < tile.count; ++j, key += 1, place += step) {
        uo::store(place, (key >= begin) & (key < end) ? uo::load(place) : hidden);
      }
    }
  }

  const Problem<C>& problem_;
  Transposer<C> transposer_;
};

// Multiplies each number of a tile by the one in the same place of `factors`.
template <class C>
__attribute__((noinline)) void multiply_by(const Matrix<C>& factors, Tile tile,
                                           Matrix<C>& numbers) {
  for (int64_t j = 0; j < tile.count; ++j) {
    const C* const from = factors[j];
    C* const to = numbers[j];
    for (int64_t c = 0; c < tile.width; c += uo::kLanes<C>) {
      uo::store(to + c, uo::load(to + c) * uo::load(from + c));
    }
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_MASKING_H_
