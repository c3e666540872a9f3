// The kernels of plugin.py.
#include <unified_ops/kernel.h>

#include <cmath>

void wave(uo::Tensor x, uo::Tensor out) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data<float>()[i] = x.data<float>()[i] * std::sin(x.data<float>()[i]);
  }
}
UO_KERNEL(wave);

void blend(uo::Tensor average, uo::Tensor x) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    average.data<float>()[i] = (average.data<float>()[i] + x.data<float>()[i]) / 2;
  }
}
UO_KERNEL(blend);
