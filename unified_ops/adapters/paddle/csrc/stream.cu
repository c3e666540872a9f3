// Finds Paddle's CUDA stream. This is a separate library, because nothing else needs CUDA's
// headers.
#include "paddle/phi/api/include/tensor.h"

// Paddle returns the stream of the current device, whichever device the tensor is on.
extern "C" __attribute__((visibility("default"))) const char* uo_cuda_stream(int device,
                                                                             void** stream) {
  if (const cudaError_t error = cudaSetDevice(device)) return cudaGetErrorString(error);
  *stream = paddle::Tensor().stream();
  return nullptr;
}
