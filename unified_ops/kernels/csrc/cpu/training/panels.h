// Matrices that are packed once and then multiplied many times, a block at a time.
//
// uo::multiply packs both factors on every call, and cannot add to a result. The fused loss uses
// each factor hundreds of times, so it keeps factors and results in one packed layout. The tile of
// registers is the same as in uo::multiply.
#ifndef UNIFIED_OPS_CPU_TRAINING_PANELS_H_
#define UNIFIED_OPS_CPU_TRAINING_PANELS_H_

#include <unified_ops/kernel.h>
#include <unified_ops/product/lines.h>

namespace {

// The side of a block. One block of float32 takes 144 KiB, and so stays in the second cache.
constexpr int64_t kBlock = 192;
constexpr int kTileRows = 6, kTileVectors = uo::detail::kHas32Registers ? 4 : 2;

// A view of a matrix of float or double. Its columns are cut into panels as wide as a tile, and
// each panel holds its rows one after another. There is room to round both sizes up to whole tiles.
template <class C>
struct Panels {
  static constexpr int64_t kWidth = kTileVectors * uo::kLanes<C>;

  // The padding keeps one row of neighbouring panels out of the same sets of the cache.
  static int64_t step_for(int64_t rows) {
    return (uo::detail::round_up(rows, kBlock / 2) + kTileRows) * kWidth;
  }
  static int64_t size_for(int64_t rows, int64_t columns) {
    return step_for(rows) * uo::ceil_div(columns, kWidth);
  }

  Panels() = default;
  // `memory` holds size_for(rows, columns) values.
  Panels(C* memory, int64_t rows, int64_t columns)
      : data(memory), rows(rows), columns(columns), step(step_for(rows)) {}

  UO_INLINE C* at(int64_t row, int64_t column) const {
    const uint64_t place = column;
    return data + place / kWidth * step + row * kWidth + place % kWidth;
  }

  // At most `height` rows and `width` columns. `column` is a multiple of kWidth.
  Panels part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    Panels part = *this;
    part.data = at(row, column);
    part.rows = std::min(height, rows - row);
    part.columns = std::min(width, columns - column);
    return part;
  }
  Panels block(int64_t row, int64_t column) const { return part(row, column, kBlock, kBlock); }

  C* data = nullptr;
  int64_t rows = 0, columns = 0, step = 0;
};

// Fills the block `to`. Its row i comes from row `source(i)` of `from`, from `column` on.
template <class C, class Source>
void pack(const uo::Matrix& from, Source source, int64_t column, Panels<C> to) {
  constexpr int64_t kWidth = Panels<C>::kWidth, kAhead = 4;
  C line[kBlock + uo::kLanes<C>] = {};
  for (int64_t row = 0; row < uo::detail::round_up(to.rows, kTileRows); ++row) {
    if (row + kAhead < to.rows && from.has_dense_rows()) {
      const char* next = from.address(source(row + kAhead), column);
      for (int64_t at = 0; at < to.columns * from.item_size(); at += 64)
        __builtin_prefetch(next + at);
    }
    // The rows that only fill the last tile repeat the last real one.
    if (row < to.rows) {
      uo::detail::read_line<uo::detail::FloatUnit<C>>(from, source(row), column, to.columns, line);
    }
    for (int64_t at = 0; at < to.columns; at += kWidth) {
      std::memcpy(to.at(row, at), line + at, kWidth * sizeof(C));
    }
  }
}

// Fills the block `to` with the transpose of the block `from`.
template <class C>
void transpose(Panels<C> from, Panels<C> to) {
  constexpr int kSide = uo::kLanes<C>;
  for (int64_t row = 0; row < uo::detail::round_up(from.rows, Panels<C>::kWidth); row += kSide) {
    // `to` has room for these rows, and the last tile of a product reads them.
    const int64_t columns = uo::detail::round_up(from.columns, kTileRows);
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t count = column < from.columns ? from.rows - row : 0;
      uo::Vec<C> square[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        square[i] = i < count ? uo::load(from.at(row + i, column)) : uo::Vec<C>{};
      }
      uo::detail::transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) uo::store(to.at(column + i, row), square[i]);
    }
  }
}

