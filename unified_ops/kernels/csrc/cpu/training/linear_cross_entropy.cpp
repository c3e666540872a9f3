// linear_cross_entropy and its gradients.
#include "linear_loss.h"

namespace {

using uo::Tensor;
using MaybeTensor = std::optional<Tensor>;

// Calls `body(C{})` with the type that `x` is computed in.
template <class Body>
void dispatch_computed(const Tensor& x, Body body) {
  x.dtype() == UO_FLOAT64 ? body(double{}) : body(float{});
}

template <class C>
std::vector<KeptRow<C>> kept_rows(const Tensor& target, int64_t classes, int64_t ignore_index) {
  const Indices targets = checked_targets(target, classes, ignore_index);
  std::vector<KeptRow<C>> rows;
  for (int64_t i = 0; i < targets.size(); ++i) {
    if (targets[i] != ignore_index) rows.push_back({i, targets[i]});
  }
  return rows;
}

void clear(const Tensor& result) {
  if (result.numel()) std::memset(result.raw_data(), 0, result.numel() * result.element_size());
}

// Zeroes the parts of the gradients that `kept` rows leave unwritten.
void clear_gradients(const MaybeTensor& grad_x, const MaybeTensor& grad_weight, int64_t kept) {
  if (grad_x && kept < grad_x->size(0)) clear(*grad_x);
  if (grad_weight && kept == 0) clear(*grad_weight);
}

Matrix matrix_of(const MaybeTensor& tensor) { return tensor ? Matrix(*tensor) : Matrix(); }

void linear_cross_entropy(uo::Context& context, Tensor x, Tensor weight, Tensor target,
                          int64_t ignore_index, double softcap, Tensor loss, Tensor lse) {
  dispatch_computed(x, [&](auto zero) {
    using C = decltype(zero);
    auto rows = kept_rows<C>(target, weight.size(0), ignore_index);
    clear(loss);
    clear(lse);
    if (rows.empty()) return;
    LinearLoss<C> batch(context, Matrix(x), Matrix(weight), softcap, {}, {}, rows);
    batch.forward();
    for (const KeptRow<C>& row : rows) {
      loss.data<C>()[row.index] = row.loss;
      lse.data<C>()[row.index] = row.lse;
    }
  });
}
UO_KERNEL(linear_cross_entropy, uo::kFloats, uo::kStrided);

void linear_cross_entropy_backward(uo::Context& context, Tensor grad_loss, Tensor x, Tensor weight,
                                   Tensor target, Tensor lse, int64_t ignore_index, double softcap,
                                   bool /*needs_x*/, bool /*needs_weight*/, MaybeTensor grad_x,
                                   MaybeTensor grad_weight) {
  dispatch_computed(x, [&](auto zero) {
    using C = decltype(zero);
    auto rows = kept_rows<C>(target, weight.size(0), ignore_index);
    clear_gradients(grad_x, grad_weight, rows.size());
    if (rows.empty() || !(grad_x || grad_weight)) return;
    for (KeptRow<C>& row : rows) {
      row.lse = lse.data<C>()[row.index * lse.stride(0)];
      row.grad_loss = grad_loss.data<C>()[row.index * grad_loss.stride(0)];
    }
    LinearLoss<C> batch(context, Matrix(x), Matrix(weight), softcap, matrix_of(grad_x),
                        matrix_of(grad_weight), rows);
    batch.backward();
  });
}
UO_KERNEL(linear_cross_entropy_backward, uo::kFloats, uo::kStrided);

}  // namespace
