#include "tensors.h"

#include <unified_ops/aclnn_abi.h>
#include <unified_ops/kernel/error.h>

#include "../aclnn/descriptors.h"
#include "api.h"

namespace uo::aclop {
namespace {

constexpr int kUndefined = -1;  // ACL_DT_UNDEFINED, and ACL_FORMAT_UNDEFINED.
constexpr int kNchw = 0, kNd = 2, kFractalNz = 29, kNcdhw = 30;

bool is_tiled(const UoTensor& tensor) {
  return tensor.format != UO_FORMAT_PLAIN && !(tensor.format & UO_ACLNN_LABEL);
}

// The format that names the tensor's own dimensions, as torch_npu gives it to a legacy operator.
int origin_of(const UoTensor& tensor) {
  if (tensor.format & UO_ACLNN_LABEL) return tensor.format & ~UO_ACLNN_LABEL;
  if (tensor.format == kFractalNz) return kNd;
  return tensor.ndim == 4 ? kNchw : tensor.ndim == 5 ? kNcdhw : kNd;
}

}  // namespace

size_t stored_bytes(const UoTensor& tensor) {
  const bool tiled = is_tiled(tensor);
  if (tiled && (!tensor.storage_shape || tensor.storage_offset != 0)) {
    fail(UO_VALUE_ERROR, "it has the private format %d, but is not a whole buffer of known shape",
         tensor.format);
  }
  const int64_t* shape = tiled ? tensor.storage_shape : tensor.shape;
  size_t bits = UO_DTYPE_BITS(tensor.dtype);
  for (int32_t d = 0; d < (tiled ? tensor.storage_ndim : tensor.ndim); ++d) bits *= shape[d];
  return (bits + 7) / 8;
}

Tensors::~Tensors() {
  for (void* each : descriptions_) {
    if (each) api().destroy_description(each);
  }
  for (void* each : buffers_) {
    if (each) api().destroy_buffer(each);
  }
}

void Tensors::add_absent() { append("", kUndefined, 0, nullptr, kUndefined, nullptr, 0); }

void Tensors::add(const std::string& name, const UoTensor& tensor, void* data) {
  const int origin = origin_of(tensor);
  void* description = append(name, cann::data_type(tensor.dtype), tensor.ndim, tensor.shape, origin,
                             data, stored_bytes(tensor));
  const bool tiled = is_tiled(tensor);
  check(api().set_format(description, tiled ? tensor.format : origin), "aclSetTensorFormat");
  check(api().set_shape(description, tiled ? tensor.storage_ndim : tensor.ndim,
                        tiled ? tensor.storage_shape : tensor.shape),
        "aclSetTensorShape");
}

void Tensors::add_from_host(const std::string& name, const UoTensor& tensor, Placement placement) {
  const auto* bytes = static_cast<const char*>(tensor.data);
  std::vector<char>& copy = copies_.emplace_front(bytes, bytes + stored_bytes(tensor));
  void* description = append(name, cann::data_type(tensor.dtype), tensor.ndim, tensor.shape, kNd,
                             copy.data(), copy.size());
  check(api().set_placement(description, placement), "aclSetTensorPlaceMent");
}

void* Tensors::append(const std::string& name, int dtype, int ndim, const int64_t* shape,
                      int format, void* data, size_t bytes) {
  void*& description = descriptions_.emplace_back();
  void*& buffer = buffers_.emplace_back();
  description = api().create_description(dtype, ndim, shape, format);
  if (!description) fail(UO_RUNTIME_ERROR, "aclCreateTensorDesc failed");
  buffer = api().create_buffer(bytes ? data : nullptr, bytes);
  if (!buffer) fail(UO_RUNTIME_ERROR, "aclCreateDataBuffer failed");
  if (!name.empty()) api().set_name(description, name.c_str());
  return description;
}

}  // namespace uo::aclop
