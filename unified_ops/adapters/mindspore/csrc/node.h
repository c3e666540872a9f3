// MindSpore's dtypes and settings, and the code that graph nodes on the CPU and on Ascend share.
#pragma once

#include <bridge/graph_call.h>

#include <optional>

#include "mindapi/base/type_id.h"
#include "utils/ms_context.h"

namespace uo::mindspore_bridge {

using bridge::GraphCall;
using mindspore::TypeId;
using Buffers = std::vector<GraphCall::Buffer>;

// The attribute in which a primitive stores the text of its call (adapters/common/graph_call.py).
constexpr const char* kCallAttribute = "unified_ops_call";

// clang-format off
constexpr std::pair<UoDType, TypeId> kTypeIds[] = {
  {UO_INT8, TypeId::kNumberTypeInt8}, {UO_INT16, TypeId::kNumberTypeInt16},
  {UO_INT32, TypeId::kNumberTypeInt32}, {UO_INT64, TypeId::kNumberTypeInt64},
  {UO_UINT8, TypeId::kNumberTypeUInt8}, {UO_UINT16, TypeId::kNumberTypeUInt16},
  {UO_UINT32, TypeId::kNumberTypeUInt32}, {UO_UINT64, TypeId::kNumberTypeUInt64},
  {UO_FLOAT16, TypeId::kNumberTypeFloat16}, {UO_FLOAT32, TypeId::kNumberTypeFloat32},
  {UO_FLOAT64, TypeId::kNumberTypeFloat64}, {UO_BFLOAT16, TypeId::kNumberTypeBFloat16},
  {UO_COMPLEX64, TypeId::kNumberTypeComplex64}, {UO_COMPLEX128, TypeId::kNumberTypeComplex128},
  {UO_FLOAT8_E5M2, TypeId::kNumberTypeFloat8E5M2}, {UO_HIFLOAT8, TypeId::kNumberTypeHiFloat8},
  {UO_FLOAT8_E4M3FN, TypeId::kNumberTypeFloat8E4M3FN}, {UO_BOOL, TypeId::kNumberTypeBool}};
// clang-format on

inline TypeId type_id_of(UoDType dtype) {
  for (const auto& [ours, theirs] : kTypeIds) {
    if (ours == dtype) return theirs;
  }
  throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR, "MindSpore lacks the dtype of a result");
}

// Returns 0 for a dtype that unified_ops does not have.
inline UoDType dtype_of(TypeId type_id) {
  for (const auto& [ours, theirs] : kTypeIds) {
    if (theirs == type_id) return ours;
  }
  return 0;
}

inline uint32_t setting(mindspore::MsCtxParam name) {
  return mindspore::MsContext::GetInstance()->get_param<uint32_t>(name);
}

inline UoContext plain_context() {
  return bridge::context_for(setting(mindspore::MS_CTX_RUNTIME_NUM_THREADS));
}

// One node of a graph. Its text is usually a call, and has two other forms.
//
// "=" and then a call: the node writes its inputs in place. Its outputs are the op's results and
// then a dummy, because a node must have at least one output.
//
// "!" and then a message: the node stands for a gradient that does not exist. Its output has the
// shape and dtype of its input. If the graph turns out to need it, it fails with that message.
class Node {
 public:
  explicit Node(const std::string& text) : in_place_(text[0] == '=') {
    text[0] == '!' ? void(refusal_ = text.substr(1)) : void(call_.emplace(text.substr(in_place_)));
  }

  size_t num_inputs() const { return call_ ? call_->num_inputs() : 1; }
  bool refuses() const { return !call_; }

  const GraphCall& call() const {
    if (!call_) throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR, refusal_);
    return *call_;
  }

  std::vector<TypeId> infer_types(const std::vector<TypeId>& inputs) const {
    if (!call_) return inputs;
    for (size_t i = 0; i < std::min(inputs.size(), num_inputs()); ++i) {
      call_->check_input(i, dtype_of(inputs[i]));
    }
    std::vector<TypeId> outputs;
    for (UoDType dtype : call_->output_dtypes()) outputs.push_back(type_id_of(dtype));
    return with_dummy(outputs, TypeId::kNumberTypeInt32);
  }

  std::vector<GraphCall::Shape> infer(const Buffers& inputs, UoDevice device) const {
    if (!call_) return {inputs[0].shape};
    const GraphCall::Shape any_rank{-2};
    for (const GraphCall::Buffer& input : inputs) {
      if (input.shape == any_rank) return {infer_types({}).size(), any_rank};
    }
    return with_dummy(call_->infer(inputs, device), GraphCall::Shape{1});
  }

  template <class Copy>
  void run(const Buffers& inputs, Buffers outputs, UoDevice device, UoContext& context,
           Copy copy) const {
    if (in_place_) {
      outputs.pop_back();
      for (size_t index : call().written_inputs()) outputs.push_back(inputs[index]);
    }
    call().run(inputs, outputs, device, context, copy);
  }

 private:
  template <class T>
  std::vector<T> with_dummy(std::vector<T> outputs, T dummy) const {
    if (!in_place_) return outputs;
    outputs.resize(outputs.size() - call_->written_inputs().size());
    outputs.push_back(dummy);
    return outputs;
  }

  bool in_place_;
  std::optional<GraphCall> call_;
  std::string refusal_;
};

}  // namespace uo::mindspore_bridge
