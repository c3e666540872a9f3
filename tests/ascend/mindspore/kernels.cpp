// Ascend kernels that let a test steer MindSpore's launch queue and its workspaces.
#include <unified_ops/aclnn.h>
#include <unistd.h>

#include <cstdlib>

// Holds up the launch queue until a byte arrives on `pipe`, or until that is closed.
void gate(uo::Context& ctx, uo::Tensor x, int64_t pipe, uo::Tensor out) {
  ctx.launch([pipe](void*) {
    char byte;
    if (read(static_cast<int>(pipe), &byte, 1) < 0) std::abort();
  });
  UO_ACLNN(ctx, aclnnAbs, x, out);
}
UO_KERNEL(gate, uo::kStrided);

// |x|, by way of a scratch tensor. It takes more workspace at every call.
void greedy(uo::Context& ctx, uo::Tensor x, uo::Tensor out) {
  static size_t calls = 0;
  ctx.workspace(++calls * 4096);
  const uo::aclnn::View magnitude = uo::aclnn::scratch(ctx, x.shape(), x.dtype());
  UO_ACLNN(ctx, aclnnAbs, x, magnitude);
  UO_ACLNN(ctx, aclnnAbs, magnitude, out);
}
UO_KERNEL(greedy, uo::kStrided);
