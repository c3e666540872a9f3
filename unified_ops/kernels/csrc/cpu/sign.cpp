// sign.
#include <unified_ops/kernel.h>

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void sign(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  uo::for_each_element(context, kTypes, [](auto x) { return uo::sign(x); }, x, out);
}
UO_KERNEL(sign, kTypes, uo::kStrided);

}  // namespace
