// quant_matmul.
#include "factors.h"

namespace {

void quant_matmul(uo::Context& context, Tensor x, Tensor weight, Tensor x_scale,
                  Tensor weight_scale, UoDType, MaybeTensor bias, bool transpose, Tensor out) {
  uo::multiply(context, {rows_of(context, x), weight_of(weight, transpose), rows_of(context, out),
                         row_or_groups(bias), rows_of(context, x_scale, x_scale.ndim()),
                         Matrix(weight_scale)});
}
UO_KERNEL(quant_matmul, UO_INT8, uo::kStrided);

}  // namespace
