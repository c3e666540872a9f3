// How a MindSpore tensor lies in an Ascend device's memory: plain, or in the tiles of FRACTAL_NZ.
#pragma once

#include "ir/format_utils.h"
#include "ir/tensor_storage_info.h"
#include "node.h"

namespace uo::mindspore_bridge {

using mindspore::Format;
using mindspore::TensorStorageInfoPtr;
using Shape = GraphCall::Shape;

constexpr int32_t kFractalNz = 29;  // Its aclFormat.

inline int32_t format_of(const UoOp& op, Format format) {
  if (format == Format::DEFAULT_FORMAT) return UO_FORMAT_PLAIN;
  if (format == Format::FRACTAL_NZ) return kFractalNz;
  const std::string name = mindspore::kernel::GetFormatFromEnumToStr(format);
  for (const char* plain : {"ND", "NCHW", "NHWC", "NCDHW", "NDHWC", "NC", "NCL"}) {
    if (name == plain) return UO_FORMAT_PLAIN;
  }
  throw bridge::Failure(UO_VALUE_ERROR,
                        std::string(op.name) + ": a tensor has the format " + name +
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

inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

// The same for a tensor that may be a view. Only the whole of it, or its transpose, has a meaning.
inline Shape tiles_of(const UoOp& op, Shape shape, UoDType dtype,
                      const TensorStorageInfoPtr& view) {
  if (!view) return tiles_of(shape, dtype);
  Shape strides = view->strides;
  if (!view->is_contiguous && shape.size() >= 2) {
    std::swap(shape.back(), shape.end()[-2]);
    std::swap(strides.back(), strides.end()[-2]);
  }
  // MindSpore's own tensors give their plain shape there, and those of extensions their tiles.
  const Shape& whole = view->ori_shape;
  const bool has_tiles = whole.size() == shape.size() + 2;
  const bool fits = has_tiles ? tiles_of(shape, dtype) == whole : shape == whole;
  if (fits && !view->storage_offset && strides == dense_strides(shape))
    return tiles_of(shape, dtype);
  throw bridge::Failure(UO_VALUE_ERROR, std::string(op.name) +
                                            ": a tensor is a part or a reshape of one in "
                                            "FRACTAL_NZ. Convert the whole to ND first");
}

// What MindSpore's own ops need in order to describe a result in `format` to ACLNN.
inline TensorStorageInfoPtr tiled_storage(const UoOp& op, int32_t format, const Shape& shape,
                                          UoDType dtype) {
  if (format != kFractalNz) {
    throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR,
                          std::string(op.name) + ": a result has the format " +
                              std::to_string(format) +
                              ", but MindSpore takes only FRACTAL_NZ (29)");
  }
  const Shape tiles = tiles_of(shape, dtype);
  return std::make_shared<mindspore::TensorStorageInfo>(shape, dense_strides(shape), tiles,
                                                        dense_strides(tiles), true);
}

}  // namespace uo::mindspore_bridge
