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
