// CUDA kernels for a random op, and for one whose result's size and number depend on the data.
#include <unified_ops/kernel.h>

namespace {

__global__ void draw(uo::Generator generator, float* to, int64_t count) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < count) to[at] = generator.uniform(at);
}

void noise(uo::Context& context, uo::Tensor, uo::Generator generator, uo::Tensor out) {
  if (out.numel() == 0) return;
  context.launch([generator, to = out.data<float>(), count = out.numel()](cudaStream_t stream) {
    draw<<<(count + 127) / 128, 128, 0, stream>>>(generator, to, count);
  });
}
UO_KERNEL(noise);

__global__ void keep_positive(const float* from, int64_t count, float* to, int64_t* kept) {
  *kept = 0;
  for (int64_t at = 0; at < count; ++at) {
    if (from[at] > 0) to[(*kept)++] = from[at];
  }
}

void sieved(uo::Context& context, uo::Tensor x, uo::Tensor out, uo::Result<int64_t> dropped) {
  const float* from = x.data<float>();
  float* to = out.data<float>();
  auto* kept = static_cast<int64_t*>(context.workspace(sizeof(int64_t)));
  int64_t* size = uo::final_shape(context, out);
  context.launch([=, count = x.numel()](cudaStream_t stream) {
    keep_positive<<<1, 1, 0, stream>>>(from, count, to, kept);
    cudaMemcpyAsync(size, kept, sizeof *size, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    dropped.set(count - *size);
  });
}
UO_KERNEL(sieved);

}  // namespace
