// The functions of torch that the kernels need, and that torch marks as private or unsafe.
//
// Like the base class in autograd.cpp, most come from torch's own header, so a release that
// changes one fails to compile. internals.py lists the proven releases.
#ifndef UNIFIED_OPS_TORCH_INTERNALS_H_
#define UNIFIED_OPS_TORCH_INTERNALS_H_

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

// Declared here because ATen/autocast_mode.h includes every operator's header, which would double
// the time of a first import. With a torch release that changes them, the bridge fails to link.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}  // namespace at::autocast

namespace uo::torch_bridge::internals {

// The low precision of autocast on that kind of device, if autocast is on there.
inline std::optional<c10::ScalarType> autocast_dtype(c10::DeviceType kind) {
  const bool is_known =
      kind == at::kCPU || kind == at::kCUDA || kind == at::kXPU || kind == at::kPrivateUse1;
  if (!is_known || !at::autocast::is_autocast_enabled(kind)) return std::nullopt;
  return at::autocast::get_autocast_dtype(kind);
}

// `at::empty` on the CPU, without the dispatcher.
inline at::Tensor empty(at::IntArrayRef shape, c10::ScalarType type) {
  return at::detail::empty_cpu(shape, type);
}

inline at::Tensor over(c10::Storage storage, at::IntArrayRef shape, c10::ScalarType type) {
  at::Tensor tensor = empty({0}, type);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return tensor;
}

// Forward mode has one level. torch.func nests it by wrapping tensors.
inline bool has_tangent(const at::Tensor& tensor) { return tensor._fw_grad(/*level=*/0).defined(); }

inline void bump_version(const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

}  // namespace uo::torch_bridge::internals

#endif  // UNIFIED_OPS_TORCH_INTERNALS_H_
