// What a product is made of: views of matrices, with any strides.
#ifndef UNIFIED_OPS_PRODUCT_MATRIX_H_
#define UNIFIED_OPS_PRODUCT_MATRIX_H_

#include <unified_ops/kernel/parallel.h>
#include <unified_ops/kernel/values.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// A borrowed matrix. Its steps count elements.
//
// A UO_INT4 matrix packs eight signed values into each int32, lowest bits first. The values are
// packed along its rows, or down its columns if `packs_columns`. Its steps count int32 words.
struct Matrix {
  void* data = nullptr;
  UoDType dtype = 0;
  int64_t rows = 0, columns = 0, row_step = 0, column_step = 1;
  bool packs_columns = false;

  Matrix() = default;

  // The last two dimensions of a tensor, at `index` of the one before them. A vector is one row.
  explicit Matrix(const Tensor& tensor, int64_t index = 0)
      : data(tensor.raw_data()),
        dtype(tensor.dtype()),
        rows(tensor.ndim() > 1 ? tensor.size(-2) : 1),
        columns(tensor.ndim() ? tensor.size(-1) : 1),
        row_step(tensor.ndim() > 1 ? tensor.stride(-2) : 0),
        column_step(tensor.ndim() ? tensor.stride(-1) : 1) {
    if (index) data = static_cast<char*>(data) + index * tensor.stride(-3) * item_size();
  }

  // False for an optional matrix that was left out of a product. Such a matrix has no dtype.
  explicit operator bool() const { return dtype != 0; }
  int64_t item_size() const { return dtype == UO_INT4 ? 4 : UO_DTYPE_BITS(dtype) / 8; }

  Matrix transposed() const {
    Matrix other = *this;
    std::swap(other.rows, other.columns);
    std::swap(other.row_step, other.column_step);
    other.packs_columns = !packs_columns;
    return other;
  }

  // Reinterprets an int32 matrix as the int4 values that are packed along its rows.
  Matrix as_int4() const {
    Matrix values = *this;
    values.dtype = UO_INT4;
    values.columns *= 8;
    values.packs_columns = false;
    return values;
  }

  // Along a packed dimension, `begin` must be the first value of a word.
  Matrix rows_between(int64_t begin, int64_t end) const {
    Matrix part = *this;
    part.data = dtype ? address(begin, 0) : nullptr;
    part.rows = end - begin;
    return part;
  }
  Matrix columns_between(int64_t begin, int64_t end) const {
    return transposed().rows_between(begin, end).transposed();
  }

  // The address of an element. For int4, the address of the word that holds it.
  char* address(int64_t row, int64_t column) const {
    if (dtype == UO_INT4) (packs_columns ? row : column) >>= 3;
    return static_cast<char*>(data) + (row * row_step + column * column_step) * item_size();
  }

  bool has_dense_rows() const {
    return dtype == UO_INT4 ? column_step == 1 && !packs_columns : column_step == 1 || columns == 1;
  }
};

// result = row_scale * (left @ ((right + offset) * scale)) + bias, rounded once.
//
// If `left` is floating-point, `right` may be floating-point, int8 or int4. The sums are then in
// float32, or in float64 if `left` is float64. If both are int8, the sums are exact in int32.
struct Product {
  Matrix left, right;
  Matrix result;  // Floating-point, with dense rows.

  // The rest may be left out, and are floating-point.
  Matrix bias = {};       // One row.
  Matrix row_scale = {};  // One column.
  // One row for each `group_size` rows of `right`. If `group_size` is 0, one row applies to all.
  // With an int8 `left`, neither groups nor an offset are supported.
  Matrix scale = {}, offset = {};
  int64_t group_size = 0;
};

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_MATRIX_H_
