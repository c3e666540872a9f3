// What the bridge needs of torch_npu. npu.cpp is built apart, so the bridge does not link to it.
#ifndef UNIFIED_OPS_TORCH_NPU_H_
#define UNIFIED_OPS_TORCH_NPU_H_

#include <ATen/core/Tensor.h>
#include <unified_ops/abi.h>

namespace uo::torch_bridge {

struct Npu {
  // Passes to CANN the settings that phase 1 reads, and returns the current stream.
  void* (*begin)();
  // Puts `work` in the current device's task queue. It owns `work`.
  void (*launch)(const UoLaunch& work, void* stream);
  // A dense tensor. torch_npu may give another format than `format`, if the shape does not suit it.
  at::Tensor (*empty)(at::IntArrayRef shape, const at::TensorOptions& options, int32_t format);
  // Returns UO_FORMAT_PLAIN or the private aclFormat. For a private one, sets `storage_shape` too.
  int32_t (*format)(const at::Tensor& tensor, std::vector<int64_t>& storage_shape);
  at::Tensor (*to_plain)(const at::Tensor& tensor);
  bool (*is_capturing)();
};

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_NPU_H_
