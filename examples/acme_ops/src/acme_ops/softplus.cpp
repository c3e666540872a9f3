#include <unified_ops/kernel.h>

// `for_each_element` handles dtypes, strides, threads and the partial vector at the end. The lambda
// sees one vector at a time. This file is compiled for both the CPU and CUDA. On CUDA, a vector has
// one element.
void softplus(uo::Context& context, uo::Tensor x, double beta, uo::Tensor out) {
  const auto element = [beta] UO_ELEMENT(auto x) {
    const auto small = uo::exp(uo::abs(x) * uo::like(x, -beta));
    return uo::max(uo::like(x, 0), x) + uo::log1p(small) / uo::like(x, beta);
  };
  uo::for_each_element(context, uo::kFloats, element, x, out);
}
UO_KERNEL(softplus, uo::kFloats, uo::kStrided);

void softplus_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor x, double beta,
                       uo::Tensor grad_x) {
  const auto element = [beta] UO_ELEMENT(auto grad, auto x) {
    return grad * uo::sigmoid(x * uo::like(x, beta));
  };
  uo::for_each_element(context, uo::kFloats, element, grad_out, x, grad_x);
}
UO_KERNEL(softplus_backward, uo::kFloats, uo::kStrided);
