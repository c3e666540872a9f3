// The host code. It divides the work among the cores, and adds the launch to the framework's queue.
#include "axpy.h"

#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

// A core holds six tiles, two for each tensor. In float32 they take 96 KiB of its 192 KiB.
constexpr uint64_t kTile = 4096;
// Each core's part starts at a multiple of 512 bytes, because aligned copies are the fastest.
constexpr uint64_t kGrain = 256;

uint64_t divide_up(uint64_t count, uint64_t size) { return (count + size - 1) / size; }

AxpyType type_of(UoDType dtype) {
  if (dtype == UO_FLOAT32) return AxpyType::kFloat32;
  return dtype == UO_FLOAT16 ? AxpyType::kFloat16 : AxpyType::kBFloat16;
}

}  // namespace

void axpy(uo::Context& context, uo::Tensor x, uo::Tensor y, double alpha, uo::Tensor out) {
  const uint64_t total = out.numel();
  if (total == 0) return;

  // Ask on every call, because the framework may limit the cores that a stream uses.
  uint32_t available = 0;
  if (const int status = axpy_vector_cores(&available); status != 0 || available == 0) {
    uo::fail(UO_RUNTIME_ERROR, "CANN reports no vector cores, with status %d", status);
  }
  const uint64_t per_core = divide_up(divide_up(total, available), kGrain) * kGrain;
  const auto cores = static_cast<uint32_t>(divide_up(total, per_core));
  const AxpyTiling tiling{total, per_core, static_cast<uint32_t>(std::min(per_core, kTile)),
                          static_cast<float>(alpha)};

  // The lambda may run after this function returns, so it must capture values and no uo::Tensor.
  context.launch([=, type = type_of(x.dtype()), x = x.raw_data(), y = y.raw_data(),
                  out = out.raw_data()](void* stream) {
    axpy_launch(type, cores, stream, x, y, out, tiling);
  });
}
UO_KERNEL(axpy, UO_FLOAT32, UO_FLOAT16, UO_BFLOAT16);
