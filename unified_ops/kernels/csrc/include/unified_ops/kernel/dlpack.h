// A tensor as DLPack describes it, for a library that takes a DLTensor.
#ifndef UNIFIED_OPS_KERNEL_DLPACK_H_
#define UNIFIED_OPS_KERNEL_DLPACK_H_

#include <unified_ops/kernel/values.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

// The DLDataTypeCode of a dtype.
inline uint8_t dlpack_code(UoDType dtype) {
  // clang-format off
  switch (dtype) {
    case UO_INT8: case UO_INT16: case UO_INT32: case UO_INT64: return 0;
    case UO_UINT8: case UO_UINT16: case UO_UINT32: case UO_UINT64: return 1;
    case UO_FLOAT16: case UO_FLOAT32: case UO_FLOAT64: return 2;
    case UO_BFLOAT16: return 4;
    case UO_COMPLEX64: case UO_COMPLEX128: return 5;
    case UO_BOOL: return 6;
    case UO_FLOAT8_E4M3FN: return 10;
    case UO_FLOAT8_E5M2: return 12;
    case UO_FLOAT8_E8M0: return 14;
    default: fail(UO_TYPE_ERROR, "a tensor of %s cannot be a DLTensor", dtype_name(dtype));
  }
  // clang-format on
}

// The DLDeviceType of a device: kDLCPU, kDLCUDA, or else kDLExtDev.
inline int dlpack_device(UoDevice device) {
  return device.type == UO_DEVICE_CPU ? 1 : device.type == UO_DEVICE_CUDA ? 2 : 12;
}

}  // namespace detail

// A DLTensor over a tensor's data. It holds its own shape and strides, so that work for
// `Context::launch` may capture it by value. `DL` is the DLTensor of the dlpack.h that you include.
//
//   uo::DLView<DLTensor> view(x);
//   library_function(&view);
template <class DL>
class DLView : public DL {
 public:
  explicit DLView(const Tensor& tensor) : DL{} {
    if (tensor.raw()->format != UO_FORMAT_PLAIN) {
      fail(UO_VALUE_ERROR, "a tensor in the private format %d cannot be a DLTensor",
           tensor.raw()->format);
    }
    this->data = tensor.raw_data();
    this->device.device_type =
        static_cast<decltype(this->device.device_type)>(detail::dlpack_device(tensor.device()));
    this->device.device_id = tensor.device().type == UO_DEVICE_CPU ? 0 : tensor.device().index;
    this->ndim = static_cast<int32_t>(tensor.ndim());
    this->dtype.code = detail::dlpack_code(tensor.dtype());
    this->dtype.bits = static_cast<uint8_t>(UO_DTYPE_BITS(tensor.dtype()));
    this->dtype.lanes = 1;
    this->shape = shape_;
    this->strides = strides_;
    for (int32_t d = 0; d < this->ndim; ++d) {
      shape_[d] = tensor.size(d);
      strides_[d] = tensor.stride(d);
    }
  }

  DLView(const DLView& other) : DL(other) {
    this->shape = shape_;
    this->strides = strides_;
    for (int32_t d = 0; d < this->ndim; ++d) {
      shape_[d] = other.shape[d];
      strides_[d] = other.strides[d];
    }
  }
  DLView& operator=(const DLView&) = delete;

 private:
  int64_t shape_[UO_MAX_RANK], strides_[UO_MAX_RANK];
};

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_DLPACK_H_
