// Element functions that are compiled both for the CPU and for a GPU.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::Types<int8_t, int64_t>{};

void difference(uo::Context& context, uo::Tensor x, uo::Tensor y, uo::Tensor out) {
  uo::for_each_element(context, kTypes, [] UO_ELEMENT(auto x, auto y) { return x - y; }, x, y, out);
}
UO_KERNEL(difference, kTypes, uo::kStrided);

void difference_(uo::Context& context, uo::Tensor x, uo::Tensor y) { difference(context, x, y, x); }
UO_KERNEL(difference_, kTypes, uo::kStrided);

template <class V>
UO_ELEMENT V named_function(int64_t which, V x) {
  // clang-format off
  switch (which) {
    case 0: return uo::exp(x);
    case 1: return uo::log(x);
    case 2: return uo::log1p(x);
    case 3: return uo::tanh(x);
    case 4: return uo::erf(x);
    case 5: return uo::sqrt(x);
    case 6: return uo::sigmoid(x);
    case 7: return uo::normal_cdf(x);
    case 8: return uo::sign(x);
    case 9: return uo::copysign(uo::like(x, 2), -x);
    case 10: return uo::min(uo::like(x, 1), uo::max(uo::like(x, -1), x));
    case 11: return uo::polynomial(uo::abs(x), 1, 2, 3);
    default: return (x > 1) & ~(x > 3) ? x * 0.5 : 0;
  }
  // clang-format on
}

void maths(uo::Context& context, uo::Tensor x, int64_t which, uo::Tensor out) {
  const auto element = [which] UO_ELEMENT(auto x) { return named_function(which, x); };
  uo::for_each_element(context, uo::Types<float, double>{}, element, x, out);
}
UO_KERNEL(maths, UO_FLOAT32, UO_FLOAT64);

// A plain int8_t would be promoted before the shift, and a comparison would give one.
struct Narrow {
  template <class V>
  UO_ELEMENT V operator()(V x) const {
    return ((x + x) >> 1) + (x < 0);
  }
};

void narrow(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  uo::for_each_element(context, uo::Types<int8_t>{}, Narrow{}, x, out);
}
UO_KERNEL(narrow, UO_INT8);

}  // namespace
