// Describes Paddle's dtypes and devices to the runtime, and gives a kernel its stream and memory.
#ifndef UNIFIED_OPS_PADDLE_DEVICE_H_
#define UNIFIED_OPS_PADDLE_DEVICE_H_

#include <bridge/openmp.h>

#include <atomic>

#include "errors.h"
#include "formats.h"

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

// Returns 0 for a dtype that unified_ops does not have.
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
  throw std::runtime_error("a result of the op has a dtype that Paddle does not support");
}

inline bool is_floating(const Tensor& tensor) {
  const UoDType dtype = our_dtype(tensor.dtype());
  return dtype >= UO_FLOAT16 && dtype <= UO_BFLOAT16;
}

inline void* data_of(const Tensor& tensor) {
  return tensor.numel() && dense(tensor).initialized() ? dense(tensor).data() : nullptr;
}

inline UoDevice device_of(const phi::Place& place) {
  if (place.GetType() == phi::AllocationType::CPU) return {};
  std::string name = phi::AllocationTypeStr(place.GetType());
  if (place.GetType() == phi::AllocationType::GPU) name = "cuda";
  if (place.GetType() == phi::AllocationType::CUSTOM) name = place.GetDeviceType();
  return {bridge::runtime().device_type(name.c_str()), place.GetDeviceId()};
}

// The device on which a call runs. Any one tensor may mislead, because Paddle leaves some empty
// tensors and constants on the host.
inline phi::Place place_among(const std::vector<Tensor>& tensors) {
  for (const Tensor& each : tensors) {
    if (each.has_allocation() && !each.is_cpu()) return each.place();
  }
  return phi::CPUPlace();
}

// Returns `tensor` on `place`. A native op that has no kernel for the device leaves its result on
// the host, and Paddle does not move the inputs of a custom op.
inline Tensor on(const phi::Place& place, const Tensor& tensor) {
  const bool is_there = !tensor.has_allocation() || tensor.numel() == 0 || tensor.place() == place;
  return is_there ? tensor : tensor.copy_to(place, /*blocking=*/true);
}

// The Python function that returns the address of the function in stream.cu, or 0. It is set before
// any call, and is never released.
inline PyObject* find_cuda_stream = nullptr;
using CudaStream = const char* (*)(int device, void** stream);

// Null if stream.cu cannot be built. It is built on the first call that has a CUDA kernel.
inline CudaStream cuda_stream() {
  static std::atomic<CudaStream> found;
  if (found) return found;
  in_python([] {
    found = reinterpret_cast<CudaStream>(PyLong_AsVoidPtr(Object::borrowed(find_cuda_stream)()));
  });
  return found;
}

// Whether we can give a kernel this place's stream. If not, the reference runs.
inline bool runs_kernels(const phi::Place& place) {
  const phi::AllocationType type = place.GetType();
  return type == phi::AllocationType::CPU || type == phi::AllocationType::CUSTOM ||
         (type == phi::AllocationType::GPU && cuda_stream());
}

// One launch of a kernel, with the current stream and the allocator of `place`. `runs_kernels` must
// be true for that place.
class Launch {
 public:
  explicit Launch(const phi::Place& place)
      : device_(*paddle::experimental::DeviceContextPool::Instance().Get(place)) {
    if (place.GetType() == phi::AllocationType::CPU) {
      static const bridge::OpenMp pool("libphi_core.so");
      context.num_threads = pool.max_threads();
      pool.lend(context);
      return;
    }
    context.user = this;
    context.workspace = workspace;
    if (place.GetType() == phi::AllocationType::CUSTOM) {
      context.stream = stream_of(device_);
    } else if (const char* error = cuda_stream()(place.GetDeviceId(), &context.stream)) {
      throw std::runtime_error(std::string("unified_ops cannot select the GPU: ") + error);
    }
  }

  // Allocates a result of `op` in the storage format that the plan gives it.
  Tensor allocate(const UoOp& op, const UoTensor& result) const {
    if (!result.format) return allocate(result.dtype, result.shape, result.ndim);
    const phi::DDim tiles = tiles_of(op, result);
    const Tensor tensor = allocate(result.dtype, tiles.Get(), tiles.size());
    dense(tensor).Resize(phi::DDim(result.shape, result.ndim));
    set_private_format(dense(tensor), result.format, tiles);
    let_views_find(dense(tensor));
    return tensor;
  }

  Tensor allocate(UoDType dtype, const int64_t* shape, size_t ndim) const {
    const auto tensor = std::make_shared<phi::DenseTensor>();
    tensor->Resize(phi::DDim(shape, static_cast<int>(ndim)));
    const size_t bytes = tensor->numel() * (UO_DTYPE_BITS(dtype) / 8);
    // Large CPU results reuse the runtime's memory, unless Paddle's profiler is counting memory.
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
  // The workspace can be freed before the kernel ends, because Paddle's allocator reuses a block
  // only for later work on the same stream.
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
