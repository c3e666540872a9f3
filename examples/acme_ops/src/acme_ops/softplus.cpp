#include <unified_ops/kernel.h>

// The driver owns the dtypes, tails, strides and threads. Each function sees one vector at a time.
// This one source is compiled for the CPU and for CUDA, where a vector has one lane.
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
