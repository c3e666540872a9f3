// What the two kinds of MindSpore graph node share.
#ifndef UNIFIED_OPS_MINDSPORE_NODE_H_
#define UNIFIED_OPS_MINDSPORE_NODE_H_

#include <bridge/graph_call.h>

#include <optional>

namespace uo::mindspore_bridge {

using bridge::GraphCall;
using Buffers = std::vector<GraphCall::Buffer>;

// The attribute of a primitive that holds its text.
constexpr const char* kCallAttribute = "unified_ops_call";

// Its text is a call, which one of two signs may precede or replace:
//   "=" and a call: the node writes its inputs in place. Its outputs are the op's results and then
//   a dummy, since a node must have an output.
//   "!" and a message: a gradient that does not exist. The node has the form of its input, and
//   fails if the graph turns out to need it.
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

  std::vector<UoDType> output_dtypes() const {
    return with_dummy(call().output_dtypes(), UoDType{UO_INT32});
  }

  std::vector<GraphCall::Shape> infer(const Buffers& inputs, UoDevice device) const {
    if (!call_) return {inputs[0].shape};
    const GraphCall::Shape any_rank{-2};
    for (const GraphCall::Buffer& input : inputs) {
      if (input.shape == any_rank) return {output_dtypes().size(), any_rank};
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

// MindSpore's TypeId for each of our dtypes. The numbers differ between its versions.
class TypeIds {
 public:
  void add(UoDType dtype, int type_id) { pairs_.emplace_back(dtype, type_id); }

  int of(UoDType dtype) const {
    for (const auto& [ours, theirs] : pairs_) {
      if (ours == dtype) return theirs;
    }
    throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR, "MindSpore lacks the dtype of a result");
  }

  // Zero for one that we lack.
  UoDType dtype(int type_id) const {
    for (const auto& [ours, theirs] : pairs_) {
      if (theirs == type_id) return ours;
    }
    return 0;
  }

 private:
  std::vector<std::pair<UoDType, int>> pairs_;
};

}  // namespace uo::mindspore_bridge

#endif  // UNIFIED_OPS_MINDSPORE_NODE_H_
