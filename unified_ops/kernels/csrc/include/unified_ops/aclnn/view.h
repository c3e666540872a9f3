// Tensors that an Ascend kernel creates itself: views of its arguments, and scratch tensors.
#ifndef UNIFIED_OPS_ACLNN_VIEW_H_
#define UNIFIED_OPS_ACLNN_VIEW_H_

#include <unified_ops/aclnn_abi.h>
#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

#include <algorithm>
#include <initializer_list>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace aclnn {

// A shape, from braces or from any container of sizes.
struct Shape {
  int64_t sizes[UO_MAX_RANK] = {};
  int32_t ndim = 0;
  int64_t numel = 1;

  Shape(std::initializer_list<int64_t> list) : Shape(List<int64_t>(list.begin(), list.size())) {}
  template <class Sizes>
  Shape(const Sizes& list) {
    for (int64_t size : list) {
      if (ndim == UO_MAX_RANK || size < 0 || __builtin_mul_overflow(numel, size, &numel)) {
        fail(UO_VALUE_ERROR, "the kernel made a shape that is negative or too large");
      }
      sizes[ndim++] = size;
    }
  }
};

// A dense tensor that owns its shape, and borrows its data.
class View {
 public:
  View(const UoTensor& source, const Shape& shape) : shape_(shape), raw_(source) {
    raw_.ndim = shape_.ndim;
    raw_.shape = shape_.sizes;
    raw_.strides = nullptr;
  }
  View(const View& other) : View(other.raw_, other.shape_) {}
  View& operator=(const View&) = delete;

  // The Tensor is valid for as long as this View lives.
  operator Tensor() const { return Tensor(&raw_); }

 private:
  Shape shape_;
  UoTensor raw_;
};

// A view of a dense tensor with a different shape.
inline View view(Tensor tensor, const Shape& shape) {
  if (!tensor.is_dense() || shape.numel != tensor.numel()) {
    fail(UO_VALUE_ERROR, "the kernel took a view of a strided tensor, or of another size");
  }
  return View(*tensor.raw(), shape);
}

// The aclFormats that only label the dimensions. They all describe ordinary, untiled memory.
enum class Format {
  kNCHW = 0,
  kNHWC = 1,
  kND = 2,
  kHWCN = 16,
  kNDHWC = 27,
  kNCDHW = 30,
  kNC = 35,
  kNCL = 47
};

// Passes a tensor to ACLNN with the given format label, instead of the label that its rank implies.
// It borrows the tensor's data, shape and strides.
class Labelled {
 public:
  Labelled(Tensor tensor, Format format) : raw_(*tensor.raw()) {
    if (raw_.format != UO_FORMAT_PLAIN) {
      fail(UO_VALUE_ERROR, "the kernel labelled a tensor that has the format %d", raw_.format);
    }
    raw_.format = UO_ACLNN_LABEL + static_cast<int32_t>(format);
  }

  operator Tensor() const { return Tensor(&raw_); }

 private:
  UoTensor raw_;
};

// Wraps a result that has a uo.at_most dimension, when the ACLNN operator computes its actual
// shape. The launch waits for the device, and then gives the result that shape.
class Shrinking {
 public:
  explicit Shrinking(Tensor result) : raw_(*result.raw()) { raw_.format |= UO_ACLNN_SHRINKS; }

  operator Tensor() const { return Tensor(&raw_); }

 private:
  UoTensor raw_;
};

// An uninitialised tensor in the call's workspace.
inline View scratch(const Context& context, const Shape& shape, UoDType dtype) {
  int64_t bits = 0;
  if (__builtin_mul_overflow(shape.numel, int64_t{UO_DTYPE_BITS(dtype)}, &bits)) {
    fail(UO_MEMORY_ERROR, "the kernel asked for scratch of %" PRId64 " elements", shape.numel);
  }
  UoTensor raw{};
  raw.struct_size = sizeof raw;
  raw.dtype = dtype;
  raw.data = context.workspace(bits / 8 + (bits % 8 != 0));
  raw.device = context.device();
  return View(raw, shape);
}

}  // namespace aclnn
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_ACLNN_VIEW_H_
