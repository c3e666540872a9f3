// swiglu_quant.
#include "../activations/gated.h"
#include "quantized_rows.h"

namespace {

using uo::Row;

// `y` comes first, since the scratch is as long as the first row. `smooth` is one row, or none.
template <class T, class... Smooth>
struct Rows {
  void operator()(uo::Sink<int8_t> y, Row<float> scale, Row<const T> x, Row<const Smooth>... smooth,
                  uo::Scratch<T> values) const {
    const auto value = [](auto gate, auto up, auto... smooth) {
      return (gated<T>(gate, up) * ... * smooth);
    };
    quantize_results(y, scale[0], values, value, x.slice(0, y.size()), x.slice(y.size(), y.size()),
                     smooth.without_prefetch()...);
  }
};

void swiglu_quant(uo::Context& context, uo::Tensor x, std::optional<uo::Tensor> smooth,
                  uo::Tensor y, uo::Tensor scale) {
  const Column scales(scale);
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    if (smooth) return uo::for_each_row(context, 1, Rows<T, T>{}, y, scales.tensor(), x, *smooth);
    uo::for_each_row(context, 1, Rows<T>{}, y, scales.tensor(), x);
  });
}
UO_KERNEL(swiglu_quant, uo::kFloats, uo::kStrided);

}  // namespace
