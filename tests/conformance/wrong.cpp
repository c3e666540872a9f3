// Kernels of 2 * x, each with a mistake that the kit must find.
#include <unified_ops/kernel.h>

#include <csignal>
#include <cstdlib>

namespace {

void doubled(uo::Tensor x, uo::Tensor out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out.data<float>()[i] = 2 * x.data<float>()[i];
}

void bad_tail(uo::Tensor x, uo::Tensor out) { doubled(x, out, x.numel() / 8 * 8); }
UO_KERNEL(bad_tail);

void overrun(uo::Tensor x, uo::Tensor out) {
  doubled(x, out, x.numel());
  if (x.numel()) out.data<float>()[x.numel()] = 0;
}
UO_KERNEL(overrun);

void writes_its_input(uo::Tensor x, uo::Tensor out) {
  doubled(x, out, x.numel());
  doubled(x, x, x.numel());
}
UO_KERNEL(writes_its_input);

void ignores_strides(uo::Tensor x, uo::Tensor out) { doubled(x, out, x.numel()); }
UO_KERNEL(ignores_strides, uo::kStrided);

void wrong_signature(uo::Tensor, double, uo::Tensor) {}
UO_KERNEL(wrong_signature);

void faults(uo::Tensor x, uo::Tensor out) {
  if (x.numel() == 32) std::raise(SIGSEGV);
  doubled(x, out, x.numel());
}
UO_KERNEL(faults);

void aborts(uo::Tensor x, uo::Tensor out) {
  if (x.numel() == 32) std::abort();
  doubled(x, out, x.numel());
}
UO_KERNEL(aborts);

// This one is right, for the tests of which calls a kernel gets.
void right(uo::Tensor x, uo::Tensor out) { doubled(x, out, x.numel()); }
UO_KERNEL(right);

}  // namespace