// Writes the block `from` to the dense rows of `to`. Row i goes to row
// `place(i)`, from `column` on.
template <class C, class Place>
void unpack(Panels<C> from, const uo::Matrix& to, Place place, int64_t column) {
  constexpr int64_t kSide = uo::kLanes<C>, kAhead = 4;
  using Stored = std::conditional_t<std::is_same_v<C, double>, uo::Types<double>,
                                    uo::Types<float, uo::BFloat16, uo::Float16>>;
  uo::dispatch(Stored{}, to.dtype, [&](auto zero) {
    using T = decltype(zero);
    for (int64_t row = 0; row < from.rows; ++row) {
      T* const line = reinterpret_cast<T*>(to.address(place(row), column));
      const T* const next =
          reinterpret_cast<T*>(to.address(place(std::min(row + kAhead, from.rows - 1)), column));
      int64_t at = 0;
      for (; at + kSide <= from.columns; at += kSide) {
        __builtin_prefetch(next + at);
        uo::store(line + at, uo::load(from.at(row, at)));
      }
      if (const int64_t rest = from.columns - at) {
        uo::store(line + at, uo::load(from.at(row, at)), rest);
      }
    }
  });
}

// One tile of `multiply`. `ahead` are two tiles of the factors that will be needed soon.
template <class C>
UO_INLINE void multiply_tile(const C* left, int64_t left_step, const C* right, int64_t depth,
                             C* sums, bool adds, const std::array<const C*, 2>& ahead) {
  constexpr int64_t kWidth = Panels<C>::kWidth, kSide = uo::kLanes<C>;
  uo::detail::Tile<uo::detail::FloatUnit<C>, kTileRows, kTileVectors> tile;
#pragma GCC unroll 32
  for (size_t at = 0; at < kTileRows * kWidth; at += 64 / sizeof(C)) {
    __builtin_prefetch(sums + at);
    __builtin_prefetch(ahead[0] + at, 0, 2);
    __builtin_prefetch(ahead[1] + at, 0, 2);
  }
  const auto add = [&](int64_t i) UO_INLINE_LAMBDA {
    tile.add([&](int r) UO_INLINE_LAMBDA { return uo::splat<uo::Vec<C>>(left[r * kWidth + i]); },
             [&](int v) UO_INLINE_LAMBDA { return uo::load(right + v * kSide); });
    right += kWidth;
  };
  for (; depth >= kWidth; depth -= kWidth, left += left_step) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kWidth; ++i) add(i);
  }
  for (int64_t i = 0; i < depth; ++i) add(i);
  tile.each([&](int r, int v, uo::Vec<C> part) UO_INLINE_LAMBDA {
    C* const place = sums + r * kWidth + v * kSide;
    uo::store(place, adds ? part + uo::load(place) : part);
  });
}

// result = left @ right, or result += left @ right. `result` is one block. The inner dimension may
// have any length, and is summed a block at a time.
template <class C>
__attribute__((noinline)) void multiply(Panels<C> left, Panels<C> right, Panels<C> result,
                                        bool adds) {
  int64_t inner = 0;
  do {
    const int64_t depth = std::min(kBlock, left.columns - inner), next = inner + kBlock;
    for (int64_t row = 0; row < result.rows; row += kTileRows) {
      const bool is_last = row + kTileRows >= result.rows;
      for (int64_t column = 0; column < result.columns; column += Panels<C>::kWidth) {
        const C* next_left =
            is_last ? left.at(0, next + column) : left.at(row + kTileRows, inner + column);
        multiply_tile(left.at(row, inner), left.step, right.at(inner, column), depth,
                      result.at(row, column), adds, {next_left, right.at(next + row, column)});
      }
    }
    adds = true;
    inner = next;
  } while (inner < left.columns);
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_TRAINING_PANELS_H_
