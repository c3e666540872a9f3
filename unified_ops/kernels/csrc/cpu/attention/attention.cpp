// attention and its gradient. Memory is linear in the sequence length.
#include "attention/backward.h"
#include "attention/forward.h"

namespace {

using uo::Tensor;

// `lse` has the dtype that the work is done in.
constexpr uo::Types<float, double> kWorkingTypes;

void attention(uo::Context& context, Tensor q, Tensor k, Tensor v, std::optional<Tensor> mask,
               bool causal, std::optional<double> scale, Tensor out, Tensor lse) {
  uo::attending::forward(context, {q, k, v, mask, causal, scale}, out, lse);
}
UO_KERNEL(attention, uo::kFloats, uo::kStrided);

void attention_backward(uo::Context& context, Tensor grad_out, Tensor q, Tensor k, Tensor v,
                        Tensor out, Tensor lse, std::optional<Tensor> mask, bool causal,
                        std::optional<double> scale, Tensor grad_q, Tensor grad_k, Tensor grad_v) {
  uo::dispatch(kWorkingTypes, lse.dtype(), [&](auto zero) {
    using C = decltype(zero);
    const Problem<C> problem({q, k, v, mask, causal, scale});
    const Gradients<C> tensors{Rows<C>(grad_out), Rows<C>(out),    Rows<C>(lse),
                               Rows<C>(grad_q),   Rows<C>(grad_k), Rows<C>(grad_v)};
    problem.template share<Backward<C>>(context, k.size(0) * k.size(1), problem, tensors);
  });
}
UO_KERNEL(attention_backward, uo::kFloats, uo::kStrided);

}  // namespace

void uo::attending::forward(const Context& context, const Operands& operands, const Tensor& out,
                            const Tensor& lse) {
  if (lse.numel() == 0) return;
  dispatch(kWorkingTypes, lse.dtype(), [&](auto zero) {
    using C = decltype(zero);
    const Problem<C> problem(operands);
    const Results<C> results{Rows<C>(out, problem.query_axes()),
                             Rows<C>(lse, problem.query_axes())};
    Forward<C>(context, problem, results).run();
  });
}
