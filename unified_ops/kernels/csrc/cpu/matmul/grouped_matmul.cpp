// grouped_matmul, and grouped_outer, which is the gradient of its weight.
#include "factors.h"

namespace {

void grouped_matmul(uo::Context& context, Tensor x, Tensor weight, Tensor offsets, bool transpose,
                    Tensor out) {
  multiply_groups(context, x, weight, offsets, transpose, out, [](auto&&...) {});
}
UO_KERNEL(grouped_matmul, uo::kFloats, uo::kStrided);

void grouped_outer(uo::Context& context, Tensor a, Tensor b, Tensor offsets, Tensor out) {
  const std::vector<int64_t> edges = edges_of(offsets, a.size(0));
  std::vector<uo::Product> products;
  for (int64_t group = 0; group < out.size(0); ++group) {
    const int64_t begin = edges[group], end = edges[group + 1];
    products.push_back({Matrix(a).rows_between(begin, end).transposed(),
                        Matrix(b).rows_between(begin, end), Matrix(out, group)});
  }
  uo::multiply(context, products.data(), products.size());
}
UO_KERNEL(grouped_outer, uo::kFloats, uo::kStrided);

}  // namespace
