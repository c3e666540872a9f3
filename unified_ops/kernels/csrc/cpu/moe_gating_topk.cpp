// moe_gating_topk and its gradient.
#include "exponential.h"
#include "indices.h"
#include "inlined.h"
#include "ranking.h"

namespace {

using uo::Row;

template <class T, class C = uo::Compute<T>>
void forward_row(Ranking<T>& ranking, Row<const T> logits, Row<T> weights, int32_t* experts) {
  ranking.rank(logits, weights.size());
  const C peak = ranking.peak();
  const auto term = [=](auto& sum, auto logit) {
    sum = odds<kPrecisionFor<T, Precision::kSum>>(logit - peak).plus(sum);
  };
  const C total = uo::sum(term, logits);
  for (int64_t j = 0; j < weights.size(); ++j) weights[j] = logits[experts[j] = ranking.index(j)];
  uo::map([=](auto logit,
              auto& weight) { weight = odds<Precision::kFull>(logit - peak).value() / total; },
          weights.as_input().without_prefetch(), weights.without_prefetch());
}

void moe_gating_topk(uo::Context& context, uo::Tensor logits, int64_t k, uo::Tensor weights,
                     uo::Tensor experts) {
  const int64_t width = logits.size(-1);
  if (width > INT32_MAX)
    uo::fail(UO_VALUE_ERROR, "'logits' has more experts than int32 can number");
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    uo::parallel_for(context, logits.numel() / width, width, [&](int64_t begin, int64_t end) {
      Ranking<T> ranking(width);
      for (int64_t t = begin; t < end; ++t) {
        forward_row<T>(ranking, {logits.data<T>() + t * width, width, width},
                       {weights.data<T>() + t * k, k}, experts.data<int32_t>() + t * k);
      }
    });
  });
}
UO_KERNEL(moe_gating_topk, uo::kFloats);

template <class T, class C>
double probability(T logit, C peak, double total) {
  return __builtin_exp(static_cast<C>(logit) - peak) / total;
}

template <class T, class Expert, class C = uo::Compute<T>>
void backward_row(Row<const T> logits, Row<const T> grad, Row<const Expert> experts,
                  Row<T> grad_logits, uo::Scratch<T> powers) {
  const C peak = uo::maximum([](auto logit) { return logit; }, logits);
  const double total =
      uo::sum([=](auto& sum, auto logit, auto& power) { sum += power = uo::exp(logit - peak); },
              logits, powers);
  double mean = 0;
  for (int64_t j = 0; j < grad.size(); ++j) {
    mean += static_cast<C>(grad[j]) * probability(logits[experts[j]], peak, total);
  }
  const C scale = -mean / total;
  uo::map([=](auto& out, auto power) { out = power * scale; }, grad_logits,
          uo::detail::unchanged(powers));
  for (int64_t j = 0; j < grad.size(); ++j) {
    double own = 0;  // An expert may be listed more than once.
    for (int64_t i = 0; i < grad.size(); ++i) own += experts[i] == experts[j] ? C(grad[i]) : 0;
    grad_logits[experts[j]] = C(probability(logits[experts[j]], peak, total) * (own - mean));
  }
}

void moe_gating_topk_backward(uo::Context& context, uo::Tensor grad_weights, uo::Tensor logits,
                              uo::Tensor experts, uo::Tensor grad_logits) {
  Indices("experts", experts).within(0, logits.size(-1));
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    uo::dispatch(uo::kIndices, experts.dtype(), [&](auto index) {
      uo::for_each_row(context, 1, Inlined<backward_row<decltype(zero), decltype(index)>>{}, logits,
                       grad_weights, experts, grad_logits);
    });
  });
}
UO_KERNEL(moe_gating_topk_backward, uo::kFloats);

}  // namespace
