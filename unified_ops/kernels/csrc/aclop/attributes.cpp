#include "attributes.h"

#include <unified_ops/kernel/values.h>

#include <utility>
#include <vector>

#include "../aclnn/descriptors.h"
#include "api.h"

namespace uo::aclop {
namespace {

int set_one(void* all, const char* name, const UoAclnnParameter& parameter) {
  const UoValue& value = parameter.value;
  switch (parameter.type) {
    case UO_ACLNN_BOOL:
      return api().set_bool(all, name, value.i != 0);
    case UO_ACLNN_INT64:
      if (value.kind == UO_FLOAT) fail(UO_TYPE_ERROR, "%g is not an integer", value.f);
      return api().set_int(all, name, value.i);
    case UO_ACLNN_SCALAR:  // As in torch_npu.
    case UO_ACLNN_FLOAT:
    case UO_ACLNN_DOUBLE:
      return api().set_float(all, name, Scalar(value).to<float>());
    case UO_ACLNN_STRING:
      return api().set_string(all, name, value.text);
    case UO_ACLNN_DATA_TYPE:
      return api().set_dtype(all, name, cann::data_type(static_cast<UoDType>(value.i)));
    case UO_ACLNN_INT_ARRAY:
      return api().set_ints(all, name, value.size, value.ints);
    case UO_ACLNN_FLOAT_ARRAY: {
      const std::vector<float> items(value.floats, value.floats + value.size);
      return api().set_floats(all, name, value.size, items.data());
    }
    case UO_ACLNN_BOOL_ARRAY: {
      std::vector<uint8_t> items;
      for (int32_t i = 0; i < value.size; ++i) items.push_back(value.items[i].i != 0);
      return api().set_bools(all, name, value.size, items.data());
    }
    default:
      fail(UO_TYPE_ERROR, "no attribute has its type");
  }
}

}  // namespace

Attributes::~Attributes() {
  if (handle_) api().destroy_attributes(handle_);
}

void Attributes::set(const char* name, const UoAclnnParameter& parameter) {
  check(set_one(created(), name, parameter), "setting it");
}

void Attributes::set_rows(const char* name, const int64_t* items, const int64_t* lengths,
                          int64_t rows) {
  const std::vector<int> counts(lengths, lengths + rows);
  std::vector<const int64_t*> starts;
  for (const int count : counts) starts.push_back(std::exchange(items, items + count));
  check(api().set_int_rows(created(), name, static_cast<int>(rows), counts.data(), starts.data()),
        "setting it");
}

void* Attributes::created() {
  if (!handle_) handle_ = api().create_attributes();
  if (!handle_) fail(UO_RUNTIME_ERROR, "aclopCreateAttr failed");
  return handle_;
}

}  // namespace uo::aclop
