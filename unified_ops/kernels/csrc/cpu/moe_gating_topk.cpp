// moe_gating_topk and its gradient.
#include <algorithm>
#include <functional>
#include <vector>

#include "indices.h"

namespace {

using uo::Row;

// Finds the largest logits of a row. A NaN ranks as infinity, and a tie goes to the lower index.
template <class T>
class Ranking {
 public:
  using C = uo::Compute<T>;
  using V = uo::Vec<C>;
  struct Candidate {
    C logit;
    int32_t expert;
  };

  const Candidate* best(Row<const T> logits, int64_t k) {
    candidates_.clear();
    const C floor = lower_bound(logits, k);
    const auto collect = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const C logit = logits[i];
        if (logit < floor) continue;
        candidates_.push_back({logit == logit ? logit : __builtin_inff(), static_cast<int32_t>(i)});
      }
    };
    int64_t at = 0;
    for (; at + kStep <= logits.size(); at += kStep) {
      const auto pair = uo::load_pair<kOrder, C>(logits.data() + at);
      if (uo::any(~((pair.first < floor) & (pair.second < floor)))) collect(at, at + kStep);
    }
    collect(at, logits.size());
    std::partial_sort(candidates_.begin(), candidates_.begin() + k, candidates_.end(),
                      [](Candidate a, Candidate b) {
                        return a.logit > b.logit || (a.logit == b.logit && a.expert < b.expert);
                      });
    return candidates_.data();
  }

 private:
  static constexpr int kStep = 2 * uo::kLanes<C>;
  static constexpr uo::Order kOrder = uo::kCheapestOrder<T>;

  // Each lane's maximum is another logit, so the k-th of those is at most the k-th of all.
  static C lower_bound(Row<const T> logits, int64_t k) {
    if (k > kStep || logits.size() < 2 * kStep) return -__builtin_inff();
    V first = uo::splat<V>(-__builtin_inff()), second = first;
    for (int64_t at = 0; at + kStep <= logits.size(); at += kStep) {
      const auto pair = logits.template read<kOrder, C, false>(at);
      first = uo::max(pair.first, first);
      second = uo::max(pair.second, second);
    }
    C peaks[kStep];
    uo::store_pair<uo::Order::kHalves, C>(peaks, {first, second});
    std::nth_element(peaks, peaks + k - 1, peaks + kStep, std::greater<>());
    return peaks[k - 1];
  }

  std::vector<Candidate> candidates_;
};

template <class T, class C>
double sum_of_powers(Row<const T> logits, C peak) {
  return uo::sum([=](auto& sum, auto logit) { sum += uo::exp(logit - peak); }, logits);
}

template <class T, class C>
double probability(T logit, C peak, double total) {
  return __builtin_exp(static_cast<C>(logit) - peak) / total;
}

void moe_gating_topk(uo::Context& context, uo::Tensor logits, int64_t k, uo::Tensor weights,
                     uo::Tensor experts) {
  const int64_t width = logits.size(-1);
  if (width > INT32_MAX)
    uo::fail(UO_VALUE_ERROR, "'logits' has more experts than int32 can number");
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    uo::parallel_for(context, logits.numel() / width, width, [&](int64_t begin, int64_t end) {
      Ranking<T> ranking;
      for (int64_t t = begin; t < end; ++t) {
        const Row<const T> row(logits.data<T>() + t * width, width, width);
        const auto* best = ranking.best(row.as_input(), k);
        const double total = sum_of_powers(row, best->logit);
        for (int64_t j = 0; j < k; ++j) {
          const uo::Compute<T> weight = probability(row[best[j].expert], best->logit, total);
          weights.data<T>()[t * k + j] = weight;
          experts.data<int32_t>()[t * k + j] = best[j].expert;
        }
      }
    });
  });
}
UO_KERNEL(moe_gating_topk, uo::kFloats);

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
  uo::map([=](auto& out, auto power) { out = power * scale; }, grad_logits, powers);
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
      uo::for_each_row(context, 1, backward_row<decltype(zero), decltype(index)>, logits,
                       grad_weights, experts, grad_logits);
    });
  });
}
UO_KERNEL(moe_gating_topk_backward, uo::kFloats);

}  // namespace
