// torch's own ops on the simulated `npu`: memory and views here, and everything else on the CPU.
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>
#include <torch_npu/stand_in.h>

#include "torch_queue.h"
#include "torch_tiles.h"

namespace aclsim {
namespace {

using at::Tensor;

at::Tensor empty_strided(at::IntArrayRef shape, at::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(shape, strides, c10::GetAllocator(at::kPrivateUse1),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

at::Tensor empty(at::IntArrayRef shape, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  const Tensor like = at::detail::empty_meta(shape, dtype, layout, {}, {}, format);
  return empty_strided(shape, like.strides(), dtype, layout, device, pinned);
}

// The same memory as a CPU tensor.
Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

// The part of `matrix` that `view` selects. `matrix` is the plain copy of the view's tiled storage.
Tensor part_of(const Tensor& matrix, const Tensor& view) {
  return matrix.as_strided(view.sizes(), view.strides(), view.storage_offset());
}

// A copy to the device, or within one, is queued like any other op.
Tensor copy_from(const Tensor& from, const Tensor& to, bool) {
  if (to.numel() == 0) return to;
  if (TiledStorage* tiled = TiledStorage::of(from)) {
    synchronize(from.device().index());
    return to.copy_(part_of(tiled->read(from.scalar_type()), from));
  }
  if (TiledStorage* tiled = TiledStorage::of(to)) {
    synchronize(to.device().index());
    const Tensor matrix = tiled->read(to.scalar_type());
    part_of(matrix, to).copy_(from);
    return tiled->write(matrix), to;
  }
  if (to.is_cpu() || (!from.is_cpu() && from.device() != to.device())) {
    synchronize(from.device().index());
    if (!to.is_cpu()) synchronize(to.device().index());
    on_host(to).copy_(on_host(from));
    return to;
  }
  using Pair = std::pair<Tensor, Tensor>;
  const c10::DeviceGuard guard(to.device());
  const Pair pair(on_host(to), from.is_cpu() ? from.detach().clone() : on_host(from));
  TaskQueue::get().push([pair, stream = current_stream()] {
    const auto run = [](void* owned) {
      const std::unique_ptr<Pair> pair(static_cast<Pair*>(owned));
      const c10::InferenceMode as_given(pair->first.is_inference());
      pair->first.copy_(pair->second);
    };
    check(aclsimLaunch(run, new Pair(pair), stream));
  });
  return to;
}

const Tensor& resize(const Tensor& tensor, at::IntArrayRef shape, std::optional<at::MemoryFormat>) {
  if (tensor.sizes() == shape) return tensor;
  const Tensor fresh = empty(shape, tensor.scalar_type(), {}, tensor.device(), {}, {});
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(fresh.storage());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, fresh.strides(), 0);
  return tensor;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

void on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::native::cpu_fallback(op, stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_from_and_resize);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<on_cpu>());
}

TORCH_LIBRARY(aclsim, library) {
  library.def("format_cast", at_npu::native::npu_format_cast);
  library.def("format_of", at_npu::native::get_npu_format);
}

}  // namespace aclsim
