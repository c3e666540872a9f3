// Kernels that launch by hand.
#include <unified_ops/kernel.h>

namespace {

__global__ void reverse(const float* from, float* to, int64_t count) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < count) to[at] = from[count - 1 - at];
}

// Reverses into a workspace, and copies from there.
void flipped(uo::Context& context, uo::Tensor x, int64_t threads, uo::Tensor out) {
  const int64_t count = x.numel();
  if (count == 0) return;
  const float* from = x.data<float>();
  float* to = out.data<float>();
  auto* staged = static_cast<float*>(context.workspace(count * sizeof(float)));
  context.launch([=](cudaStream_t stream) {
    reverse<<<(count + threads - 1) / threads, threads, 0, stream>>>(from, staged, count);
  });
  context.launch([=](cudaStream_t stream) {
    return cudaMemcpyAsync(to, staged, count * sizeof(float), cudaMemcpyDeviceToDevice, stream);
  });
}
UO_KERNEL(flipped);

void greedy(uo::Context& context, uo::Tensor, uo::Tensor) { context.workspace(size_t{1} << 50); }
UO_KERNEL(greedy);

}  // namespace
