// abs.
#include <unified_ops/kernel.h>

#include <cmath>

namespace {

void abs(uo::Tensor x, uo::Tensor out) {
  uo::dispatch(uo::kFloats | uo::kSignedIntegers, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const T* in = x.data<T>();
    T* result = out.data<T>();
    for (int64_t i = 0; i < x.numel(); ++i) result[i] = std::abs(uo::Compute<T>{in[i]});
  });
}
UO_KERNEL(abs, uo::kFloats | uo::kSignedIntegers);

}  // namespace
