// cross_entropy and its gradient. Each reads the logits from memory once.
#include <algorithm>

#include "targets.h"

namespace {

using uo::Compute;
using uo::Row;
using uo::Tensor;

// A row is read in pieces of this many elements, which stay in the first cache between two passes.
constexpr int64_t kPiece = 2048;

// Calls `kept(i, row, target)` with a dense row of logits, or `ignored(i)`, for each row i.
template <class T, class Kept, class Ignored>
void for_each_target(const uo::Context& context, const Tensor& logits, const Tensor& target,
                     int64_t ignore_index, Kept kept, Ignored ignored) {
  const int64_t classes = logits.size(1), step = logits.stride(1);
  const Indices targets = checked_targets(target, classes, ignore_index);
  uo::detail::balanced_for(context, targets.size(), classes + 1, [&](int64_t begin, int64_t end) {
    const uo::Buffer<T> copy(step == 1 ? 0 : classes);
    for (int64_t i = begin; i < end; ++i) {
      if (targets[i] == ignore_index) {
        ignored(i);
        continue;
      }
      const T* row = logits.data<T>() + i * logits.stride(0);
      if (step != 1) {
        for (int64_t j = 0; j < classes; ++j) copy.data()[j] = row[j * step];
        row = copy.data();
      }
      kept(i, Row<const T>(row, classes, kPiece), targets[i]);
    }
  });
}

template <class T>
__attribute__((noinline)) RunningSum<Compute<T>> sum_of(Row<const T> logits) {
  using C = Compute<T>;
  RunningSum<C> sum;
  for (int64_t at = 0; at < logits.size(); at += kPiece) {
    const Row<const T> piece = logits.slice(at, std::min(kPiece, logits.size() - at));
    const C peak =
        std::max(sum.peak, uo::maximum([](auto x) { return x; }, piece.without_prefetch()));
    if (at > 0 && peak > sum.peak) sum.total *= std::exp(double{sum.peak} - peak);
    const auto add = [=](auto& sum, auto x) { sum = odds<Precision::kSum>(x - peak).plus(sum); };
    sum.total += uo::sum(add, piece) * kOddsUnit<C>;
    sum.peak = peak;
  }
  return sum;
}

template <class T>
void write_gradient(Row<const T> logits, int64_t target, Compute<T> lse, Compute<T> grad_loss,
                    Row<T> gradient) {
  using C = Compute<T>;
  // A probability is exp(logit - shift) * gain. The rounding error of `lse` grows with its size,
  // and would be a relative error of every probability, so a large one is not used.
  C shift = lse, gain = 1;
  if (std::abs(lse) > 32) {
    const RunningSum<C> sum = sum_of(logits);
    shift = sum.peak;
    gain = 1 / sum.total;
  }
  const C scale = gain * grad_loss;
  uo::map([=](auto x, auto& slope) { slope = probability(x - shift) * scale; }, logits, gradient);
  const C share = std::exp(static_cast<C>(logits[target]) - shift) * gain;
  gradient[target] = static_cast<T>((share - 1) * grad_loss);
}

void cross_entropy(uo::Context& context, Tensor logits, Tensor target, int64_t ignore_index,
                   Tensor loss, Tensor lse) {
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = Compute<T>;
    C *const losses = loss.data<C>(), *const lses = lse.data<C>();
    const auto kept = [=](int64_t i, Row<const T> row, int64_t target) {
      const RunningSum<C> sum = sum_of(row);
      losses[i] = sum.loss(static_cast<C>(row[target]));
      lses[i] = sum.lse();
    };
    const auto ignored = [=](int64_t i) { losses[i] = lses[i] = 0; };
    for_each_target<T>(context, logits, target, ignore_index, kept, ignored);
  });
}
UO_KERNEL(cross_entropy, uo::kFloats, uo::kStrided);

void cross_entropy_backward(uo::Context& context, Tensor grad_loss, Tensor logits, Tensor target,
                            Tensor lse, int64_t ignore_index, Tensor grad_logits) {
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    using C = Compute<T>;
    const int64_t classes = logits.size(1);
    T* const gradients = grad_logits.data<T>();
    const auto kept = [&](int64_t i, Row<const T> row, int64_t target) {
      write_gradient(row, target, lse.data<C>()[i * lse.stride(0)],
                     grad_loss.data<C>()[i * grad_loss.stride(0)],
                     Row<T>(gradients + i * classes, classes, kPiece / 4));
    };
    const auto ignored = [=](int64_t i) { std::fill_n(gradients + i * classes, classes, zero); };
    for_each_target<T>(context, logits, target, ignore_index, kept, ignored);
  });
}
UO_KERNEL(cross_entropy_backward, uo::kFloats, uo::kStrided);

}  // namespace
