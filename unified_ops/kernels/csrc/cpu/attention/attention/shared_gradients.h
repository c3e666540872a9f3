// The gradients of the bias and of the sinks, to which many groups add.
//
// They must not depend on the number of threads. So the groups are dealt into items by their shapes
// alone, and one thread takes a whole item. Items that would add to the same element of the bias's
// gradient each get a copy of it, and the copies are summed in order at the end.
#ifndef UNIFIED_OPS_CPU_ATTENTION_SHARED_GRADIENTS_H_
#define UNIFIED_OPS_CPU_ATTENTION_SHARED_GRADIENTS_H_

#include <vector>

#include "problem.h"

namespace {

using uo::attending::BackwardTensors;

template <class C>
class SharedGradients {
 public:
  SharedGradients(const Problem<C>& problem, const BackwardTensors& tensors)
      : problem_(problem),
        grad_bias_(tensors.grad_bias),
        grad_sinks_(tensors.grad_sinks),
        batch_parts_(problem.sequences),
        head_parts_(problem.k.heads()),
        sinks_(grad_sinks_ ? problem.sequences * problem.q.heads() : 0) {
    if (!grad_bias_) return;
    int64_t step = 1;
    for (int d = -1; d >= -grad_bias_->ndim(); step *= grad_bias_->size(d--)) {
      steps_[4 + d] = grad_bias_->size(d) == 1 ? 0 : step;
    }
    if (items() == 0 || grad_bias_->numel() == 0) return;
    const bool sums_batch = steps_[0] == 0, sums_heads = steps_[1] == 0;
    if (sums_heads) head_parts_ = parts(head_parts_, sums_batch ? 1 : batch_parts_);
    if (sums_batch) batch_parts_ = parts(batch_parts_, head_parts_);
    head_copies_ = sums_heads ? head_parts_ : 1;
    batch_copies_ = sums_batch ? batch_parts_ : 1;
    bias_.resize(head_copies_ * batch_copies_ * grad_bias_->numel());
  }

  int64_t items() const { return batch_parts_ * head_parts_; }
  bool has_bias() const { return !bias_.empty(); }

  // Without a gradient for the bias, each item is one group.
  template <class Visit>
  void each_group(int64_t item, const Visit& visit) const {
    for (int64_t batch = item / head_parts_; batch < problem_.sequences; batch += batch_parts_) {
      for (int64_t head = item % head_parts_; head < problem_.k.heads(); head += head_parts_) {
        visit(problem_.group(batch, head));
      }
    }
  }

  // The item's copy of the bias's gradient.
  C* bias_for(int64_t item) {
    if (!has_bias()) return nullptr;
    const int64_t batch_copy = item / head_parts_ % batch_copies_;
    const int64_t head_copy = item % head_parts_ % head_copies_;
    return bias_.data() + (batch_copy * head_copies_ + head_copy) * grad_bias_->numel();
  }

  // Adds the gradients of one query's scores, for `count` keys from `key` on, to such a copy.
  void add_to_bias(C* copy, Place query, int64_t key, int64_t count, const C* grads) const {
    C* const to = copy + query.batch * steps_[0] + query.head * steps_[1] +
                  query.position * steps_[2] + key * steps_[3];
    int64_t j = 0;
    for (; steps_[3] && j + uo::kLanes<C> <= count; j += uo::kLanes<C>) {
      uo::store(to + j, uo::load(to + j) + uo::load(grads + j));
    }
    for (; j < count; ++j) to[j * steps_[3]] += grads[j];
  }

  // A sink has no value, so the gradient of its logit is minus its weight times the `centre`.
  void add_to_sinks(Place query, C lse, C centre) {
    if (sinks_.empty()) return;
    const double weight = __builtin_exp(problem_.sink(query.head) - shift_for(lse));
    sinks_[query.batch * problem_.q.heads() + query.head] -= weight * centre;
  }

  void write(const uo::Context& context) const {
    if (grad_bias_) write_sums(context, bias_, *grad_bias_);
    if (grad_sinks_) write_sums(context, sinks_, *grad_sinks_);
  }

 private:
  // More items would keep more threads busy, but need more copies.
  static constexpr int64_t kEnoughItems = 16;

  // Into how many parts to deal `size` indices, if each part is cut into `others` items.
  static int64_t parts(int64_t size, int64_t others) {
    return std::min(size, uo::ceil_div(kEnoughItems, others));
  }

  // `copies` holds any number of arrays like `result`, one after another.
  template <class Sum>
  static void write_sums(const uo::Context& context, const std::vector<Sum>& copies,
                         const uo::Tensor& result) {
    const int64_t size = result.numel(), all = copies.size();
    if (size == 0) return;
    uo::parallel_for(context, size, all / size + 1, [&](int64_t begin, int64_t end) {
      constexpr int64_t kRun = 256;
      for (int64_t first = begin; first < end; first += kRun) {
        const int64_t count = std::min(kRun, end - first);
        Sum sums[kRun] = {};
        for (int64_t at = first; at < all; at += size) {
          for (int64_t i = 0; i < count; ++i) sums[i] += copies[at + i];
        }
        uo::dispatch(uo::kFloats, result.dtype(), [&](auto zero) {
          using T = decltype(zero);
          T* const to = result.data<T>() + first;
          for (int64_t i = 0; i < count; ++i) to[i] = T(uo::Compute<T>(sums[i]));
        });
      }
    });
  }

  const Problem<C>& problem_;
  const std::optional<uo::Tensor>&grad_bias_, &grad_sinks_;
  int64_t batch_parts_, head_parts_, batch_copies_ = 1, head_copies_ = 1;
  int64_t steps_[4] = {};  // Of the bias's gradient, in elements. 0 where it is broadcast.
  std::vector<C> bias_;
  std::vector<double> sinks_;  // A copy for each sequence.
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_SHARED_GRADIENTS_H_
