// add_rms_norm_quant.
#include "../norms/normalization.h"
#include "quantized_rows.h"

namespace {

using uo::Row;

// `smooth` is one row, or none.
template <class T, class P, class... Smooth>
struct Rows {
  void operator()(Row<const T> x, Row<const T> residual, Row<const P> gamma,
                  Row<const Smooth>... smooth, uo::Sink<int8_t> y, Row<float> scale, Row<T> total,
                  uo::Scratch<T> values) const {
    uo::map([](auto x, auto residual, auto& total) { total = x + residual; }, x, residual, total);
    // Normalise the total after it is rounded to T, as add_rms_norm does.
    const auto stored = total.as_input().without_prefetch();
    const uo::Compute<T> rstd = reciprocal_deviation(Energy::over(stored, [] {}) / x.size(), eps);
    const auto value = [=](auto total, auto... factors) {
      return ((total * rstd) * ... * factors);
    };
    quantize_results(y, scale[0], values, value, stored, gamma.without_prefetch(),
                     smooth.without_prefetch()...);
  }

  double eps;
};

void add_rms_norm_quant(uo::Context& context, uo::Tensor x, uo::Tensor residual, uo::Tensor gamma,
                        std::optional<uo::Tensor> smooth, double eps, uo::Tensor y,
                        uo::Tensor scale, uo::Tensor total) {
  const Column scales(scale);
  dispatch_with_parameters(x.dtype(), gamma.dtype(), [&](auto data, auto parameter) {
    using T = decltype(data);
    using P = decltype(parameter);
    if (smooth) {
      return uo::for_each_row(context, 1, Rows<T, P, T>{eps}, x, residual, gamma, *smooth, y,
                              scales.tensor(), total);
    }
    uo::for_each_row(context, 1, Rows<T, P>{eps}, x, residual, gamma, y, scales.tensor(), total);
  });
}
UO_KERNEL(add_rms_norm_quant, uo::kFloats, uo::kStrided);

}  // namespace
