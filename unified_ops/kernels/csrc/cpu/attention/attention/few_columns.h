// The two products of a few columns with a block of keys or values, which are read where they lie.
// The width lies along the lanes, since the columns would fill few of them.
#ifndef UNIFIED_OPS_CPU_ATTENTION_FEW_COLUMNS_H_
#define UNIFIED_OPS_CPU_ATTENTION_FEW_COLUMNS_H_

#include "rows.h"

namespace {

// Rows of whole vectors, and the rows that will be read after them.
struct Block {
  static constexpr int64_t kMost = 32;

  template <class T>
  const T* row(int64_t j) const {
    return reinterpret_cast<const T*>(rows[j] + offset);
  }
  const char* later_row(int64_t j) const { return later_rows[j] + later_offset; }

  // Both lists go on to a multiple of four, with any rows that may be read.
  const char* const* rows;
  int64_t offset;
  const char* const* later_rows;
  int64_t later_offset, count, width;
};

// Rows of numbers in the working type, one for each column.
template <class C>
struct Columns {
  C* operator[](int64_t c) const { return data + c * stride; }

  C* data;
  int64_t stride;
};

// How many keys, or vectors of a value, a tile takes beside so many columns.
template <int kColumns>
constexpr int kSpan = kColumns < 4 || uo::detail::kHas32Registers ? 4 : 2;

// A vector in a register. The compiler would rather load it again for each column.
template <class T>
UO_INLINE auto held(const T* from) {
  auto vector = uo::load(from);
#if defined(__x86_64__)
  asm("" : "+v"(vector));
#endif
  return vector;
}

// Writes the sums of the lanes of two or four vectors. Each has the same order of additions.
template <int kCount, class C>
UO_INLINE void write_sums(const uo::Vec<C> (&vectors)[kCount], C* to) {
  if constexpr (std::is_same_v<C, float>) {
    using V = uo::Vec<float>;
    constexpr int kLanes = uo::kLanes<float>;
    const auto lane = uo::iota<uo::Mask<V>>();
    const auto even = lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2 * kLanes;
    const auto add_neighbours = [even](V a, V b) UO_INLINE_LAMBDA {
      return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
    };
    V sums = add_neighbours(add_neighbours(vectors[0], vectors[1]),
                            add_neighbours(vectors[kCount - 2], vectors[kCount - 1]));
    if constexpr (kLanes > 4) sums += __builtin_shuffle(sums, lane ^ 4);
    if constexpr (kLanes > 8) sums += __builtin_shuffle(sums, lane ^ 8);
    __builtin_memcpy(to, &sums, kCount * sizeof(float));
  } else {
    for (int i = 0; i < kCount; ++i) to[i] = uo::reduce_sum(vectors[i]);
  }
}

template <class T, int kColumns, class C>
__attribute__((noinline)) void dot_rows_of(Columns<C> queries, const Block& block,
                                           Columns<C> scores) {
  constexpr int kKeys = kSpan<kColumns>;
  const Block keys = block;
  for (int64_t j = 0; j < keys.count; j += kKeys) {
    const T* rows[kKeys];
#pragma GCC unroll 4
    for (int i = 0; i < kKeys; ++i) {
      rows[i] = keys.row<T>(j + i);
      prefetch(keys.later_row(j + i), keys.width * sizeof(T));
    }
    uo::detail::Tile<uo::detail::FloatUnit<C>, kKeys, kColumns> tile;
    for (int64_t d = 0; d < keys.width; d += uo::kLanes<C>) {
      tile.add([&](int i) UO_INLINE_LAMBDA { return held(rows[i] + d); },
               [&](int c) UO_INLINE_LAMBDA { return uo::load(queries[c] + d); });
    }
#pragma GCC unroll 4
    for (int c = 0; c < kColumns; ++c) {
      uo::Vec<C> products[kKeys];
#pragma GCC unroll 4
      for (int i = 0; i < kKeys; ++i) products[i] = tile.sums[i][c];
      write_sums(products, scores[c] + j);
    }
  }
}

template <class T, int kColumns, int kVectors, class C>
UO_INLINE void add_strip(Columns<C> weights, const Block& values, int64_t d, Columns<C> sums) {
  constexpr int kLanes = uo::kLanes<C>;
  uo::detail::Tile<uo::detail::FloatUnit<C>, kVectors, kColumns> tile;
  for (int64_t j = 0; j < values.count; ++j) {
    const T* const row = values.row<T>(j) + d;
    prefetch(values.later_row(j) + d * sizeof(T), kVectors * kLanes * sizeof(T));
    tile.add([&](int v) UO_INLINE_LAMBDA { return held(row + v * kLanes); },
             [&](int c) UO_INLINE_LAMBDA { return uo::splat<uo::Vec<C>>(weights[c][j]); });
  }
  tile.each([&](int v, int c, uo::Vec<C> sum) UO_INLINE_LAMBDA {
    C* const place = sums[c] + d + v * kLanes;
    uo::store(place, uo::load(place) + sum);
  });
}

template <class T, int kColumns, class C>
__attribute__((noinline)) void add_weighted_rows_of(Columns<C> weights, const Block& block,
                                                    Columns<C> sums) {
  constexpr int kStrip = kSpan<kColumns> * uo::kLanes<C>;
  const Block values = block;
  int64_t d = 0;
  for (; d + kStrip <= values.width; d += kStrip) {
    add_strip<T, kColumns, kSpan<kColumns>>(weights, values, d, sums);
  }
  for (; d < values.width; d += uo::kLanes<C>) add_strip<T, kColumns, 1>(weights, values, d, sums);
}

// Calls `run(a constant count, columns of `from`, columns of `to`)` for up to four at a time.
template <class C, class Run>
UO_INLINE void by_fours(int64_t columns, Columns<C> from, Columns<C> to, Run run) {
  for (; columns > 0; columns -= 4, from.data = from[4], to.data = to[4]) {
    if (columns >= 4) run(std::integral_constant<int, 4>{}, from, to);
    if (columns == 3) run(std::integral_constant<int, 3>{}, from, to);
    if (columns == 2) run(std::integral_constant<int, 2>{}, from, to);
    if (columns == 1) run(std::integral_constant<int, 1>{}, from, to);
  }
}

// scores[c][j] = the dot product of queries[c] and key j, for j up to a multiple of four.
template <class T, class C>
void dot_rows(int64_t columns, Columns<C> queries, const Block& keys, Columns<C> scores) {
  by_fours(columns, queries, scores, [&](auto count, Columns<C> from, Columns<C> to) {
    dot_rows_of<T, decltype(count)::value>(from, keys, to);
  });
}

// sums[c] += the sum of weights[c][j] times value j.
template <class T, class C>
void add_weighted_rows(int64_t columns, Columns<C> weights, const Block& values, Columns<C> sums) {
  by_fours(columns, weights, sums, [&](auto count, Columns<C> from, Columns<C> to) {
    add_weighted_rows_of<T, decltype(count)::value>(from, values, to);
  });
}

// `count` rows of a matrix from `first` on, as a block. `rows` is room for their addresses.
template <class C>
Block block_of(const Matrix<C>& matrix, int64_t first, int64_t count, int64_t width,
               const char* (&rows)[Block::kMost]) {
  for (int64_t j = 0; j < round_up(count, kStepRows); ++j) {
    rows[j] = reinterpret_cast<const char*>(matrix[first + j]);
  }
  return {rows, 0, rows, 0, count, round_up(width, uo::kLanes<C>)};
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_FEW_COLUMNS_H_
