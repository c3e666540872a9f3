// Reads a private member of MindSpore's eager executor. It is proven on MindSpore 2.10.0.
#pragma once

#include "pynative/utils/pynative_execute.h"

namespace uo::mindspore_bridge {

// The dtype that `to_float` gave to the innermost running cell, or null if there is none.
inline const char* cell_dtype() {
  const auto& types =
      mindspore::pynative::PyNativeExecutor::forward_executor()->mix_precision_type_stack_;
  switch (types.empty() ? mindspore::kNotSet : types.top()) {
    case mindspore::kFP16:
      return "float16";
    case mindspore::kBF16:
      return "bfloat16";
    case mindspore::kFP32:
      return "float32";
    default:
      return nullptr;
  }
}

}  // namespace uo::mindspore_bridge
