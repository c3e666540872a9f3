// A tensor of the simulated `npu` in FRACTAL_NZ: it has plain sizes and strides over tiled storage.
#ifndef ACLSIM_TORCH_TILES_H_
#define ACLSIM_TORCH_TILES_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

namespace aclsim {

struct TiledStorage : c10::StorageImpl {
  TiledStorage(const at::Tensor& tiles, at::IntArrayRef matrix)
      : StorageImpl({}, tiles.nbytes(), tiles.storage().set_data_ptr({}), nullptr, false),
        shape(tiles.sizes().vec()),
        matrix(matrix.vec()) {}

  // Null for a plain tensor.
  static TiledStorage* of(const at::Tensor& tensor) {
    return dynamic_cast<TiledStorage*>(tensor.storage().unsafeGetStorageImpl());
  }

  // The matrix, as a new CPU tensor. The device must be idle, here and in `write`.
  at::Tensor read(at::ScalarType type) { return corner(rows(type).contiguous()).contiguous(); }

  void write(const at::Tensor& values) {
    const at::Tensor stored = rows(values.scalar_type());
    const at::Tensor padded = at::empty(stored.sizes(), values.options()).zero_();
    corner(padded).copy_(values);
    stored.copy_(padded);
  }

  const std::vector<int64_t> shape;   // [..., across, down, 16, width]
  const std::vector<int64_t> matrix;  // [..., rows, columns]

 private:
  // The memory as [..., down, 16, across, width].
  at::Tensor rows(at::ScalarType type) {
    return at::from_blob(mutable_data(), shape, type).movedim(-4, -2);
  }

  at::Tensor corner(const at::Tensor& padded) const {
    const at::Tensor whole = padded.flatten(-4, -3).flatten(-2, -1);
    return whole.narrow(-2, 0, matrix.end()[-2]).narrow(-1, 0, matrix.back());
  }
};

inline at::Tensor empty_in_tiles(at::IntArrayRef matrix, const at::TensorOptions& options) {
  const int64_t height = 16, width = options.dtype().itemsize() == 1 ? 32 : 16;
  std::vector<int64_t> shape(matrix.begin(), matrix.end() - 2);
  shape.insert(shape.end(), {(matrix.back() + width - 1) / width,
                             (matrix.end()[-2] + height - 1) / height, height, width});
  const at::Tensor tensor = at::empty(shape, options);
  const c10::Storage tiled(c10::make_intrusive<TiledStorage>(tensor, matrix));
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(tiled);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(matrix);
  return tensor;
}

}  // namespace aclsim

#endif  // ACLSIM_TORCH_TILES_H_
