// Tensors in a private storage format of Ascend, such as FRACTAL_NZ, which stores matrices in
// tiles.
#ifndef UNIFIED_OPS_PADDLE_FORMATS_H_
#define UNIFIED_OPS_PADDLE_FORMATS_H_

#include "internals.h"

namespace uo::paddle_bridge {

constexpr int32_t kFractalNz = 29;

// A view shares a tensor's memory, but Paddle does not copy the storage format to it. So we make
// this the deleter of the memory of each tiled result. Any view can then find the whole tensor, and
// its format, through its own memory.
struct Tiled {
  void operator()(phi::Allocation*) { whole.clear(); }
  phi::DenseTensor whole;
};

inline void let_views_find(phi::DenseTensor& tensor) {
  const std::shared_ptr<phi::Allocation> memory(tensor.Holder().get(), Tiled{tensor});
  tensor.ResetHolder(memory);
}

// The tensor that holds the private format of `tensor`: `tensor` itself, or the tensor that it is a
// view of. Null if there is no private format.
inline const phi::DenseTensor* tiled_base(const Tensor& tensor) {
  const bool may_have_one = tensor.is_dense_tensor() && tensor.has_allocation() &&
                            tensor.place().GetType() == phi::AllocationType::CUSTOM;
  if (!may_have_one) return nullptr;
  if (const Tiled* tiled = std::get_deleter<Tiled>(dense(tensor).Holder())) return &tiled->whole;
  return private_format(dense(tensor)) ? &dense(tensor) : nullptr;
}

inline int32_t format_of(const Tensor& tensor) {
  const phi::DenseTensor* base = tiled_base(tensor);
  return base ? static_cast<int32_t>(private_format(*base)->storage_format) : UO_FORMAT_PLAIN;
}

// A kernel can read a tiled tensor only as a whole, or with its last two dimensions swapped.
inline bool is_whole_or_transposed(const phi::DenseTensor& view, const phi::DenseTensor& base) {
  phi::DDim dims = base.dims(), strides = base.strides();
  const auto fits = [&] { return view.dims() == dims && view.strides() == strides; };
  if (view.meta().offset != base.meta().offset) return false;
  if (fits() || dims.size() < 2) return fits();
  for (phi::DDim* each : {&dims, &strides}) {
    std::swap((*each)[each->size() - 1], (*each)[each->size() - 2]);
  }
  return fits();
}

// Returns `tensor` if it has no private format. Otherwise returns a dense copy in plain rows, which
// shares the autograd state of `tensor`.
inline Tensor in_rows(const Tensor& tensor) {
  const phi::DenseTensor* base = tiled_base(tensor);
  if (!base) return tensor;
  const Tensor rows = without_private_format(Tensor(std::make_shared<phi::DenseTensor>(*base)));
  Tensor plain =
      Tensor(std::make_shared<phi::DenseTensor>(dense(rows).Holder(), dense(tensor).meta()))
          .contiguous();
  plain.set_autograd_meta(tensor.mutable_autograd_meta());
  return plain;
}

// The storage shape of a FRACTAL_NZ result. [..., m, n] is stored as [..., n / width, m / 16, 16,
// width], where both divisions round up.
inline phi::DDim tiles_of(const UoOp& op, const UoTensor& result) {
  if (result.format != kFractalNz || result.ndim + 2 > phi::DDim::kMaxRank) {
    throw std::runtime_error(
        std::string(op.name) + ": a result has " + std::to_string(result.ndim) +
        " dimensions and the storage format " + std::to_string(result.format) +
        ". In Paddle, the only private format for a result is FRACTAL_NZ (29), "
        "with at most " +
        std::to_string(phi::DDim::kMaxRank - 2) + " dimensions");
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
