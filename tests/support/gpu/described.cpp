// Lists what a DLTensor says of a tensor. The header is DLPack's own, as torch ships it.
#include <ATen/dlpack.h>
#include <unified_ops/kernel.h>

#include <memory>
#include <vector>

static_assert(kDLExtDev == 12);

void described(uo::Context& context, uo::Tensor x, uo::Tensor out) {
  auto original = std::make_unique<uo::DLView<DLTensor>>(x);
  context.launch([view = *original, to = out.data<int64_t>()]([[maybe_unused]] auto stream) {
    const DLTensor* tensor = &view;
    std::vector<int64_t> fields{
        reinterpret_cast<int64_t>(tensor->data) + static_cast<int64_t>(tensor->byte_offset),
        tensor->device.device_type,
        tensor->device.device_id,
        tensor->dtype.code,
        tensor->dtype.bits,
        tensor->dtype.lanes};
    fields.insert(fields.end(), tensor->shape, tensor->shape + tensor->ndim);
    fields.insert(fields.end(), tensor->strides, tensor->strides + tensor->ndim);
#if defined(__CUDACC__)
    return cudaMemcpyAsync(to, fields.data(), 8 * fields.size(), cudaMemcpyHostToDevice, stream);
#else
    std::copy(fields.begin(), fields.end(), to);
#endif
  });
}
UO_KERNEL(described, uo::kFloats, uo::kSignedIntegers, UO_UINT8, UO_BOOL, UO_COMPLEX64,
          UO_FLOAT8_E4M3FN, UO_FLOAT8_E5M2, uo::kStrided);
