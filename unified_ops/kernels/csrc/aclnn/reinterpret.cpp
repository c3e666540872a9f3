#include "reinterpret.h"

#include <unified_ops/kernel/values.h>

#include <algorithm>

namespace uo::cann {

void assume_tiles(UoTensor& tensor, Extents& room) {
  constexpr int32_t kFractalNz = 29;
  constexpr int64_t kTileRows = 16;
  if (tensor.format != kFractalNz || tensor.storage_shape) return;
  const int32_t batch = std::max(tensor.ndim - 2, 0);
  const int64_t rows = tensor.ndim > 0 ? tensor.shape[batch] : 1;
  const int64_t columns = tensor.ndim > 1 ? tensor.shape[batch + 1] : 1;
  const int64_t width = 256 / std::min(UO_DTYPE_BITS(tensor.dtype), 16);
  const int64_t tiles[] = {(columns + width - 1) / width, (rows + kTileRows - 1) / kTileRows,
                           kTileRows, width};
  std::copy_n(tiles, 4, std::copy_n(tensor.shape, batch, room.storage));
  tensor.storage_shape = room.storage;
  tensor.storage_ndim = batch + 4;
}

void retype(UoTensor& tensor, UoDType dtype, Extents& room) {
  assume_tiles(tensor, room);
  const int64_t from = UO_DTYPE_BITS(tensor.dtype), to = UO_DTYPE_BITS(dtype);
  tensor.dtype = dtype;
  if (from == to) return;
  const int32_t rank = tensor.storage_shape ? tensor.storage_ndim : 0;
  if (tensor.format != UO_FORMAT_PLAIN && rank > 0 && rank <= UO_MAX_RANK + 2) {
    // A tile's size in bytes is unchanged, so its rows hold a different number of elements.
    if (tensor.storage_shape != room.storage) std::copy_n(tensor.storage_shape, rank, room.storage);
    room.storage[rank - 1] = room.storage[rank - 1] * from / to;
    tensor.storage_shape = room.storage;
  } else {
    // The offset and storage shape count elements of the old width. Drop them: `data` is enough.
    tensor.storage_offset = 0;
    tensor.storage_shape = nullptr;
  }
}

void unpack(UoTensor& tensor, UoDType dtype, Extents& room) {
  const int64_t count = UO_DTYPE_BITS(tensor.dtype) / UO_DTYPE_BITS(dtype);
  retype(tensor, dtype, room);
  if (count == 1) return;
  const Tensor given(&tensor);
  const int32_t last = tensor.ndim - 1;
  for (int32_t d = 0; d <= last; ++d) room.strides[d] = given.stride(d);
  // A single row with strides (1, 1) is a transposed column, as torch_npu reads it.
  const bool transposed = last > 0 && room.strides[last - 1] == 1 &&
                          (room.strides[last] != 1 || tensor.shape[last] > 1);
  const int32_t packed = last - transposed;
  if (packed >= 0 && room.strides[packed] != 1 && tensor.shape[packed] > 1 && given.numel() > 0) {
    fail(UO_VALUE_ERROR,
         "a tensor of packed %s values needs the stride 1 in one of its last two dimensions. "
         "Pass a dense copy",
         dtype_name(dtype));
  }
  for (int32_t d = 0; d <= last; ++d) {
    room.shape[d] = tensor.shape[d] * (d == packed ? count : 1);
    room.strides[d] = d == packed ? 1 : room.strides[d] * count;
  }
  tensor.shape = room.shape;
  tensor.strides = room.strides;
}

int64_t host_integer(const UoTensor& tensor, int64_t index) {
  if (tensor.device.type != UO_DEVICE_CPU) {
    fail(UO_VALUE_ERROR, "a tensor that is read on the host is on the device");
  }
  const int64_t at = tensor.ndim && tensor.strides ? index * tensor.strides[0] : index;
  if (tensor.dtype == UO_INT32) return static_cast<const int32_t*>(tensor.data)[at];
  return static_cast<const int64_t*>(tensor.data)[at];
}

}  // namespace uo::cann
