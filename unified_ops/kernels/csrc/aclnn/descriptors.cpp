#include "descriptors.h"

#include <unified_ops/kernel/values.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "reinterpret.h"

namespace uo::cann {
namespace {

constexpr int kFormatNchw = 0, kFormatNd = 2, kFormatNcdhw = 30, kFormatNcl = 47;
constexpr uintptr_t kAlignment = 32;

void* created(const Api& api, void* handle, const char* constructor) {
  if (!handle) fail(UO_RUNTIME_ERROR, "%s failed%s", constructor, recent_error(api).c_str());
  return handle;
}

const UoValue& expect(const UoValue& value, int32_t kind, const char* what) {
  // An empty list of any kind is accepted as any other kind of list.
  const bool empty_list = kind >= UO_INT_LIST && value.kind >= UO_INT_LIST && value.size == 0;
  if (value.kind != kind && !empty_list) fail(UO_TYPE_ERROR, "it is not %s", what);
  return value;
}

// A tensor's storage as ACLNN sees it: `size` elements at `base`, with the tensor at `offset`.
struct Storage {
  void* base;
  int64_t offset, size;
};

Storage locate(const UoTensor& tensor, const int64_t* strides) {
  int64_t span = 1;
  for (int32_t d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] == 0) return {nullptr, 0, 0};
    span += (tensor.shape[d] - 1) * strides[d];
  }
  const int64_t bits = UO_DTYPE_BITS(tensor.dtype);
  const uintptr_t first = reinterpret_cast<uintptr_t>(tensor.data);
  // ACLNN cannot express an offset for elements smaller than a byte.
  const uintptr_t buffer = bits < 8 ? first : first - tensor.storage_offset * (bits / 8);
  const uintptr_t base = buffer / kAlignment * kAlignment;
  if (bits < 8 ? first != base : (first - base) % (bits / 8) != 0) {
    fail(UO_VALUE_ERROR, "its %s data is not aligned; pass a copy", dtype_name(tensor.dtype));
  }
  const int64_t offset = (first - base) * 8 / bits;
  int64_t known = 0;
  if (tensor.storage_shape && bits >= 8) {
    known = 1;
    for (int32_t d = 0; d < tensor.storage_ndim; ++d) known *= tensor.storage_shape[d];
  }
  return {reinterpret_cast<void*>(base), offset, std::max(offset + span, known)};
}

// The aclFormat. Operators such as aclnnConvolution refuse ND, and take the meaning of each axis
// from the format.
int format_of(const UoTensor& tensor) {
  if (tensor.format != UO_FORMAT_PLAIN) return tensor.format & ~UO_ACLNN_LABEL;
  // clang-format off
  switch (tensor.ndim) {
    case 3: return kFormatNcl;
    case 4: return kFormatNchw;
    case 5: return kFormatNcdhw;
    default: return kFormatNd;
  }
  // clang-format on
}

void* create_tensor(const Api& api, const UoValue& value) {
  UoTensor tensor = *expect(value, UO_TENSOR, "a tensor").tensor;
  if (tensor.ndim > UO_MAX_RANK) fail(UO_VALUE_ERROR, "it has rank %d", tensor.ndim);
  tensor.format &= ~UO_ACLNN_SHRINKS;
  Extents room;
  assume_tiles(tensor, room);
  int64_t strides[UO_MAX_RANK];
  int64_t dense = 1;
  for (int32_t d = tensor.ndim - 1; d >= 0; --d) {
    // A dimension of size 0 or 1 may have any stride, even a negative one, so use the dense stride.
    strides[d] = tensor.strides && tensor.shape[d] > 1 ? tensor.strides[d] : dense;
    if (strides[d] < 0) fail(UO_VALUE_ERROR, "it has a negative stride; pass a dense copy");
    dense *= std::max<int64_t>(tensor.shape[d], 1);
  }
  const Storage storage = locate(tensor, strides);
  const bool tiled = tensor.format != UO_FORMAT_PLAIN && !(tensor.format & UO_ACLNN_LABEL);
  if (tiled && (!tensor.storage_shape || storage.offset != 0)) {
    fail(UO_VALUE_ERROR, "it has the private format %d, but is not a whole buffer of known shape",
         tensor.format);
  }
  void* handle =
      api.create_tensor(tensor.shape, tensor.ndim, data_type(tensor.dtype), strides, storage.offset,
                        format_of(tensor), tiled ? tensor.storage_shape : &storage.size,
                        tiled ? tensor.storage_ndim : 1, storage.base);
  return created(api, handle, "aclCreateTensor");
}

void* create_scalar(const Api& api, const UoValue& value, UoDType dtype) {
  if (value.kind != UO_FLOAT && value.kind != UO_BOOLEAN) expect(value, UO_INT, "a number");
  const Scalar scalar(value);
  if (!dtype) dtype = scalar.is_floating() ? UO_FLOAT64 : scalar.is_bool() ? UO_BOOL : UO_INT64;
  void* handle = nullptr;
  dispatch(kFloats | kSignedIntegers | Types<uint8_t, bool>(), dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_integral_v<T>) {
      if (scalar.is_floating() || static_cast<int64_t>(static_cast<T>(value.i)) != value.i) {
        fail(UO_VALUE_ERROR, "%g is not an %s scalar", scalar.to<double>(), dtype_name(dtype));
      }
    }
    T number = scalar.to<Compute<T>>();
    handle = api.create_scalar(&number, data_type(dtype));
  });
  return created(api, handle, "aclCreateScalar");
}

