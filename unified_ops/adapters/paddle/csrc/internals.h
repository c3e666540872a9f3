// Everything that the bridge uses of Paddle beyond its API for custom ops. ../internals.py lists
// the releases on which it is tested. All of it comes from the installed headers, so a change in
// Paddle causes a compile error and not a wrong result.
#ifndef UNIFIED_OPS_PADDLE_INTERNALS_H_
#define UNIFIED_OPS_PADDLE_INTERNALS_H_

#include <bridge/python_object.h>

#include <cstring>
#include <optional>

#include "paddle/common/flags.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/api/profiler/event_tracing.h"
#include "paddle/phi/backends/custom/custom_context.h"
#include "paddle/phi/backends/device_manager.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"
#include "paddle/phi/core/platform/profiler/mem_tracing.h"
#include "paddle/phi/core/storage_properties.h"
#include "paddle/utils/pybind.h"

namespace uo::paddle_bridge {

using bridge::Object;
using paddle::Tensor;

// Paddle's pybind11 caster is built from these three functions. We do not use the caster itself,
// because it copies the tensor and changes `operants_mode()`.
inline bool is_tensor(PyObject* object) { return paddle::pybind::PyCheckTensor(object); }
inline Tensor& tensor_of(PyObject* object) { return paddle::pybind::CastPyArg2Tensor(object, 0); }
inline Object object_of(const Tensor& tensor) { return Object(paddle::pybind::ToPyObject(tensor)); }

// Running a custom op changes this flag and does not restore it. Some native ops then lose their
// higher-order gradients.
inline std::string& operants_mode() {
  static std::string& mode = []() -> std::string& {
    const auto& flags = phi::GetExportedFlagInfoMap();
    const auto found = flags.find("tensor_operants_mode");
    if (found == flags.end()) throw std::runtime_error("FLAGS_tensor_operants_mode is missing");
    paddle::get<std::string>(found->second.default_value);  // It throws for any other type.
    return *static_cast<std::string*>(found->second.value_ptr);
  }();
  return mode;
}

inline phi::DenseTensor& dense(const Tensor& tensor) {
  return *static_cast<phi::DenseTensor*>(tensor.impl().get());
}

inline bool is_profiling_memory() { return paddle::platform::RecordMemEvent::IsEnabled(); }

// Shows its own lifetime as an operator in Paddle's profiler, such as "unified_ops::rms_norm" or
// "acme::softplus backward". It builds the name only while the profiler is on.
class ProfilerEvent {
 public:
  static constexpr const char* kBackward = " backward";

  explicit ProfilerEvent(const char* op, const char* suffix = "") {
    if (!phi::RecordEvent::IsEnabled()) return;
    const std::string prefix = std::strstr(op, "::") ? "" : "unified_ops::";
    event_.emplace(prefix + op + suffix, phi::TracerEventType::Operator, /*level=*/1);
  }

 private:
  std::optional<phi::RecordEvent> event_;
};

// Makes a custom device the current one, and returns its stream.
inline void* stream_of(const phi::DeviceContext& device) {
  phi::DeviceManager::SetDevice(device.GetPlace());
  return static_cast<const phi::CustomContext&>(device).stream();
}

// The private storage format of a tensor. Null if it has none, or if its aclFormat means plain
// rows.
inline const phi::NPUStorageProperties* private_format(const phi::DenseTensor& tensor) {
  if (!tensor.storage_properties_initialized()) return nullptr;
  const auto& storage = tensor.storage_properties<phi::NPUStorageProperties>();
  return storage.storage_format <= 2 || storage.storage_format == 30 ? nullptr : &storage;
}

inline void set_private_format(phi::DenseTensor& tensor, int32_t format, const phi::DDim& tiles) {
  auto storage = std::make_unique<phi::NPUStorageProperties>();
  storage->storage_format = format;
  storage->storage_dims = tiles;
  tensor.set_storage_properties(std::move(storage));
}

inline Tensor without_private_format(const Tensor& tensor) {
  return paddle::experimental::npu_identity(tensor, -1);
}

// Returns `tensor` in plain rows. On the CPU, the predictor does not convert the tensors in a
// custom op's list, so they may still be in one of oneDNN's blocked layouts.
inline Tensor without_onednn_layout(const Tensor& tensor) {
  if (!tensor.has_allocation() || tensor.layout() != phi::DataLayout::ONEDNN) return tensor;
  const phi::KernelKey key(phi::Backend::CPU, phi::DataLayout::ALL_LAYOUT, tensor.dtype());
  const auto plain = std::make_shared<phi::DenseTensor>();
  plain->Resize(tensor.dims()).set_type(tensor.dtype());
  phi::KernelContext context(
      paddle::experimental::DeviceContextPool::Instance().GetMutable(phi::CPUPlace()));
  context.EmplaceBackInput(&dense(tensor));
  context.EmplaceBackAttr(static_cast<int>(phi::DataLayout::ALL_LAYOUT));
  context.EmplaceBackOutput(plain.get());
  phi::KernelFactory::Instance()
      .SelectKernelOrThrowError("onednn_to_paddle_layout", key)
      .kernel(&context);
  return Tensor(std::make_shared<phi::DenseTensor>(
      plain->Holder(), phi::DenseTensorMeta(plain->dtype(), plain->dims(), phi::DataLayout::NCHW,
                                            plain->meta().offset)));
}

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_INTERNALS_H_
