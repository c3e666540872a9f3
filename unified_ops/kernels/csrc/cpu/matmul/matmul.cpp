// matmul.
#include "factors.h"

namespace {

void matmul(uo::Context& context, Tensor x, Tensor weight, MaybeTensor bias, bool transpose,
            Tensor out) {
  uo::multiply(context, {rows_of(context, x), weight_of(weight, transpose), rows_of(context, out),
                         row_or_groups(bias)});
}
UO_KERNEL(matmul, uo::kFloats, uo::kStrided);

}  // namespace
