// sign.
#include "../common/half_bits.h"

namespace {

constexpr auto kTypes = uo::kFloats | uo::kSignedIntegers;

void sign(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  if (is_half(x.dtype())) {
    const auto bits_of = [&](float value) -> int16_t {
      return x.dtype() == UO_BFLOAT16 ? uo::BFloat16(value).bits : uo::Float16(value).bits;
    };
    // Negated modulo 2^15, the bits of zero and of NaN are the only ones below those of infinity.
    const int16_t lowest = -bits_of(__builtin_inff()) & 0x7fff;
    const auto element = [one = bits_of(1), lowest](auto bits) {
      return (-bits & 0x7fff) < lowest ? decltype(bits){} : (bits & int16_t{-0x8000}) | one;
    };
    return for_each_bits(context, element, x, out);
  }
  const auto element = [](auto x) { return uo::sign(x); };
  uo::for_each_element(context, kWideFloats | uo::kSignedIntegers, element, x, out);
}
UO_KERNEL(sign, kTypes, uo::kStrided);

}  // namespace
