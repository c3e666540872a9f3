// Reading a tensor of indices, whichever of int32 and int64 it holds.
#ifndef UNIFIED_OPS_CPU_INDICES_H_
#define UNIFIED_OPS_CPU_INDICES_H_

#include <unified_ops/kernel.h>

namespace {

// A vector with any stride, or a dense tensor in row-major order.
class Indices {
 public:
  Indices(const char* name, const uo::Tensor& tensor)
      : name_(name),
        data_(tensor.raw_data()),
        size_(tensor.numel()),
        stride_(tensor.ndim() == 1 ? tensor.stride(0) : 1),
        wide_(tensor.dtype() == UO_INT64) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i * stride_]
                 : static_cast<const int32_t*>(data_)[i * stride_];
  }

  // Fails unless every index is at least `lowest` and below `end`.
  const Indices& within(int64_t lowest, int64_t end) const {
    for (int64_t i = 0; i < size_; ++i) {
      const int64_t index = (*this)[i];
      if (index >= lowest && index < end) continue;
      uo::fail(UO_INDEX_ERROR,
               "'%s' holds %" PRId64 " at position %" PRId64 ", but must be %s %" PRId64, name_,
               index, i, index < lowest ? "at least" : "below", index < lowest ? lowest : end);
    }
    return *this;
  }

 private:
  const char* name_;
  const void* data_;
  int64_t size_, stride_;
  bool wide_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_INDICES_H_
