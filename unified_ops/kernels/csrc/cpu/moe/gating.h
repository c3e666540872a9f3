// How the logits of the chosen experts become their weights, and the gradient of that.
#ifndef UNIFIED_OPS_CPU_GATING_H_
#define UNIFIED_OPS_CPU_GATING_H_

#include <algorithm>

#include "../common/indices.h"

namespace {

struct Weighing {
  // Added to the sum of the chosen scores, in case they have all underflowed to zero.
  static constexpr double kLeastSum = 1e-20;

  bool is_sigmoid = false, renormalizes = false;
  double scale = 1;
};

inline int64_t count_experts(const uo::Tensor& logits) {
  if (logits.size(-1) > INT32_MAX) {
    uo::fail(UO_VALUE_ERROR, "'logits' has more experts than int32 can number");
  }
  return logits.size(-1);
}

// Each thread needs its own instance.
template <class T>
class GatingGradient {
 public:
  GatingGradient(Weighing weighing, const Indices& experts, int64_t width, int64_t k)
      : weighing_(weighing),
        experts_(experts),
        k_(k),
        powers_(uo::Scratch<T>::capacity(width)),
        scores_(k),
        by_expert_(width) {}

  void write_row(int64_t token, uo::Row<const T> logits, const T* grad, uo::Row<T> grad_logits) {
    const auto expert = [&](int64_t j) { return experts_[token * k_ + j]; };
    const auto logit = [&](int64_t j) { return static_cast<C>(logits[expert(j)]); };
    double *const scores = scores_.data(), *const by_expert = by_expert_.data();
    if (weighing_.is_sigmoid) {
      for (int64_t j = 0; j < k_; ++j) scores[j] = sigmoid(logit(j));
      gradient_of_scores(token, grad);
      std::fill_n(grad_logits.data(), grad_logits.size(), T(C(0)));
      for (int64_t j = 0; j < k_; ++j) {
        grad_logits[expert(j)] = C(scores[j] * sigmoid(-logit(j)) * by_expert[expert(j)]);
      }
      return;
    }
    const uo::Scratch<T> powers(powers_.data(), logits.size());
    const C peak = uo::maximum([](auto logit) { return logit; }, logits);
    const double total =
        uo::sum([=](auto& sum, auto logit, auto& power) { sum += power = uo::exp(logit - peak); },
                logits, powers);
    for (int64_t j = 0; j < k_; ++j) scores[j] = __builtin_exp(logit(j) - peak) / total;
    const double mean = gradient_of_scores(token, grad);
    const C scale = -mean / total;
    uo::map([=](auto& out, auto power) { out = power * scale; }, grad_logits,
            uo::detail::unchanged(powers));
    for (int64_t j = 0; j < k_; ++j) {
      grad_logits[expert(j)] = C(scores[j] * (by_expert[expert(j)] - mean));
    }
  }

 private:
  using C = uo::Compute<T>;

  static double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }

  // Sets `by_expert_` for the chosen experts, and returns its sum weighted by their scores.
  double gradient_of_scores(int64_t token, const T* grad) {
    const double* const scores = scores_.data();
    double factor = weighing_.scale, shift = 0, mean = 0;
    if (weighing_.renormalizes) {
      double sum = Weighing::kLeastSum;
      for (int64_t j = 0; j < k_; ++j) {
        sum += scores[j];
        shift += static_cast<C>(grad[j]) * scores[j];
      }
      factor /= sum;
      shift /= sum;
    }
    for (int64_t j = 0; j < k_; ++j) by_expert_.data()[experts_[token * k_ + j]] = 0;
    for (int64_t j = 0; j < k_; ++j) {
      const double share = (static_cast<C>(grad[j]) - shift) * factor;
      by_expert_.data()[experts_[token * k_ + j]] += share;  // An expert may be listed twice.
      mean += share * scores[j];
    }
    return mean;
  }

  const Weighing weighing_;
  const Indices experts_;
  const int64_t k_;
  const uo::Buffer<C> powers_;
  const uo::Buffer<double> scores_, by_expert_;
};

inline void gating_backward(uo::Context& context, Weighing weighing, uo::Tensor grad_weights,
                            uo::Tensor logits, uo::Tensor experts, uo::Tensor grad_logits) {
  const int64_t width = logits.size(-1), k = experts.size(-1);
  const Indices chosen = Indices("experts", experts).within(0, width);
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    uo::parallel_for(context, logits.numel() / width, width, [&](int64_t begin, int64_t end) {
      GatingGradient<T> gradient(weighing, chosen, width, k);
      for (int64_t t = begin; t < end; ++t) {
        gradient.write_row(t, {logits.data<T>() + t * width, width, width},
                           grad_weights.data<T>() + t * k,
                           {grad_logits.data<T>() + t * width, width, width});
      }
    });
  });
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_GATING_H_
