// Small matrices that stay in the cache, and their products.
#ifndef UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_
#define UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_

#include <unified_ops/kernel.h>
#include <unified_ops/product/units.h>

#include <algorithm>

namespace {

// One step of a product keeps this many rows and vectors of its result in registers.
constexpr int kStepRows = 4;
constexpr int kStepVectors = uo::detail::kHas32Registers ? 4 : 3;

constexpr int64_t round_up(int64_t count, int64_t unit) { return uo::ceil_div(count, unit) * unit; }

// A matrix that starts as zeros. It is padded to whole steps of rows, and to whole vectors.
template <class C>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns)
      : rows_(round_up(rows, kStepRows)), stride_(stride_for(columns)), memory_(rows_ * stride_) {
    clear();
  }

  C* operator[](int64_t row) const { return memory_.data() + row * stride_; }
  int64_t stride() const { return stride_; }
  void clear() { clear(rows_); }
  void clear(int64_t rows) {
    std::fill_n(memory_.data(), round_up(rows, kStepRows) * stride_, C{});
  }

  // Adds its first `count` rows to those of an equally wide matrix from `row` on, and clears them.
  // Like a product it takes whole steps of rows, so `row` must be a multiple of kStepRows.
  void move_into(Matrix& sums, int64_t row, int64_t count) {
    C *const from = memory_.data(), *const to = sums[row];
    for (int64_t i = 0, end = round_up(count, kStepRows) * stride_; i < end; i += uo::kLanes<C>) {
      uo::store(to + i, uo::load(to + i) + uo::load(from + i));
      uo::store(from + i, uo::Vec<C>{});
    }
  }

 private:
  // Rows a power of two apart would all compete for a few sets of the cache.
  static int64_t stride_for(int64_t columns) {
    const int64_t padded = round_up(columns, std::max(uo::kLanes<C>, kStepRows));
    return padded * sizeof(C) % 256 ? padded : padded + 64 / sizeof(C);
  }

  int64_t rows_, stride_;
  uo::Buffer<C> memory_;
};

// The left factor of a product. Its elements are read one by one, so it may be transposed.
template <class C>
struct Factor {
  const C* data;
  int64_t row_step, inner_step;
};

// The matrix from the row `first` on.
template <class C>
Factor<C> as_is(const Matrix<C>& matrix, int64_t first = 0) {
  return {matrix[first], matrix.stride(), 1};
}

template <class C>
Factor<C> transposed(const Matrix<C>& matrix, int64_t first = 0) {
  return {matrix[first], 1, matrix.stride()};
}

// Where a product goes: a matrix from the row `first` on.
template <class C>
struct Target {
  Target(Matrix<C>& matrix, int64_t first = 0) : data(matrix[first]), stride(matrix.stride()) {}

  C* data;
  int64_t stride;
};

// Transposes a square whose side is one vector long.
template <class C>
void transpose_square(const C* from, int64_t from_stride, C* to, int64_t to_stride) {
  uo::Vec<C> square[uo::kLanes<C>];
#pragma GCC unroll 16
  for (int i = 0; i < uo::kLanes<C>; ++i) square[i] = uo::load(from + i * from_stride);
  uo::detail::transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < uo::kLanes<C>; ++i) uo::store(to + i * to_stride, square[i]);
}

// `gain` times the product, by one of the units of the shared core.
template <class Unit>
class Product {
  using C = typename Unit::Sum;
  using Operand = typename Unit::Lane;

 public:
  Product(Factor<Operand> left, const Matrix<Operand>& right, int64_t rows, int64_t inner,
          int64_t columns, C gain = 1)
      : left_(left),
        right_(right[0]),
        down_(right.stride()),
        rows_(rows),
        inner_(inner),
        columns_(columns),
        gain_(gain) {}

  // The terms from `begin` to `end` of each sum.
  Product part(int64_t begin, int64_t end) const {
    Product part = *this;
    part.left_.data += begin * left_.inner_step;
    part.right_ += begin * down_;
    part.inner_ = end - begin;
    return part;
  }

  void write_to(Target<C> result) const { run<false>(result.data, result.stride); }
  void add_to(Target<C> result) const { run<true>(result.data, result.stride); }

 private:
  using V = uo::Vec<C>;
  static constexpr int kLanes = uo::kLanes<C>;

  template <bool kAdd>
  void run(C* result, int64_t stride) const {
    for (int64_t at = 0, left = uo::ceil_div(columns_, kLanes); left > 0;) {
      // A lone last vector would leave most of the multipliers idle.
      const int64_t take =
          left == kStepVectors + 1 ? left / 2 : std::min<int64_t>(left, kStepVectors);
      if (take == kStepVectors) {
        strip<kAdd, kStepVectors>(at, result, stride);
      } else if (take == 3) {
        strip<kAdd, 3>(at, result, stride);
      } else {
        take == 2 ? strip<kAdd, 2>(at, result, stride) : strip<kAdd, 1>(at, result, stride);
      }
      at += take * kLanes;
      left -= take;
    }
  }

  template <bool kAdd, int kVectors>
  __attribute__((noinline)) void strip(int64_t column, C* result, int64_t stride) const {
    const int64_t row_step = left_.row_step, inner_step = left_.inner_step, down = down_;
    for (int64_t row = 0; row < rows_; row += kStepRows) {
      uo::detail::Tile<Unit, kStepRows, kVectors> tile;
      const Operand* left = left_.data + row * row_step;
      const Operand* right = right_ + column;
#pragma GCC unroll 2
      for (int64_t i = inner_; i > 0; --i, left += inner_step, right += down) {
        tile.add([=](int r)
                     UO_INLINE_LAMBDA { return uo::splat<uo::Vec<Operand>>(left[r * row_step]); },
                 [=](int v) UO_INLINE_LAMBDA { return uo::load<Operand>(right + v * kLanes); });
      }
      const V gain = uo::splat<V>(gain_);
      tile.each([=](int r, int v, V sum) UO_INLINE_LAMBDA {
        C* place = result + (row + r) * stride + column + v * kLanes;
        uo::store(place, kAdd ? uo::fma(sum, gain, uo::load(place)) : sum * gain);
      });
    }
  }

  Factor<Operand> left_;
  const Operand* right_;
  int64_t down_, rows_, inner_, columns_;
  C gain_;
};

struct Extents {
  int64_t rows, inner, columns;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_
