// moe_route and its gradient.
#include <vector>

#include "../common/exponential.h"
#include "gating.h"
#include "ranking.h"

namespace {

using uo::Row;

struct Choice {
  int64_t width, k, groups, top_groups;
};

// The largest and the second largest of a row with no NaN.
template <class C>
std::pair<C, C> top_two(const C* values, int64_t size) {
  using V = uo::Vec<C>;
  const V none = uo::splat<V>(-__builtin_inff());
  V first = none, second = none;
  for (int64_t at = 0; at < size; at += uo::kLanes<C>) {
    const V next = uo::iota<V>() < C(size - at) ? uo::load(values + at) : none;
    second = uo::max(uo::min(first, next), second);
    first = uo::max(first, next);
  }
  const C peak = uo::reduce_max(first);
  const uint32_t peaks = not_below(first, peak);
  return {peak, peaks & (peaks - 1) ? peak : uo::reduce_max(first < peak ? first : second)};
}

// Routes one token at a time, in float or double. Each thread needs its own Router.
template <class C>
class Router {
 public:
  // `bias` may be null.
  Router(Choice choice, Weighing weighing, const C* bias)
      : choice_(choice),
        weighing_(weighing),
        bias_(bias),
        logits_(choice.width),
        keys_(choice.width + kLanes),
        weights_(choice.k + kLanes),
        group_keys_(choice.groups),
        kept_(choice.top_groups),
        ranking_(choice.width) {}

  // Where the token's logits go.
  Row<C> logits() const { return {logits_.data(), choice_.width}; }

  // Writes the experts, and returns their weights.
  Row<const C, false> route(int32_t* experts) {
    const auto logits = this->logits().as_input().without_prefetch();
    if (!weighing_.is_sigmoid) {
      peak_ = uo::maximum([](auto logit) { return logit; }, logits);
      const auto term = [peak = peak_](auto& sum, auto logit) {
        sum = odds<Precision::kFull>(logit - peak).plus(sum);
      };
      // With renormalisation and no bias, the softmax denominator cancels, so skip it.
      total_ = bias_ || !weighing_.renormalizes ? uo::sum(term, logits) : 1;
    }
    // With no bias the logits are ranked, since scores that differ can round to the same number.
    for_each_vector(choice_.width, [&](int64_t at, int64_t count) {
      V key = load(logits.data() + at, count);
      if (bias_) key = score(key) + load(bias_ + at, count);
      // NaN becomes infinity.
      uo::store(keys_.data() + at, uo::min(key, uo::like(key, kInfinity)));
    });
    choose(experts);
    return weigh(experts);
  }

 private:
  using V = uo::Vec<C>;
  static constexpr int64_t kLanes = uo::kLanes<C>;
  static constexpr C kInfinity = __builtin_inff();

  template <class Body>
  static UO_INLINE void for_each_vector(int64_t size, Body body) {
    for (int64_t at = 0; at < size; at += kLanes) body(at, std::min(kLanes, size - at));
  }

  static UO_INLINE V load(const C* from, int64_t count) {
    return count == kLanes ? uo::load(from) : uo::load(from, count);
  }

  UO_INLINE V score(V logit) const {
    return weighing_.is_sigmoid ? 1 / logistic_divisor(logit)
                                : odds<Precision::kFull>(logit - peak_).value() / total_;
  }

  void choose(int32_t* experts) {
    const auto [width, k, groups, top_groups] = choice_;
    C* const keys = keys_.data();
    if (top_groups == groups) return void(ranking_.rank({keys, width}, k, experts, false));
    const int64_t size = width / groups;
    for (int64_t group = 0; group < groups; ++group) {
      const auto [first, second] = top_two(keys + group * size, size);
      group_keys_.data()[group] = bias_ && size > 1 ? first + second : first;
    }
    int32_t* const kept = kept_.data();
    ranking_.rank({group_keys_.data(), groups}, top_groups, kept, /*finds_nan=*/true);
    // Move the kept groups together in index order, so that a tie still goes to the lower index.
    std::sort(kept, kept + top_groups);
    for (int64_t i = 0; i < top_groups; ++i) {
      __builtin_memmove(keys + i * size, keys + kept[i] * size, size * sizeof(C));
    }
    ranking_.rank({keys, top_groups * size}, k, experts, /*finds_nan=*/false);
    const int32_t step = static_cast<int32_t>(size);
    for (int64_t j = 0; j < k; ++j) experts[j] = kept[experts[j] / step] * step + experts[j] % step;
  }

  Row<const C, false> weigh(const int32_t* experts) {
    C* const weights = weights_.data();
    for (int64_t j = 0; j < choice_.k; ++j) weights[j] = logits_.data()[experts[j]];
    for_each_vector(choice_.k, [&](int64_t at, int64_t count) {
      uo::store(weights + at, score(load(weights + at, count)));
    });
    double factor = weighing_.scale;
    if (weighing_.renormalizes) {
      factor /= std::accumulate(weights, weights + choice_.k, Weighing::kLeastSum);
    }
    for (int64_t j = 0; j < choice_.k; ++j) weights[j] *= factor;
    return {weights, choice_.k};
  }

  const Choice choice_;
  const Weighing weighing_;
  const C* const bias_;
  const uo::Buffer<C> logits_, keys_, weights_, group_keys_;
  const uo::Buffer<int32_t> kept_;
  Ranking<C> ranking_;
  C peak_ = 0, total_ = 1;
};

void moe_route(uo::Context& context, uo::Tensor logits, int64_t k, std::optional<uo::Tensor> bias,
               std::string_view scoring, bool renormalize, int64_t groups, int64_t top_groups,
               double scale, uo::Tensor weights, uo::Tensor experts) {
  const int64_t width = count_experts(logits);
  const auto copy = [](auto from, auto& to) { to = from; };
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = uo::Compute<T>;
    std::vector<C> widened(bias ? width : 0);
    if (bias && bias->dtype() == UO_FLOAT32) {
      std::copy_n(bias->data<float>(), width, widened.data());
    } else if (bias) {
      uo::map(copy, Row<const T>(bias->data<T>(), width), Row<C>(widened.data(), width));
    }
    uo::detail::balanced_for(
        context, logits.numel() / width, 4 * width, [&](int64_t begin, int64_t end) {
          Router<C> router({width, k, groups, top_groups},
                           {scoring == "sigmoid", renormalize, scale},
                           bias ? widened.data() : nullptr);
          for (int64_t t = begin; t < end; ++t) {
            uo::map(copy, Row<const T>(logits.data<T>() + t * width, width, width),
                    router.logits().without_prefetch());
            const auto found = router.route(experts.data<int32_t>() + t * k);
            std::copy_n(found.data(), k, weights.data<T>() + t * k);
          }
        });
  });
}
UO_KERNEL(moe_route, uo::kFloats);

void moe_route_backward(uo::Context& context, uo::Tensor grad_weights, uo::Tensor logits,
                        uo::Tensor experts, std::string_view scoring, bool renormalize,
                        double scale, uo::Tensor grad_logits) {
  gating_backward(context, {scoring == "sigmoid", renormalize, scale}, grad_weights, logits,
                  experts, grad_logits);
}
UO_KERNEL(moe_route_backward, uo::kFloats);

}  // namespace
