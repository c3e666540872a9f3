// What `Context::launch` adds under nvcc: the right GPU, and a check of what was launched.
#ifndef UNIFIED_OPS_KERNEL_CUDA_LAUNCH_H_
#define UNIFIED_OPS_KERNEL_CUDA_LAUNCH_H_

#include <cuda_runtime_api.h>
#include <unified_ops/kernel/error.h>

#include <type_traits>
#include <utility>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

inline void check_cuda(cudaError_t code) {
  if (code == cudaSuccess) return;
  cudaGetLastError();  // Clear the error, or the next launch would report it.
  fail(UO_RUNTIME_ERROR, "the CUDA launch failed: %s (%s)", cudaGetErrorString(code),
       cudaGetErrorName(code));
}

// Makes a GPU the thread's current device, and restores the previous one on destruction.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index) : index_(index) {
    check_cuda(cudaGetDevice(&before_));
    // Set it even if the index is unchanged: a new thread has no context, and the driver's
    // functions need one.
    check_cuda(cudaSetDevice(index));
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu() {
    if (before_ != index_) cudaSetDevice(before_);
  }

 private:
  int index_, before_ = 0;
};

template <class Work>
struct OnGpu {
  Work work;
  int index;

  long long operator()(void* erased) {
    const auto stream = static_cast<cudaStream_t>(erased);
    const CurrentGpu current(index);
    cudaGetLastError();  // Clear any error left by an earlier call that threw.
    long long code = 0;
    if constexpr (std::is_void_v<decltype(work(stream))>) {
      work(stream);
    } else if constexpr (std::is_same_v<decltype(work(stream)), cudaError_t>) {
      check_cuda(work(stream));
    } else {
      code = work(stream);
    }
    check_cuda(cudaGetLastError());
    return code;
  }
};

template <class Work>
OnGpu<Work> on_device(UoDevice device, Work work) {
  if (device.type != UO_DEVICE_CUDA) {
    fail(UO_VALUE_ERROR, "nvcc compiled this kernel, but the call is on no GPU. Give it as cuda=");
  }
  return {std::move(work), device.index};
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_CUDA_LAUNCH_H_
