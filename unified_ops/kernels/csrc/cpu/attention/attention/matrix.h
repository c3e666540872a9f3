// Small matrices that stay in the cache, and their products.
#ifndef UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_
#define UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_

#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

// One step of a product keeps this many rows and vectors of its result in registers.
constexpr int kStepRows = 4;
#if UO_ISA == 2 || defined(__aarch64__)
constexpr int kStepVectors = 4;
#else
constexpr int kStepVectors = 3;
#endif

constexpr int64_t round_up(int64_t count, int64_t unit) { return uo::ceil_div(count, unit) * unit; }

// It starts as zeros, and is padded to whole steps and whole vectors.
template <class C>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns)
      : rows_(round_up(rows, kStepRows)), stride_(stride_for(columns)), memory_(rows_ * stride_) {
    clear();
  }

  C* operator[](int64_t row) const { return memory_.data() + row * stride_; }
  int64_t stride() const { return stride_; }
  void clear() { std::fill_n(memory_.data(), rows_ * stride_, C{}); }

  // Adds its first `count` rows to those of an equally wide matrix from `row` on, and clears them.
  // It takes whole steps, as a product does, so `row` must begin one.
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

template <class C>
Factor<C> as_is(const Matrix<C>& matrix) {
  return {matrix[0], matrix.stride(), 1};
}

template <class C>
Factor<C> transposed(const Matrix<C>& matrix) {
  return {matrix[0], 1, matrix.stride()};
}

template <class V>
UO_INLINE V multiply_add(V a, V b, V sum) {
  return uo::fma(a, b, sum);
}

// `gain` times the product. `kStep` multiplies two vectors of operands, and adds that to sums of C.
template <class C, class Operand = C, auto kStep = multiply_add<uo::Vec<C>>>
class Product {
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

  void write_to(Matrix<C>& result) const { run<false>(result[0], result.stride()); }
  void add_to(Matrix<C>& result) const { run<true>(result[0], result.stride()); }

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
      V sums[kStepRows][kVectors] = {};
      const Operand* left = left_.data + row * row_step;
      const Operand* right = right_ + column;
#pragma GCC unroll 2
      for (int64_t i = inner_; i > 0; --i, left += inner_step, right += down) {
#pragma GCC unroll 4
        for (int r = 0; r < kStepRows; ++r) {
          const auto factor = uo::splat<uo::Vec<Operand>>(left[r * row_step]);
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = kStep(factor, uo::load<Operand>(right + v * kLanes), sums[r][v]);
          }
        }
      }
#pragma GCC unroll 4
      for (int r = 0; r < kStepRows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          C* place = result + (row + r) * stride + column + v * kLanes;
          const V sum = sums[r][v], gain = uo::splat<V>(gain_);
          uo::store(place, kAdd ? uo::fma(sum, gain, uo::load(place)) : sum * gain);
        }
      }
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

// Calls `write(i, j, dot product of left[i] and right[j])`, for whole steps of rows of `left`. The
// inner dimension lies along the lanes, which suits a product with few rows.
template <class C, class Write>
void dot_rows(const Matrix<C>& left, const Matrix<C>& right, Extents size, Write write) {
  const int64_t step = left.stride();
  for (int64_t i = 0; i < size.rows; i += kStepRows) {
    const C* rows = left[i];
    for (int64_t j = 0; j < size.columns; ++j) {
      uo::Vec<C> sums[kStepRows] = {};
      const C* other = right[j];
      for (int64_t d = 0; d < size.inner; d += uo::kLanes<C>) {
#pragma GCC unroll 4
        for (int r = 0; r < kStepRows; ++r) {
          sums[r] = uo::fma(uo::load(other + d), uo::load(rows + r * step + d), sums[r]);
        }
      }
#pragma GCC unroll 4
      for (int r = 0; r < kStepRows; ++r) write(i + r, j, uo::reduce_sum(sums[r]));
    }
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_MATRIX_H_
