// Working on the bits of floating-point data, which saves converting half precision and back.
#ifndef UNIFIED_OPS_CPU_HALF_BITS_H_
#define UNIFIED_OPS_CPU_HALF_BITS_H_

#include <unified_ops/kernel.h>

namespace {

constexpr uo::Types<uo::BFloat16, uo::Float16> kHalves;
constexpr uo::Types<float, double> kWideFloats;

inline bool is_half(UoDType dtype) { return dtype == UO_BFLOAT16 || dtype == UO_FLOAT16; }

// Sets the bits of `out` to `function(vector of the bits of x)`, as int16.
template <class Function>
void for_each_bits(uo::Context& context, Function function, uo::Tensor x, uo::Tensor out) {
  UoTensor from = *x.raw(), to = *out.raw();
  from.dtype = to.dtype = UO_INT16;
  uo::for_each_element(context, uo::Types<int16_t>{}, function, uo::Tensor(&from), uo::Tensor(&to));
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_HALF_BITS_H_
