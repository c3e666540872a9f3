// moe_gating_topk and its gradient.
#include "../common/exponential.h"
#include "../common/indices.h"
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
  // Every weight is then NaN, but the experts are still owed.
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
  const int64_t width = logits.size(-1);
  if (width > INT32_MAX)
    uo::fail(UO_VALUE_ERROR, "'logits' has more experts than int32 can number");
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

template <class T, class C>
double probability(T logit, C peak, double total) {
  return __builtin_exp(static_cast<C>(logit) - peak) / total;
}

// `own` has room for a value for each logit.
template <class T, class Expert, class C = uo::Compute<T>>
void backward_row(Row<const T> logits, const T* grad, Row<const Expert> experts, Row<T> grad_logits,
                  uo::Scratch<T> powers, double* own) {
  const C peak = uo::maximum([](auto logit) { return logit; }, logits);
  const double total =
      uo::sum([=](auto& sum, auto logit, auto& power) { sum += power = uo::exp(logit - peak); },
              logits, powers);
  double mean = 0;
  for (int64_t j = 0; j < experts.size(); ++j) own[experts[j]] = 0;
  for (int64_t j = 0; j < experts.size(); ++j) {
    own[experts[j]] += static_cast<C>(grad[j]);  // An expert may be listed more than once.
    mean += static_cast<C>(grad[j]) * probability(logits[experts[j]], peak, total);
  }
  const C scale = -mean / total;
  uo::map([=](auto& out, auto power) { out = power * scale; }, grad_logits,
          uo::detail::unchanged(powers));
  for (int64_t j = 0; j < experts.size(); ++j) {
    const int64_t expert = experts[j];
    grad_logits[expert] = C(probability(logits[expert], peak, total) * (own[expert] - mean));
  }
}

void moe_gating_topk_backward(uo::Context& context, uo::Tensor grad_weights, uo::Tensor logits,
                              uo::Tensor experts, uo::Tensor grad_logits) {
  const int64_t width = logits.size(-1), k = experts.size(-1);
  Indices("experts", experts).within(0, width);
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    uo::dispatch(uo::kIndices, experts.dtype(), [&](auto index) {
      using T = decltype(zero);
      using Expert = decltype(index);
      uo::parallel_for(context, logits.numel() / width, width, [&](int64_t begin, int64_t end) {
        const uo::Buffer<uo::Compute<T>> powers(uo::Scratch<T>::capacity(width));
        const uo::Buffer<double> own(width);
        for (int64_t t = begin; t < end; ++t) {
          backward_row<T, Expert>({logits.data<T>() + t * width, width, width},
                                  grad_weights.data<T>() + t * k,
                                  {experts.data<Expert>() + t * k, k},
                                  {grad_logits.data<T>() + t * width, width, width},
                                  {powers.data(), width}, own.data());
        }
      });
    });
  });
}
UO_KERNEL(moe_gating_topk_backward, uo::kFloats);

}  // namespace
