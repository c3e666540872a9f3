// The storage format of a MindSpore tensor on Ascend: plain, or in the tiles of FRACTAL_NZ.
#pragma once

#include <numeric>

#include "ir/format_utils.h"
#include "ir/tensor_storage_info.h"
#include "node.h"

namespace uo::mindspore_bridge {

using mindspore::Format;
using mindspore::TensorStorageInfoPtr;
using Shape = GraphCall::Shape;

constexpr int32_t kFractalNz = 29;  // Its aclFormat.

// Recognises a view of one of our FRACTAL_NZ results. A view loses its tensor's format, but keeps
// the shape and strides that `tiled_storage` set for the whole memory.
inline bool has_tiles(const TensorStorageInfoPtr& view) {
  return view && view->ori_shape.size() != view->ori_strides.size();
}

inline int32_t format_of(const char* op, Format format, const TensorStorageInfoPtr& view) {
  if (format == Format::FRACTAL_NZ || has_tiles(view)) return kFractalNz;
  if (format == Format::DEFAULT_FORMAT) return UO_FORMAT_PLAIN;
  const std::string name = mindspore::kernel::GetFormatFromEnumToStr(format);
  for (const char* plain : {"ND", "NCHW", "NHWC", "NCDHW", "NDHWC", "NC", "NCL"}) {
    if (name == plain) return UO_FORMAT_PLAIN;
  }
  throw bridge::Failure(UO_VALUE_ERROR,
                        std::string(op) + ": a tensor has the format " + name +
                            ", but in MindSpore our ops take only ND and FRACTAL_NZ");
}

// The shape of the memory that holds a tensor in FRACTAL_NZ.
inline Shape tiles_of(Shape shape, UoDType dtype) {
  shape.resize(std::max<size_t>(shape.size(), 2), 1);
  const int64_t height = 16, width = UO_DTYPE_BITS(dtype) == 8 ? 32 : 16;
  const int64_t rows = shape.end()[-2], columns = shape.back();
  shape.resize(shape.size() - 2);
  shape.insert(shape.end(), {(columns + width - 1) / width, (rows + height - 1) / height});
  shape.insert(shape.end(), {height, width});
  return shape;
}

inline int64_t product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

// The same for a tensor that may be a view. It throws unless the view is the whole tensor or its
// transpose.
inline Shape tiles_of(const char* op, Shape shape, UoDType dtype,
                      const TensorStorageInfoPtr& view) {
  if (!view) return tiles_of(shape, dtype);
  Shape strides = view->strides;
  if (!view->is_contiguous && shape.size() >= 2) {
    std::swap(shape.back(), shape.end()[-2]);
    std::swap(strides.back(), strides.end()[-2]);
  }
  // An extension such as ms_custom_ops gives the tiles as the whole shape.
  const Shape& whole = view->ori_shape;
  const bool fits =
      whole == shape || (whole == tiles_of(shape, dtype) && view->ori_strides == strides);
  if (fits && !view->storage_offset && strides == dense_strides(shape))
    return tiles_of(shape, dtype);
  throw bridge::Failure(UO_VALUE_ERROR, std::string(op) +
                                            ": a tensor is a part or a reshape of one in "
                                            "FRACTAL_NZ. Convert the whole to ND first");
}

// The storage information from which MindSpore's own ops describe a result in `format` to ACLNN.
// Its original shape and strides differ in rank, which no other tensor's do. `has_tiles` uses that.
inline TensorStorageInfoPtr tiled_storage(const char* op, int32_t format, const Shape& shape,
                                          UoDType dtype) {
  if (format != kFractalNz) {
    throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR,
                          std::string(op) + ": a result has the format " + std::to_string(format) +
                              ", but MindSpore takes only FRACTAL_NZ (29)");
  }
  // If the original shape were that of the tiles, a graph would treat it as a view and copy it.
  return std::make_shared<mindspore::TensorStorageInfo>(
      shape, dense_strides(shape), shape, dense_strides(tiles_of(shape, dtype)), true);
}

}  // namespace uo::mindspore_bridge
