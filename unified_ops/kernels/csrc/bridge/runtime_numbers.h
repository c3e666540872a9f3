// Reads the numbers that a graph gives as a tensor, for a float, a SymInt or a SymInt[].
#ifndef UNIFIED_OPS_BRIDGE_RUNTIME_NUMBERS_H_
#define UNIFIED_OPS_BRIDGE_RUNTIME_NUMBERS_H_

#include "bridge.h"

namespace uo::bridge {

// `tensor` is dense and on the host. With no data, as in inference, each number is 1.
inline UoValue numbers_in(Frame& frame, const UoOp& op, int32_t index, const UoTensor& tensor) {
  const UoParameter& parameter = *op.parameters[index];
  const auto refuse = [&](UoStatus status, const std::string& problem) {
    throw Failure(status, std::string(op.name) + ": '" + parameter.name + "' " + problem);
  };
  const auto whole = [&](int64_t i) -> int64_t {
    if (!tensor.data) return 1;
    if (tensor.dtype == UO_INT32) return static_cast<const int32_t*>(tensor.data)[i];
    if (tensor.dtype != UO_INT64) refuse(UO_TYPE_ERROR, "is a tensor of another dtype than it was");
    return static_cast<const int64_t*>(tensor.data)[i];
  };
  const int64_t count = numel(tensor);
  if (parameter.flags & UO_PARAMETER_LIST) {
    UoValue list;
    int64_t* items = frame.ints(list, count < 0 ? 0 : count);
    for (int32_t i = 0; i < list.size; ++i) items[i] = whole(i);
    return list;
  }
  if (tensor.data && count != 1) {
    refuse(UO_VALUE_ERROR, "must be one number, got a tensor of " + std::to_string(count));
  }
  if (parameter.type != UO_TYPE_FLOAT) return integer(whole(0));
  if (tensor.data && tensor.dtype == UO_FLOAT32) return real(*static_cast<float*>(tensor.data));
  if (tensor.data && tensor.dtype == UO_FLOAT64) return real(*static_cast<double*>(tensor.data));
  return real(static_cast<double>(whole(0)));
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_RUNTIME_NUMBERS_H_
