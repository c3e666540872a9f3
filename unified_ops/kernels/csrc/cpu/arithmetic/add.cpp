// add, and add_, which is the same loop with x for its result.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void add(uo::Context& context, uo::Tensor x, uo::Tensor y, uo::Scalar alpha, uo::Tensor out) {
  uo::dispatch(kTypes, x.dtype(), [&](auto zero) {
    if (std::is_integral_v<decltype(zero)> && alpha.is_floating()) {
      uo::fail(UO_TYPE_ERROR, "'alpha' is %g, but must be an int for integers", alpha.to<double>());
    }
    using T = decltype(zero);
    const auto element = [factor = alpha.to<uo::Compute<T>>()](auto x, auto y) {
      return uo::fma(y, uo::like(y, factor), x);
    };
    uo::for_each_element(context, uo::Types<T>{}, element, x, y, out);
  });
}
UO_KERNEL(add, kTypes, uo::kStrided);

void add_(uo::Context& context, uo::Tensor x, uo::Tensor y, uo::Scalar alpha) {
  add(context, x, y, alpha, x);
}
UO_KERNEL(add_, kTypes, uo::kStrided);

}  // namespace
