// adamw_: one pass that reads four tensors and writes three of them.
#include <cmath>

#include "../common/element_runs.h"
#include "../common/half_bits.h"

namespace {

using uo::Row;

// The numbers that are the same for every element of a call.
template <class C>
struct Factors {
  C beta1, rest1, beta2, rest2;  // Each `rest` is 1 - beta, subtracted in double.
  C eps, decay, rate;
};

template <class T, class Grad>
struct Update {
  using C = uo::Compute<T>;

  // The bias correction of the second moment divides its square root. Multiplying both `eps` and
  // the rate by it gives the same quotient, and saves a division for each element.
  Update(double step, double lr, double beta1, double beta2, double eps, double weight_decay) {
    const double first = 1 - std::pow(beta1, step), second = std::sqrt(1 - std::pow(beta2, step));
    factors = {C(beta1),
               C(1 - beta1),
               C(beta2),
               C(1 - beta2),
               C(eps * second),
               C(1 - lr * weight_decay),
               C(lr * second / first)};
  }

  void operator()(Row<T> param, Row<T> exp_avg, Row<T> exp_avg_sq, Row<const Grad> grad) const {
    const auto element = [f = factors](auto p, auto m, auto v, auto g, auto& new_p, auto& new_m,
                                       auto& new_v) {
      new_m = uo::fma(g, uo::like(g, f.rest1), m * f.beta1);
      new_v = uo::fma(g * f.rest2, g, v * f.beta2);
      new_p = uo::fma(p, uo::like(p, f.decay), new_m * -f.rate / (uo::sqrt(new_v) + f.eps));
    };
    const auto old = [](Row<T> row) { return row.as_input().without_prefetch(); };
    uo::map(element, old(param), old(exp_avg), old(exp_avg_sq), grad, param, exp_avg, exp_avg_sq);
  }

  Factors<C> factors;
};

void adamw_(uo::Context& context, uo::Tensor param, uo::Tensor exp_avg, uo::Tensor exp_avg_sq,
            uo::Tensor grad, uo::Tensor step, double lr, double beta1, double beta2, double eps,
            double weight_decay) {
  const double count = step.dtype() == UO_INT64 ? static_cast<double>(*step.data<int64_t>())
                                                : static_cast<double>(*step.data<float>());
  if (!(count >= 1 && std::isfinite(count))) {
    uo::fail(UO_VALUE_ERROR, "'step' is %g, but must be finite and at least 1. The first step is 1",
             count);
  }
  if (!(lr >= 0 && std::isfinite(lr))) {
    uo::fail(UO_VALUE_ERROR, "'lr' is %g, but must be at least 0 and finite", lr);
  }
  const auto run = [&](auto of_param, auto of_grad) {
    const Update<decltype(of_param), decltype(of_grad)> update(count, lr, beta1, beta2, eps,
                                                               weight_decay);
    for_each_run(context, update, param, exp_avg, exp_avg_sq, grad);
  };
  if (grad.dtype() == param.dtype()) {
    uo::dispatch(uo::kFloats, param.dtype(), [&](auto zero) { run(zero, zero); });
  } else {
    uo::dispatch(kHalves, grad.dtype(), [&](auto zero) { run(0.0f, zero); });
  }
}
UO_KERNEL(adamw_, uo::kFloats, uo::kStrided);

}  // namespace
