// Paddle's tensors as the runtime sees them, and what a place lends to a kernel.
#ifndef UNIFIED_OPS_PADDLE_DEVICE_H_
#define UNIFIED_OPS_PADDLE_DEVICE_H_

#include <Python.h>
#include <bridge/openmp.h>
#include <bridge/python_object.h>

#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/api/include/tensor.h"
#include "paddle/phi/backends/custom/custom_context.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/storage_properties.h"

// Their own headers would bring in pybind11 and every device's, and so double the compile time.
namespace paddle::pybind {
bool PyCheckTensor(PyObject* object);
PyObject* ToPyObject(const Tensor& tensor, bool none_if_uninitialised);
struct TensorObject {
  PyObject_HEAD Tensor tensor;
};
}  // namespace paddle::pybind

namespace phi {
class DeviceManager {
 public:
  static void SetDevice(const Place& place);
};
}  // namespace phi

namespace uo::paddle_bridge {

using bridge::Object;
using paddle::Tensor;

constexpr std::pair<UoDType, phi::DataType> kDtypes[] = {
    {UO_FLOAT32, phi::DataType::FLOAT32},
    {UO_BFLOAT16, phi::DataType::BFLOAT16},
    {UO_FLOAT16, phi::DataType::FLOAT16},
    {UO_FLOAT64, phi::DataType::FLOAT64},
    {UO_INT64, phi::DataType::INT64},
    {UO_INT32, phi::DataType::INT32},
    {UO_INT16, phi::DataType::INT16},
    {UO_INT8, phi::DataType::INT8},
    {UO_UINT8, phi::DataType::UINT8},
    {UO_UINT16, phi::DataType::UINT16},
    {UO_UINT32, phi::DataType::UINT32},
    {UO_UINT64, phi::DataType::UINT64},
    {UO_BOOL, phi::DataType::BOOL},
    {UO_COMPLEX64, phi::DataType::COMPLEX64},
    {UO_COMPLEX128, phi::DataType::COMPLEX128},
    {UO_FLOAT8_E4M3FN, phi::DataType::FLOAT8_E4M3FN},
    {UO_FLOAT8_E5M2, phi::DataType::FLOAT8_E5M2}};

// Zero for one that we lack.
inline UoDType our_dtype(phi::DataType dtype) {
  for (const auto& [ours, theirs] : kDtypes) {
    if (theirs == dtype) return ours;
  }
  return 0;
}

inline phi::DataType their_dtype(UoDType dtype) {
  for (const auto& [ours, theirs] : kDtypes) {
    if (ours == dtype) return theirs;
  }
  throw std::runtime_error("Paddle lacks the dtype of a result");
}

inline bool is_floating(UoDType dtype) { return dtype >= UO_FLOAT16 && dtype <= UO_BFLOAT16; }

inline Tensor& tensor_of(PyObject* object) {
  return reinterpret_cast<paddle::pybind::TensorObject*>(object)->tensor;
}

inline Object object_of(const Tensor& tensor) {
  return Object(paddle::pybind::ToPyObject(tensor, false));
}

inline phi::DenseTensor& dense(const Tensor& tensor) {
  return *static_cast<phi::DenseTensor*>(tensor.impl().get());
}

inline void* data_of(const Tensor& tensor) {
  return tensor.numel() && dense(tensor).initialized() ? dense(tensor).data() : nullptr;
}

inline UoDevice device_of(const phi::Place& place) {
  if (place.GetType() == phi::AllocationType::CPU) return {};
  const bool custom = place.GetType() == phi::AllocationType::CUSTOM;
  const std::string name = custom ? place.GetDeviceType() : phi::AllocationTypeStr(place.GetType());
  return {bridge::runtime().device_type(name.c_str()), place.GetDeviceId()};
}

// Where a call runs. Paddle leaves some empty tensors and constants on the host.
inline phi::Place place_among(const std::vector<Tensor>& tensors) {
  for (const Tensor& each : tensors) {
    if (each.has_allocation() && !each.is_cpu()) return each.place();
  }
  return phi::CPUPlace();
}

// The aclFormat of a tensor that is stored in tiles, or else UO_FORMAT_PLAIN.
inline int32_t private_format(const phi::DenseTensor& tensor) {
  if (!tensor.storage_properties_initialized()) return UO_FORMAT_PLAIN;
  const int64_t format = tensor.storage_properties<phi::NPUStorageProperties>().storage_format;
  return format <= 2 || format == 30 ? UO_FORMAT_PLAIN : static_cast<int32_t>(format);
}

// One launch, on the place's current stream and with its allocator.
class Launch {
 public:
  explicit Launch(const phi::Place& place)
      : device_(*paddle::experimental::DeviceContextPool::Instance().Get(place)) {
    if (place.GetType() == phi::AllocationType::CPU) {
      static const bridge::OpenMp pool("libphi_core.so");
      context.num_threads = pool.max_threads();
      pool.lend(context);
    } else if (place.GetType() == phi::AllocationType::CUSTOM) {
      phi::DeviceManager::SetDevice(place);
      context.stream = static_cast<const phi::CustomContext&>(device_).stream();
      context.user = this;
      context.workspace = workspace;
    } else {
      throw std::runtime_error("in Paddle, kernels run on the CPU and on custom devices alone");
    }
  }

  Tensor allocate(UoDType dtype, const int64_t* shape, size_t ndim) const {
    const auto tensor = std::make_shared<phi::DenseTensor>();
    tensor->Resize(phi::DDim(shape, static_cast<int>(ndim)));
    const size_t bytes = tensor->numel() * (UO_DTYPE_BITS(dtype) / 8);
    const bool is_large = bytes >= UO_LARGE_BYTES && device_.GetPlace() == phi::CPUPlace();
    if (void* data = is_large ? bridge::runtime().allocate_large(bytes) : nullptr) {
      const auto free = [](phi::Allocation* block) { bridge::runtime().free_large(block->ptr()); };
      tensor->ResetHolderWithType(
          std::make_shared<phi::Allocation>(data, bytes, free, phi::CPUPlace()),
          their_dtype(dtype));
    } else {
      device_.Alloc(tensor.get(), their_dtype(dtype));
    }
    return Tensor(tensor);
  }

  UoContext context = bridge::context_for(1);

 private:
  // The allocator hands a block out again only for later work on the same stream.
  static void* workspace(UoContext* context, size_t bytes) try {
    Launch& launch = *static_cast<Launch*>(context->user);
    const int64_t size = bytes;
    return data_of(launch.workspaces_.emplace_back(launch.allocate(UO_UINT8, &size, 1)));
  } catch (const std::exception&) {
    return nullptr;
  }

  const phi::DeviceContext& device_;
  std::vector<Tensor> workspaces_;
};

// What the Python side does for graph nodes. It is set before any is defined, and never released.
inline PyObject* graph_callback = nullptr;

// Defines the custom op `name` with that many outputs, of which the last `written` are inputs that
// it writes in place.
void define_node(const std::string& name, int outputs, int written);

// Defines two custom ops that leave their input's data alone. `mark` claims to write it, and
// `count` adds one to its count of writes.
void define_marks(const std::string& mark, const std::string& count);

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_DEVICE_H_
