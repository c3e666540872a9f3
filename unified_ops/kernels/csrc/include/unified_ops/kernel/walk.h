// Iteration over several strided tensors together: the dtype-independent part of the drivers.
#ifndef UNIFIED_OPS_KERNEL_WALK_H_
#define UNIFIED_OPS_KERNEL_WALK_H_

#include <unified_ops/kernel/values.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int kMaxOperands = 10;

inline void require_dtype_of(const Tensor& model, const Tensor& tensor) {
  if (tensor.dtype() != model.dtype()) {
    fail(UO_TYPE_ERROR, "the kernel takes tensors of one dtype, but got %s and %s",
         dtype_name(tensor.dtype()), dtype_name(model.dtype()));
  }
}

// The CPU drivers would crash on device memory. Devices added by plugins are let through, because
// they may use host memory.
inline void require_host_memory(const Tensor& tensor) {
  const int32_t type = tensor.device().type;
  if (type == UO_DEVICE_ASCEND || type == UO_DEVICE_CUDA || type == UO_DEVICE_XPU) {
    fail(UO_VALUE_ERROR,
         "the kernel was compiled for the CPU, and cannot loop over a device's data");
  }
}

// Visits the indices of some dimensions in row-major order, as runs along the innermost one.
// Dimensions are counted from the last, as in broadcasting. Adjacent dimensions are merged if every
// tensor can cross them with a single stride.
class Walk {
 public:
  // Over dimensions `inner` up to `outer` of `domain`, to which each tensor is broadcast.
  __attribute__((noinline)) Walk(const Tensor& domain, int64_t inner, int64_t outer,
                                 const Tensor* tensors, int count)
      : count_(count) {
    int64_t dense[kMaxOperands];
    for (int k = 0; k < count; ++k) {
      dense[k] = 1;
      strides_[0][k] = 0;
      for (int64_t d = 0; d < inner; ++d) dense[k] *= extent(tensors[k], d);
    }
    for (int64_t d = inner; d < outer; ++d) {
      const int64_t length = extent(domain, d);
      size_ *= length;
      bool merges = ndim_ > 0;
      for (int k = 0; k < count; ++k) {
        const int64_t stride = byte_stride(tensors[k], d, length, dense[k]);
        dense[k] *= extent(tensors[k], d);
        merges = merges && stride == strides_[ndim_ - 1][k] * shape_[ndim_ - 1];
        strides_[ndim_][k] = stride;
      }
      if (merges) {
        shape_[ndim_ - 1] *= length;
      } else if (length != 1) {
        shape_[ndim_++] = length;
      }
    }
    if (ndim_ == 0) shape_[ndim_++] = 1;
  }

  // The size of dimension `d`, counted from the last. One that the tensor lacks has size 1.
  static int64_t extent(const Tensor& tensor, int64_t d) {
    return d < tensor.ndim() ? tensor.raw()->shape[tensor.ndim() - 1 - d] : 1;
  }

  int64_t size() const { return size_; }
  // The number of dimensions left after merging. Runs go along dimension 0.
  int ndim() const { return ndim_; }
  int64_t length(int d) const { return shape_[d]; }
  // Each tensor's stride in bytes along merged dimension `d`.
  const int64_t* steps(int d = 0) const { return strides_[d]; }
  // Whether tensor `k` is a single run with no gaps.
  bool is_dense(int k, int64_t element_size) const {
    return size_ <= 1 || (ndim_ == 1 && strides_[0][k] == element_size);
  }

  // Calls `visit(pointers, length)` for the runs that cover the indices from `begin` to `end`.
  template <class Visit>
  void runs(char* const* bases, int64_t begin, int64_t end, Visit visit) const {
    if (begin >= end) return;
    int64_t index[UO_MAX_RANK], offsets[kMaxOperands] = {};
    int64_t rest = begin;
    for (int d = 0; d < ndim_; ++d) {
      index[d] = rest ? rest % shape_[d] : 0;
      rest = rest ? rest / shape_[d] : 0;
      for (int k = 0; k < count_; ++k) offsets[k] += index[d] * strides_[d][k];
    }
    while (true) {
      char* pointers[kMaxOperands];
      for (int k = 0; k < count_; ++k) pointers[k] = bases[k] + offsets[k];
      const int64_t left = shape_[0] - index[0];
      visit(pointers, left < end - begin ? left : end - begin);
      if ((begin += left) >= end) return;
      for (int d = 0; d == 0 || index[d] == shape_[d]; ++d) {
        for (int k = 0; k < count_; ++k)
          offsets[k] += strides_[d + 1][k] - index[d] * strides_[d][k];
        index[d] = 0;
        ++index[d + 1];
      }
    }
  }

 private:
  static int64_t byte_stride(const Tensor& tensor, int64_t d, int64_t length, int64_t dense) {
    const int64_t own = extent(tensor, d);
    if (own != 1 && own != length) {
      fail(UO_VALUE_ERROR, "the kernel cannot broadcast a size of %" PRId64 " to %" PRId64, own,
           length);
    }
    if (own == 1 || tensor.numel() == 0) return 0;
    const int64_t* strides = tensor.raw()->strides;
    return (strides ? strides[tensor.ndim() - 1 - d] : dense) * tensor.element_size();
  }

  int count_;
  int ndim_ = 0;
  int64_t size_ = 1;
  int64_t shape_[UO_MAX_RANK];
  int64_t strides_[UO_MAX_RANK][kMaxOperands];
};

template <size_t kSize>
void copy_elements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    __builtin_memcpy(to + i * to_step, from + i * from_step, kSize);
  }
}

// Copies `count` elements of `size` bytes. The steps are in bytes.
__attribute__((noinline)) inline void copy_strided(char* to, int64_t to_step, const char* from,
                                                   int64_t from_step, int64_t count, int64_t size) {
  if (to_step == size && from_step == size) {
    __builtin_memcpy(to, from, count * size);
  } else if (to_step == size && from_step == 0 && count > 16) {
    __builtin_memcpy(to, from, size);
    for (int64_t done = size, all = count * size; done < all; done *= 2) {
      __builtin_memcpy(to + done, to, done < all - done ? done : all - done);
    }
  } else if (size == 1) {
    copy_elements<1>(to, to_step, from, from_step, count);
  } else if (size == 2) {
    copy_elements<2>(to, to_step, from, from_step, count);
  } else if (size == 4) {
    copy_elements<4>(to, to_step, from, from_step, count);
  } else {
    copy_elements<8>(to, to_step, from, from_step, count);
  }
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_WALK_H_
