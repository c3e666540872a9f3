// Products with a few rows, as in decoding. They are limited by memory bandwidth, so the right
// factor is read once, in long runs, straight into registers.
#ifndef UNIFIED_OPS_PRODUCT_FEW_ROWS_H_
#define UNIFIED_OPS_PRODUCT_FEW_ROWS_H_

#include <unified_ops/product/lines.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int64_t kFewRows = 8;
constexpr int64_t kStreamAheadBytes = 512;

// Splits `rows` rows into groups, and calls `body(count, first)` for each. `count` is a
// compile-time constant: kMost, 2 or 1.
template <int kMost, class Body>
UO_INLINE void in_row_groups(int64_t rows, Body body) {
  int64_t row = 0;
  if constexpr (kMost > 2) {
    for (; row + kMost <= rows; row += kMost) body(std::integral_constant<int, kMost>{}, row);
  }
  for (; row + 2 <= rows; row += 2) body(std::integral_constant<int, 2>{}, row);
  if (row < rows) body(std::integral_constant<int, 1>{}, row);
}

// All of the left factor's rows, `stride` elements apart, with zeros after each.
template <class Unit>
typename Unit::Element* read_left(const Matrix& left, int64_t stride, Scratch& scratch) {
  auto* const rows = scratch.take<typename Unit::Element>(left.rows * stride);
  for (int64_t row = 0; row < left.rows; ++row) {
    std::fill(rows + row * stride + left.columns, rows + (row + 1) * stride, 0);
    read_line<Unit>(left, row, 0, left.columns, rows + row * stride);
  }
  return rows;
}

// Reads the scales of a block's columns. Each column's `scale.rows` scales are consecutive.
inline float* read_group_scales(const Matrix& scale, Block block, Scratch& scratch) {
  const Matrix rows = scale.transposed().rows_between(block.first_column, block.end_column);
  float* const values = scratch.take<float>(rows.rows * rows.columns + kFloatLanes);
  Matrix flat = rows;
  if (rows.has_dense_rows() && rows.row_step == rows.columns) {
    flat.columns *= std::exchange(flat.rows, 1);
    flat.column_step = 1;
  }
  for (int64_t i = 0; i < flat.rows; ++i) {
    read_line<FloatUnit<float>>(flat, i, 0, flat.columns, values + i * flat.columns);
  }
  return values;
}

// Reads several columns at once from a right factor that is contiguous along the inner dimension.
// The block's columns are split into kStreams ranges, so each stream reads memory sequentially.
template <int kStreams>
class Streams {
 public:
  Streams(const Matrix& right, Block block) : right_(right), block_(block) {}

  int64_t length() const { return ceil_div(block_.columns(), kStreams); }
  // The column's index in the block. Streams that run past the end repeat the last column.
  int64_t column(int stream, int64_t index) const {
    return std::min(stream * length() + index, block_.columns() - 1);
  }
  std::array<const char*, kStreams> starts(int64_t index) const {
    std::array<const char*, kStreams> found;
    for (int s = 0; s < kStreams; ++s)
      found[s] = right_.address(0, block_.first_column + column(s, index));
    return found;
  }

 private:
  const Matrix& right_;
  const Block block_;
};

// Calls `add(starts)` for each whole step of kBytes from `begin` to `end` of the streams, and then
// for a copy of what is left, with zeros after it.
template <int64_t kBytes, size_t kStreams, class Add>
UO_INLINE void in_steps(std::array<const char*, kStreams> starts, int64_t begin, int64_t end,
                        Add add) {
  for (; begin + kBytes <= end; begin += kBytes) {
#pragma GCC unroll 4
    for (const char* start : starts) __builtin_prefetch(start + begin + kStreamAheadBytes);
    add(starts, begin);
  }
  if (begin == end) return;
  Tail<char, kBytes> tails[kStreams];
  for (size_t s = 0; s < kStreams; ++s) {
    tails[s].read_from(starts[s] + begin, end - begin);
    starts[s] = tails[s].items;
  }
  add(starts, 0);
}

// For a right factor of T that is contiguous along the inner dimension. Each element of the result
// is a dot product, vectorised along that dimension.
template <class Unit, class T>
class Dots {
  using Element = typename Unit::Element;
  using Sum = typename Unit::Sum;
  static constexpr int kStreams = 4;
  static constexpr int64_t kStep = kLanes<Element>, kPerLine = kLineBytes / sizeof(T);
  // Longer sums are taken in parts, since the rounding error grows with the length.
  static constexpr int64_t kSegment = 4096;

 public:
  static bool takes(const Product& product) {
    return scales_last(product) || (!product.offset && product.group_size % kPerLine == 0);
  }

  static void run(const Product& product, Block block, Scratch& scratch) {
    const Dots work(product, block, scratch);
    for (int64_t index = 0; index < work.streams_.length(); ++index) {
      in_row_groups<kHas32Registers ? 4 : 2>(
          block.rows(), [&](auto rows, int64_t row) { work.template sum<rows()>(row, index); });
    }
    const Finisher<float> finisher(product, block.first_column, block.end_column, !work.scales_,
                                   scratch);
    for (int64_t row = 0; row < block.rows(); ++row) {
      finisher.write_row(row, work.sums_ + row * block.columns());
    }
  }

 private:
  Dots(const Product& product, Block block, Scratch& scratch)
      : streams_(product.right, block),
        inner_(product.left.columns),
        stride_(round_up(inner_, kPerLine) + kStep),
        columns_(block.columns()),
        segment_(scales_last(product) ? kSegment : product.group_size),
        left_(read_left<Unit>(product.left, stride_, scratch)),
        scales_(scales_last(product) ? nullptr : read_group_scales(product.scale, block, scratch)),
        sums_(scratch.take<Sum>(block.rows() * columns_)) {}

