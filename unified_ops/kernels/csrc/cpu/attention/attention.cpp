// attention and its gradients, and the one compiled copy of the core that all forms of it share.
#include "attention/backward.h"
#include "attention/forward.h"

namespace {

using uo::Tensor;
using uo::attending::window_of;
using Maybe = std::optional<Tensor>;
using Pair = uo::List<int64_t>;

// `lse` has the dtype that the work is done in.
constexpr uo::Types<float, double> kWorkingTypes;

void attention_with_dropout(uo::Context& context, Tensor q, Tensor k, Tensor v, Maybe mask,
                            bool causal, std::optional<double> scale, Pair window, double softcap,
                            Maybe bias, Maybe sinks, double dropout, uo::Generator generator,
                            bool /* lse_gradient */, Tensor out, Tensor lse) {
  const auto limits = window_of(causal, window[0], window[1]);
  uo::attending::forward(
      context, {q, k, v, limits, scale, softcap, mask, bias, sinks, dropout, generator}, out, lse);
}
UO_KERNEL(attention_with_dropout, uo::kFloats, uo::kStrided);

void attention(uo::Context& context, Tensor q, Tensor k, Tensor v, Maybe mask, bool causal,
               std::optional<double> scale, Pair window, double softcap, Maybe bias, Maybe sinks,
               Tensor out, Tensor lse) {
  attention_with_dropout(context, q, k, v, mask, causal, scale, window, softcap, bias, sinks, 0, {},
                         false, out, lse);
}
UO_KERNEL(attention, uo::kFloats, uo::kStrided);

void attention_backward(uo::Context& context, Tensor grad_out, Tensor q, Tensor k, Tensor v,
                        Tensor out, Tensor lse, Maybe mask, bool causal,
                        std::optional<double> scale, Tensor grad_q, Tensor grad_k, Tensor grad_v) {
  uo::attending::backward(context, {q, k, v, window_of(causal, -1), scale, 0, mask},
                          {grad_out, out, lse, grad_q, grad_k, grad_v});
}
UO_KERNEL(attention_backward, uo::kFloats, uo::kStrided);

void attention_backward_with_dropout(uo::Context& context, Tensor grad_out, Tensor q, Tensor k,
                                     Tensor v, Tensor out, Tensor lse, Maybe mask, bool causal,
                                     std::optional<double> scale, Pair window, double softcap,
                                     Maybe bias, Maybe sinks, Maybe grad_lse,
                                     bool /* bias_gradient */, double dropout,
                                     uo::Generator generator, Tensor grad_q, Tensor grad_k,
                                     Tensor grad_v, Maybe grad_bias, Maybe grad_sinks) {
  const auto limits = window_of(causal, window[0], window[1]);
  uo::attending::backward(
      context, {q, k, v, limits, scale, softcap, mask, bias, sinks, dropout, generator},
      {grad_out, out, lse, grad_q, grad_k, grad_v, grad_lse, grad_bias, grad_sinks});
}
UO_KERNEL(attention_backward_with_dropout, uo::kFloats, uo::kStrided);

void attention_backward_with_options(uo::Context& context, Tensor grad_out, Tensor q, Tensor k,
                                     Tensor v, Tensor out, Tensor lse, Maybe mask, bool causal,
                                     std::optional<double> scale, Pair window, double softcap,
                                     Maybe bias, Maybe sinks, Maybe grad_lse, bool bias_gradient,
                                     Tensor grad_q, Tensor grad_k, Tensor grad_v, Maybe grad_bias,
                                     Maybe grad_sinks) {
  attention_backward_with_dropout(context, grad_out, q, k, v, out, lse, mask, causal, scale, window,
                                  softcap, bias, sinks, grad_lse, bias_gradient, 0, {}, grad_q,
                                  grad_k, grad_v, grad_bias, grad_sinks);
}
UO_KERNEL(attention_backward_with_options, uo::kFloats, uo::kStrided);

}  // namespace

void uo::attending::forward(const Context& context, const Operands& operands, const Tensor& out,
                            const Tensor& lse) {
  if (lse.numel() == 0) return;
  dispatch(kWorkingTypes, lse.dtype(), [&](auto zero) {
    using C = decltype(zero);
    const Problem<C> problem(operands);
    const Results<C> results(problem, out, lse);
    Forward<C>(context, problem, results).run();
  });
}

void uo::attending::backward(const Context& context, const Operands& operands,
                             const BackwardTensors& tensors) {
  dispatch(kWorkingTypes, tensors.lse.dtype(), [&](auto zero) {
    using C = decltype(zero);
    const Problem<C> problem(operands);
    SharedGradients<C> shared(problem, tensors);
    problem.template share<Backward<C>>(context, shared.items(), problem, tensors, &shared);
    shared.write(context);
  });
}
