// FRACTAL_NZ on Paddle's simulated device. As in Paddle's NPU plug-in, a tensor carries its format
// in its storage properties, and the op `npu_identity` converts it.
#ifndef ACLSIM_PADDLE_TILES_H_
#define ACLSIM_PADDLE_TILES_H_

#include <cstring>

#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/device_context.h"

namespace aclsim {

constexpr int kNd = 2, kFractalNz = 29;

inline bool is_tiled(const phi::DenseTensor& tensor) {
  return tensor.storage_properties_initialized() &&
         tensor.storage_properties<phi::NPUStorageProperties>().storage_format == kFractalNz;
}

// The position in memory of the element that would be at `index` in plain rows.
inline int64_t position(const phi::DenseTensor& tensor, int64_t index) {
  if (!is_tiled(tensor)) return index;
  const phi::DDim &dims = tensor.dims(),
                  &tiles = tensor.storage_properties<phi::NPUStorageProperties>().storage_dims;
  const int last = tiles.size() - 1;  // [..., across, down, 16, width]
  const int64_t across = tiles[last - 3], height = tiles[last - 2] * 16, width = tiles[last];
  const int64_t rows = dims[dims.size() - 2], columns = dims[dims.size() - 1];
  const int64_t column = index % columns, row = index / columns % rows;
  const int64_t matrix = index / columns / rows;
  return ((matrix * across + column / width) * height + row) * width + column % width;
}

inline void npu_identity(const phi::DeviceContext& device, const phi::DenseTensor& x, int format,
                         phi::DenseTensor* out) {
  const int64_t bytes = phi::SizeOf(x.dtype());
  std::vector<int64_t> stored = common::vectorize(x.dims());
  if (format > kNd) {
    if (format != kFractalNz || stored.size() < 2) {
      PADDLE_THROW(
          common::errors::Unimplemented("The simulator tiles only matrices, in format 29"));
    }
    const int64_t rows = stored.end()[-2], columns = stored.back(), width = bytes == 1 ? 32 : 16;
    stored.resize(stored.size() - 2);
    stored.insert(stored.end(), {(columns + width - 1) / width, (rows + 15) / 16, 16, width});
    auto storage = std::make_unique<phi::NPUStorageProperties>();
    storage->storage_format = format;
    storage->storage_dims = common::make_ddim(stored);
    out->set_storage_properties(std::move(storage));
  }
  const int64_t size = common::product(common::make_ddim(stored)) * bytes;
  device.Wait();
  char* to = static_cast<char*>(device.Alloc(out, x.dtype(), size));
  if (size == 0) return;
  const char* from = static_cast<const char*>(x.data());
  std::memset(to, 0, size);
  for (int64_t i = 0; i < x.numel(); ++i) {
    std::memcpy(to + position(*out, i) * bytes, from + position(x, i) * bytes, bytes);
  }
}

}  // namespace aclsim

#endif  // ACLSIM_PADDLE_TILES_H_
