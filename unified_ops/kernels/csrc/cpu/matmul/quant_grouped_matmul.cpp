// quant_grouped_matmul.
#include "factors.h"

namespace {

void quant_grouped_matmul(uo::Context& context, Tensor x, Tensor weight, Tensor offsets,
                          Tensor x_scale, Tensor weight_scale, UoDType, bool transpose,
                          Tensor out) {
  multiply_groups(context, x, weight, offsets, transpose, out,
                  [&](uo::Product& product, int64_t group, int64_t begin, int64_t end) {
                    product.row_scale = Matrix(x_scale).transposed().rows_between(begin, end);
                    product.scale = Matrix(weight_scale).rows_between(group, group + 1);
                  });
}
UO_KERNEL(quant_grouped_matmul, UO_INT8, uo::kStrided);

}  // namespace
