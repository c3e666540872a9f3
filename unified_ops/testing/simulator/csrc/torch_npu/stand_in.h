// The part of torch_npu's interface that unified_ops uses. torch_device.cpp implements it.
#ifndef ACLSIM_TORCH_NPU_STAND_IN_H_
#define ACLSIM_TORCH_NPU_STAND_IN_H_

#include <ATen/core/Tensor.h>

#include <functional>

namespace c10_npu {

struct NPUStream {
  // With `need_empty`, it first drains the task queue.
  void* stream(bool need_empty = true) const;
  void* handle;
};

NPUStream getCurrentNPUStream();

// The stand-in never captures a graph.
enum class CaptureStatus { None };
inline CaptureStatus currentStreamCaptureStatusMayInitCtx() { return CaptureStatus::None; }

}  // namespace c10_npu

namespace at_npu::native {

struct OpCommand {
  // These do nothing. The bridge runs a legacy operator only to start torch_npu's compiler, and the
  // stand-in has none.
  OpCommand& Name(const std::string&) { return *this; }
  OpCommand& Input(const at::Tensor&) { return *this; }
  OpCommand& Output(at::Tensor&) { return *this; }
  void Run() {}

  static void RunOpApiV2(const std::string& name, const std::function<int()>& task);
};

int64_t get_npu_format(const at::Tensor& tensor);
std::vector<int64_t> get_npu_storage_sizes(const at::Tensor& tensor);
at::Tensor empty_with_format(at::IntArrayRef shape, const at::TensorOptions& options,
                             int64_t format, bool keep_format = false);
at::Tensor npu_format_cast(const at::Tensor& tensor, int64_t format);

}  // namespace at_npu::native

#endif  // ACLSIM_TORCH_NPU_STAND_IN_H_
