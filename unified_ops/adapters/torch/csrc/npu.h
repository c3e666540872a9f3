// What the bridge needs of torch_npu. npu.cpp is built apart, so the bridge does not link to it.
#ifndef UNIFIED_OPS_TORCH_NPU_H_
#define UNIFIED_OPS_TORCH_NPU_H_

#include <ATen/core/Tensor.h>
#include <unified_ops/abi.h>

namespace uo::torch_bridge {

struct Npu {
  // Puts `work` in the current device's task queue, for the current stream. It owns `work`.
  void (*launch)(const UoLaunch& work);
  // UO_FORMAT_PLAIN, or else the private aclFormat, and then the shape of the storage too.
  int32_t (*format)(const at::Tensor& tensor, std::vector<int64_t>& storage_shape);
  at::Tensor (*to_plain)(const at::Tensor& tensor);
};

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_NPU_H_
