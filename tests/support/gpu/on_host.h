// Enough of CUDA for a C++ compiler to run the GPU's element driver, one thread after another.
#include <math.h>
#include <string.h>
#include <unified_ops/abi.h>

#define __CUDACC__
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define UO_DEVICE_CUDA UO_DEVICE_CPU

enum cudaError_t { cudaSuccess };
using cudaStream_t = struct Stream*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return ""; }
inline const char* cudaGetErrorName(cudaError_t) { return ""; }

static struct {
  unsigned x;
} blockIdx, threadIdx;

// `kernel<<<a, b, c, d>>>(...)` is rewritten as `(Grid{a, b, c, d} * kernel)(...)`.
struct Grid {
  unsigned blocks, threads, shared_bytes;
  cudaStream_t stream;

  template <class... P>
  auto operator*(void (*kernel)(P...)) const {
    return [*this, kernel](const P&... values) {
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(values...);
      }
    };
  }
};