// Once created, a list owns its members. If anything fails before that, destroy them here.
template <class CreateMember>
void* create_list(const Api& api, const UoValue& value, Api::CreateArray<void*> create,
                  const char* constructor, Api::Destroy destroy, CreateMember create_member) {
  std::vector<void*> members(expect(value, UO_LIST, "a list").size, nullptr);
  try {
    for (size_t i = 0; i < members.size(); ++i) {
      if (value.items[i].kind != UO_NONE) members[i] = create_member(value.items[i]);
    }
    return created(api, create(members.data(), members.size()), constructor);
  } catch (...) {
    for (void* member : members) {
      if (member) destroy(member);
    }
    throw;
  }
}

void* create_float_array(const Api& api, const UoValue& value) {
  expect(value, UO_FLOAT_LIST, "a list of floats");
  const std::vector<float> items(value.floats, value.floats + value.size);
  return created(api, api.create_float_array(items.data(), items.size()), "aclCreateFloatArray");
}

void* create_bool_array(const Api& api, const UoValue& value) {
  const auto items = std::make_unique<bool[]>(expect(value, UO_LIST, "a list of bools").size);
  for (int32_t i = 0; i < value.size; ++i) {
    items[i] = expect(value.items[i], UO_BOOLEAN, "a list of bools").i != 0;
  }
  return created(api, api.create_bool_array(items.get(), value.size), "aclCreateBoolArray");
}

}  // namespace

int data_type(UoDType dtype) {
  // clang-format off
  switch (dtype) {
    case UO_FLOAT32: return 0;
    case UO_FLOAT16: return 1;
    case UO_INT8: return 2;
    case UO_INT32: return 3;
    case UO_UINT8: return 4;
    case UO_INT16: return 6;
    case UO_UINT16: return 7;
    case UO_UINT32: return 8;
    case UO_INT64: return 9;
    case UO_UINT64: return 10;
    case UO_FLOAT64: return 11;
    case UO_BOOL: return 12;
    case UO_COMPLEX64: return 16;
    case UO_COMPLEX128: return 17;
    case UO_BFLOAT16: return 27;
    case UO_INT4: return 29;
    case UO_HIFLOAT8: return 34;
    case UO_FLOAT8_E5M2: return 35;
    case UO_FLOAT8_E4M3FN: return 36;
    case UO_FLOAT8_E8M0: return 37;
    case UO_FLOAT4_E2M1: return 40;
    case UO_FLOAT4_E1M2: return 41;
    default: fail(UO_TYPE_ERROR, "ACLNN has no name for the dtype %#x", dtype);
  }
  // clang-format on
}

std::string recent_error(const Api& api) {
  const char* text = api.recent_error ? api.recent_error() : nullptr;
  return text && *text ? std::string(". CANN says: ") + text : "";
}

Descriptors::~Descriptors() {
  for (int32_t i = 0; i < count_; ++i) destroyer(types_[i])(handles_[i]);
}

const void* Descriptors::add(const UoAclnnParameter& parameter) {
  const UoValue& value = parameter.value;
  if (parameter.type == UO_ACLNN_NULL || value.kind == UO_NONE) return nullptr;
  if (parameter.type == UO_ACLNN_STRING) {
    return strings_.emplace_front(expect(value, UO_STRING, "a string").text, value.size).c_str();
  }
  handles_[count_] = create(parameter);
  types_[count_] = static_cast<uint8_t>(parameter.type);
  return handles_[count_++];
}

void* Descriptors::create(const UoAclnnParameter& parameter) const {
  const UoValue& value = parameter.value;
  const auto tensor = [&](const UoValue& item) { return create_tensor(api_, item); };
  const auto scalar = [&](const UoValue& item) {
    return create_scalar(api_, item, parameter.scalar_dtype);
  };
  switch (parameter.type) {
    case UO_ACLNN_TENSOR:
      return tensor(value);
    case UO_ACLNN_SCALAR:
      return scalar(value);
    case UO_ACLNN_TENSOR_LIST:
      return create_list(api_, value, api_.create_tensor_list, "aclCreateTensorList",
                         api_.destroy_tensor, tensor);
    case UO_ACLNN_SCALAR_LIST:
      if (!api_.create_scalar_list || !api_.destroy_scalar_list) {
        fail(UO_NOT_IMPLEMENTED_ERROR, "this CANN has no aclCreateScalarList");
      }
      return create_list(api_, value, api_.create_scalar_list, "aclCreateScalarList",
                         api_.destroy_scalar, scalar);
    case UO_ACLNN_INT_ARRAY:
      expect(value, UO_INT_LIST, "a list of ints");
      return created(api_, api_.create_int_array(value.ints, value.size), "aclCreateIntArray");
    case UO_ACLNN_FLOAT_ARRAY:
      return create_float_array(api_, value);
    case UO_ACLNN_BOOL_ARRAY:
      return create_bool_array(api_, value);
    default:
      fail(UO_NOT_IMPLEMENTED_ERROR, "this library does not know its type, %d", parameter.type);
  }
}

Api::Destroy Descriptors::destroyer(int32_t type) const {
  // clang-format off
  switch (type) {
    case UO_ACLNN_TENSOR: return api_.destroy_tensor;
    case UO_ACLNN_SCALAR: return api_.destroy_scalar;
    case UO_ACLNN_TENSOR_LIST: return api_.destroy_tensor_list;
    case UO_ACLNN_SCALAR_LIST: return api_.destroy_scalar_list;
    case UO_ACLNN_INT_ARRAY: return api_.destroy_int_array;
    case UO_ACLNN_FLOAT_ARRAY: return api_.destroy_float_array;
    default: return api_.destroy_bool_array;
  }
  // clang-format on
}

}  // namespace uo::cann
