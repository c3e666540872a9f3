// Paddle's tensors as the runtime sees them, and what a place lends to a kernel.
#ifndef UNIFIED_OPS_PADDLE_DEVICE_H_
#define UNIFIED_OPS_PADDLE_DEVICE_H_

#include <bridge/openmp.h>

#include "internals.h"
#include "paddle/phi/api/include/context_pool.h"

namespace uo::paddle_bridge {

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

// An op that the device lacks leaves its result on the host, and Paddle moves none for a custom op.
inline Tensor on(const phi::Place& place, const Tensor& tensor) {
  const bool is_there = !tensor.has_allocation() || tensor.numel() == 0 || tensor.place() == place;
  return is_there ? tensor : tensor.copy_to(place, /*blocking=*/true);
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
      context.stream = stream_of(device_);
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
    // The profiler must see every block.
    const bool is_ours =
        bytes >= UO_LARGE_BYTES && device_.GetPlace() == phi::CPUPlace() && !is_profiling_memory();
    if (void* data = is_ours ? bridge::runtime().allocate_large(bytes) : nullptr) {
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

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_DEVICE_H_
