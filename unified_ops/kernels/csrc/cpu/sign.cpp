// sign.
#include "half_bits.h"

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void sign(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  if (is_half(x.dtype())) {
    const auto bits_of = [&](float value) -> int16_t {
      return x.dtype() == UO_BFLOAT16 ? uo::BFloat16(value).bits : uo::Float16(value).bits;
    };
    const auto element = [one = bits_of(1), infinity = bits_of(__builtin_inff())](auto bits) {
      const auto magnitude = bits & 0x7fff;
      return (magnitude == 0) | (magnitude > infinity) ? decltype(bits){}
                                                       : (bits ^ magnitude) | one;
    };
    return for_each_bits(context, element, x, out);
  }
  const auto element = [](auto x) { return uo::sign(x); };
  uo::for_each_element(context, kWideFloats | uo::kSignedIntegers, element, x, out);
}
UO_KERNEL(sign, kTypes, uo::kStrided);

}  // namespace
