// moe_gating_topk and its gradient.
#include "../common/exponential.h"
#include "gating.h"
#include "ranking.h"

namespace {

using uo::Row;

template <class T, class C = uo::Compute<T>>
void forward_row(Ranking<T>& ranking, Row<const T> logits, Row<T> weights, int32_t* experts) {
  const C* const largest = ranking.rank(logits, weights.size(), experts, /*finds_nan=*/false);
  const C peak = largest[0];
  const auto term = [=](auto& sum, auto logit) {
    sum = odds<kPrecisionFor<T, Precision::kSum>>(logit - peak).plus(sum);
  };
  const C total = uo::sum(term, logits);
  // If the total is NaN, so is every weight. The experts must still be right, so rank again.
  if (total != total) ranking.rank(logits, weights.size(), experts, /*finds_nan=*/true);
  constexpr int64_t kLanes = uo::kLanes<C>;
  for (int64_t at = 0; at < weights.size(); at += kLanes) {
    const int64_t count = std::min(kLanes, weights.size() - at);
    const auto shares = odds<Precision::kFull>(uo::load(largest + at) - peak).value() / total;
    count == kLanes ? uo::store(&weights[at], shares) : uo::store(&weights[at], shares, count);
  }
}

void moe_gating_topk(uo::Context& context, uo::Tensor logits, int64_t k, uo::Tensor weights,
                     uo::Tensor experts) {
  const int64_t width = count_experts(logits);
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    uo::detail::balanced_for(
        context, logits.numel() / width, width, [&](int64_t begin, int64_t end) {
          Ranking<T> ranking(width);
          for (int64_t t = begin; t < end; ++t) {
            forward_row<T>(ranking, {logits.data<T>() + t * width, width, width},
                           {weights.data<T>() + t * k, k}, experts.data<int32_t>() + t * k);
          }
        });
  });
}
UO_KERNEL(moe_gating_topk, uo::kFloats);

void moe_gating_topk_backward(uo::Context& context, uo::Tensor grad_weights, uo::Tensor logits,
                              uo::Tensor experts, uo::Tensor grad_logits) {
  gating_backward(context, Weighing{}, grad_weights, logits, experts, grad_logits);
}
UO_KERNEL(moe_gating_topk_backward, uo::kFloats);

}  // namespace
