// Tensors that Ascend stores in tiles.
#ifndef UNIFIED_OPS_PADDLE_FORMATS_H_
#define UNIFIED_OPS_PADDLE_FORMATS_H_

#include "internals.h"

namespace uo::paddle_bridge {

constexpr int32_t kFractalNz = 29;

inline int32_t format_of(const Tensor& tensor) {
  const bool may_have_one = tensor.is_dense_tensor() && tensor.has_allocation() &&
                            tensor.place().GetType() == phi::AllocationType::CUSTOM;
  const auto* storage = may_have_one ? private_format(dense(tensor)) : nullptr;
  return storage ? static_cast<int32_t>(storage->storage_format) : UO_FORMAT_PLAIN;
}

// `tensor` itself, or a copy in plain rows that has its place in autograd.
inline Tensor in_rows(const Tensor& tensor) {
  if (!format_of(tensor)) return tensor;
  Tensor plain = without_private_format(tensor);
  plain.set_autograd_meta(tensor.mutable_autograd_meta());
  return plain;
}

// The storage of `result`: [..., m, n] lies as [..., n / width, m / 16, 16, width], rounded up.
inline phi::DDim tiles_of(const UoOp& op, const UoTensor& result) {
  if (result.format != kFractalNz || result.ndim + 2 > phi::DDim::kMaxRank) {
    throw std::runtime_error(std::string(op.name) + ": Paddle cannot give a result of " +
                             std::to_string(result.ndim) + " dimensions the storage format " +
                             std::to_string(result.format));
  }
  std::vector<int64_t> shape(result.shape, result.shape + result.ndim);
  shape.resize(std::max<size_t>(shape.size(), 2), 1);
  const int64_t rows = shape.end()[-2], columns = shape.back();
  const int64_t height = 16, width = UO_DTYPE_BITS(result.dtype) == 8 ? 32 : 16;
  shape.resize(shape.size() - 2);
  shape.insert(shape.end(),
               {(columns + width - 1) / width, (rows + height - 1) / height, height, width});
  return common::make_ddim(shape);
}

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_FORMATS_H_
