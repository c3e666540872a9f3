// mul.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void mul(uo::Context& context, uo::Tensor x, uo::Tensor y, uo::Tensor out) {
  uo::for_each_element(context, kTypes, [](auto x, auto y) { return x * y; }, x, y, out);
}
UO_KERNEL(mul, kTypes, uo::kStrided);

}  // namespace
