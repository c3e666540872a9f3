// Paddle's CUDA stream. It is a library of its own, since only this needs CUDA's headers.
#include "paddle/phi/api/include/tensor.h"

// Paddle gives the stream of the current device, wherever the tensor is.
extern "C" __attribute__((visibility("default"))) const char* uo_cuda_stream(int device,
                                                                             void** stream) {
  if (const cudaError_t error = cudaSetDevice(device)) return cudaGetErrorString(error);
  *stream = paddle::Tensor().stream();
  return nullptr;
}
