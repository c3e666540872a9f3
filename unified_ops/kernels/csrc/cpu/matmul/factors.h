// The tensors of the products, as matrices.
#ifndef UNIFIED_OPS_CPU_MATMUL_FACTORS_H_
#define UNIFIED_OPS_CPU_MATMUL_FACTORS_H_

#include <unified_ops/kernel.h>
#include <unified_ops/product.h>

#include <cstring>
#include <vector>

#include "../common/indices.h"

namespace {

using uo::Matrix;
using uo::Tensor;
using MaybeTensor = std::optional<Tensor>;

// A tensor as a matrix whose rows are indexed by its first `leading` dimensions. At most one
// dimension may follow those; with none, the matrix has one column. If the leading dimensions
// cannot be merged into one stride, the rows are copied.
inline Matrix rows_of(const uo::Context& context, const Tensor& x, int64_t leading) {
  Matrix rows(x);
  rows.rows = 1;
  if (leading == x.ndim()) rows.columns = rows.column_step = 1;
  bool is_even = true;
  for (int64_t d = leading - 1; d >= 0; rows.rows *= x.size(d--)) {
    if (rows.rows == 1) rows.row_step = x.stride(d);
    is_even &= x.size(d) == 1 || x.stride(d) == rows.rows * rows.row_step;
  }
  if (is_even || x.numel() == 0) return rows;
  const int64_t size = x.element_size();
  char* const copy = static_cast<char*>(context.workspace(x.numel() * size));
  for (int64_t row = 0; row < rows.rows; ++row) {
    const char* from = static_cast<const char*>(x.raw_data());
    for (int64_t d = leading - 1, rest = row; d >= 0; rest /= x.size(d--)) {
      from += rest % x.size(d) * x.stride(d) * size;
    }
    uo::detail::copy_strided(copy + row * rows.columns * size, size, from, rows.column_step * size,
                             rows.columns, size);
  }
  rows.data = copy;
  rows.row_step = rows.columns;
  rows.column_step = 1;
  return rows;
}

inline Matrix rows_of(const uo::Context& context, const Tensor& x) {
  return rows_of(context, x, x.ndim() - 1);
}

// A weight as [K, N]. An int32 weight holds packed int4 values.
inline Matrix weight_of(const Tensor& weight, bool transpose, int64_t expert = 0) {
  const Matrix stored(weight, expert);
  const Matrix values = weight.dtype() == UO_INT32 ? stored.as_int4() : stored;
  return transpose ? values.transposed() : values;
}

// A vector as one row, or a matrix as [groups, N]. The matrix is transposed if its weight is.
inline Matrix row_or_groups(const MaybeTensor& tensor, bool transpose = false) {
  if (!tensor) return {};
  return transpose && tensor->ndim() == 2 ? Matrix(*tensor).transposed() : Matrix(*tensor);
}

// Where each group of `rows` rows begins, and where the last one ends.
inline std::vector<int64_t> edges_of(const Tensor& offsets, int64_t rows) {
  const Indices ends = Indices("offsets", offsets).within(0, rows + 1);
  std::vector<int64_t> edges{0};
  for (int64_t i = 0; i < ends.size(); ++i) {
    if (ends[i] < edges.back()) {
      uo::fail(UO_VALUE_ERROR,
               "'offsets' falls from %" PRId64 " to %" PRId64 " at position %" PRId64
               ", but must hold the end of each group",
               edges.back(), ends[i], i);
    }
    edges.push_back(ends[i]);
  }
  return edges;
}

// Multiplies each group of rows of `x` by its own weight. `complete(product, group, begin, end)`
// may set further fields of each product. Rows of `out` that are in no group are set to zero.
template <class Complete>
void multiply_groups(const uo::Context& context, const Tensor& x, const Tensor& weight,
                     const Tensor& offsets, bool transpose, const Tensor& out, Complete complete) {
  const std::vector<int64_t> edges = edges_of(offsets, x.size(0));
  std::vector<uo::Product> products;
  for (size_t group = 0; group + 1 < edges.size(); ++group) {
    const int64_t begin = edges[group], end = edges[group + 1];
    if (begin == end) continue;
    products.push_back({Matrix(x).rows_between(begin, end), weight_of(weight, transpose, group),
                        Matrix(out).rows_between(begin, end)});
    complete(products.back(), group, begin, end);
  }
  uo::multiply(context, products.data(), products.size());
  if (const int64_t rest = out.numel() - edges.back() * out.size(1)) {
    std::memset(Matrix(out).address(edges.back(), 0), 0, rest * out.element_size());
  }
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_MATMUL_FACTORS_H_
