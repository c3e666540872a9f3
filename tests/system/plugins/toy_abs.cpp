// A vendor's kernel for the built-in abs. It says when it runs.
#include <unified_ops/kernel.h>

#include <cmath>

void toy_abs(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  context.launch([in = x.data<float>(), to = out.data<float>(), count = x.numel()](void*) {
    std::puts("toy kernel");
    std::fflush(stdout);
    for (int64_t i = 0; i < count; ++i) to[i] = std::fabs(in[i]);
  });
}
UO_KERNEL(toy_abs);