  template <int kRows>
  __attribute__((noinline)) void sum(int64_t row, int64_t index) const {
    const auto starts = streams_.starts(index);
    const Element* left = left_ + row * stride_;
    const int64_t stride = stride_, groups = scales_ ? ceil_div(inner_, segment_) : 0;
    Vec<Sum> totals[kRows][kStreams] = {};
    for (int64_t begin = 0, group = 0; begin < inner_; begin += segment_, ++group) {
      Tile<Unit, kRows, kStreams> tile;
      const int64_t end = std::min(inner_, begin + segment_);
      in_steps<kLineBytes>(starts, begin * sizeof(T), end * sizeof(T),
                           [&](auto& lines, int64_t at) UO_INLINE_LAMBDA {
#pragma GCC unroll 8
                             for (int64_t i = 0; i < kPerLine; i += kStep, left += kStep) {
                               tile.add(
                                   [&](int r) UO_INLINE_LAMBDA {
                                     return read<Vec<typename Unit::Lane>>(left + r * stride);
                                   },
                                   [&](int s) UO_INLINE_LAMBDA {
                                     return load_operands<Unit, T>(lines[s] + at + i * sizeof(T));
                                   });
                             }
                           });
      tile.each([&](int r, int s, Vec<Sum> part) UO_INLINE_LAMBDA {
        if constexpr (std::is_same_v<Sum, float>) {
          if (groups) part *= scales_[streams_.column(s, index) * groups + group];
        }
        totals[r][s] += part;
      });
    }
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int s = 0; s < kStreams; ++s) {
        sums_[(row + r) * columns_ + streams_.column(s, index)] = reduce_sum(totals[r][s]);
      }
    }
  }

  const Streams<kStreams> streams_;
  const int64_t inner_, stride_, columns_, segment_;
  const Element* const left_;
  const float* const scales_;
  Sum* const sums_;
};

// For a right factor of T with dense rows. A few of its rows at a time are multiplied by elements
// of the left factor, and added to the sums. An int8 left factor is also computed in float32, which
// is exact for so few terms.
template <class T, class Sum>
class Weighted {
  using Unit = FloatUnit<float>;
  static constexpr int64_t kTerms = 8;
  static constexpr int kVectors = 4;

 public:
  // A block's width must be a multiple of this.
  static constexpr int64_t kWidth = kVectors * kFloatLanes;

  static bool takes(const Product& product) {
    return scales_last(product) || (!product.offset && product.group_size % kTerms == 0);
  }

  static void run(const Product& product, Block block, Scratch& scratch) {
    const int64_t inner = product.left.columns, columns = block.columns();
    const bool has_groups = !scales_last(product);
    const int64_t stride = round_up(inner, kFloatLanes), sums_stride = columns + kFloatLanes;
    const float* const left = read_left<Unit>(product.left, stride, scratch);
    float* const scales = has_groups ? scratch.take<float>(columns) : nullptr;
    Sum* const sums = scratch.take<Sum>(block.rows() * sums_stride);
    std::fill_n(sums, block.rows() * sums_stride, Sum{});
    for (int64_t first = 0; first < inner; first += kTerms) {
      if (has_groups && first % product.group_size == 0) {
        read_line<Unit>(product.scale, first / product.group_size, block.first_column, columns,
                        scales);
      }
      const Terms terms{product.right.address(first, block.first_column),
                        product.right.row_step * product.right.item_size(),
                        std::min(kTerms, inner - first), columns, scales};
      in_row_groups<kHas32Registers ? 4 : 2>(block.rows(), [&](auto rows, int64_t row) {
        add<rows()>(terms, left + row * stride + first, stride, sums + row * sums_stride,
                    sums_stride);
      });
    }
    const Finisher<float> finisher(product, block.first_column, block.end_column, !has_groups,
                                   scratch);
    for (int64_t row = 0; row < block.rows(); ++row)
      finisher.write_row(row, sums + row * sums_stride);
  }

 private:
  struct Terms {
    const char* first;
    int64_t row_bytes, count, columns;
    const float* scales;
  };

  template <int kRows>
  __attribute__((noinline)) static void add(Terms terms, const float* left, int64_t stride,
                                            Sum* sums, int64_t sums_stride) {
    constexpr int64_t kVectorStep = kFloatLanes * kBitsOf<T> / 8;
    for (int64_t column = 0; column < terms.columns; column += kWidth) {
      Tile<Unit, kRows, kVectors> tile;
      const char* right = terms.first + column * kBitsOf<T> / 8;
#pragma GCC unroll 2
      for (int64_t i = 0; i < terms.count; ++i, right += terms.row_bytes) {
#pragma GCC unroll 4
        for (int64_t at = 0; at < kVectors * kVectorStep; at += kLineBytes) {
          __builtin_prefetch(right + kTerms * terms.row_bytes + at);
        }
        tile.add([&](int r) UO_INLINE_LAMBDA { return splat<Vec<float>>(left[r * stride + i]); },
                 [&](int v)
                     UO_INLINE_LAMBDA { return load_operands<Unit, T>(right + v * kVectorStep); });
      }
      tile.each([&](int r, int v, Vec<float> part) UO_INLINE_LAMBDA {
        const int64_t at = column + v * kFloatLanes;
        if (terms.scales) part *= load(terms.scales + at);
        Sum* place = sums + r * sums_stride + at;
        write(place, read<Vec<Sum>>(place) + __builtin_convertvector(part, Vec<Sum>));
      });
    }
  }
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_FEW_ROWS_H_
