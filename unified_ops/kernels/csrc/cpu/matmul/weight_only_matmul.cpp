// weight_only_matmul and its gradient.
#include "factors.h"

namespace {

void weight_only_matmul(uo::Context& context, Tensor x, Tensor weight, Tensor scale,
                        MaybeTensor offset, MaybeTensor bias, int64_t group_size, bool transpose,
                        Tensor out) {
  uo::Product product{rows_of(context, x), weight_of(weight, transpose), rows_of(context, out),
                      row_or_groups(bias)};
  product.scale = row_or_groups(scale, transpose);
  product.offset = row_or_groups(offset, transpose);
  product.group_size = group_size;
  uo::multiply(context, product);
}
UO_KERNEL(weight_only_matmul, uo::kFloats, uo::kStrided);

// Here the groups run along the result's columns. So each group is a separate product, in which
// every row of the transposed weight has one scale.
void weight_only_matmul_backward(uo::Context& context, Tensor grad_out, Tensor weight, Tensor scale,
                                 MaybeTensor offset, int64_t group_size, bool transpose,
                                 Tensor grad_x) {
  const Matrix left = rows_of(context, grad_out), result = rows_of(context, grad_x);
  const int64_t size = group_size ? group_size : result.columns;
  std::vector<uo::Product> products;
  for (int64_t begin = 0; begin < result.columns; begin += size) {
    const int64_t end = std::min(begin + size, result.columns);
    const auto spread = [&](const MaybeTensor& tensor) {
      if (!tensor) return Matrix();
      Matrix column = row_or_groups(tensor, transpose).rows_between(begin / size, begin / size + 1);
      column.rows = end - begin;
      column.row_step = 0;
      return column.transposed();
    };
    uo::Product& product = products.emplace_back();
    product.left = left;
    product.right = weight_of(weight, transpose).rows_between(begin, end).transposed();
    product.result = result.columns_between(begin, end);
    product.scale = spread(scale);
    product.offset = spread(offset);
    product.group_size = 1;
  }
  uo::multiply(context, products.data(), products.size());
}
UO_KERNEL(weight_only_matmul_backward, uo::kFloats, uo::kStrided);

}  // namespace
