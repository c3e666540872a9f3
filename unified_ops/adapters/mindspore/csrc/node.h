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

// A call, or else "!" and a message. That stands for a gradient which does not exist: the node has
// the form of its input, and fails if the graph turns out to need it.
class Node {
 public:
  explicit Node(const std::string& text) {
    text[0] == '!' ? void(refusal_ = text.substr(1)) : void(call_.emplace(text));
  }

  size_t num_inputs() const { return call_ ? call_->num_inputs() : 1; }
  bool refuses() const { return !call_; }

  const GraphCall& call() const {
    if (!call_) throw bridge::Failure(UO_NOT_IMPLEMENTED_ERROR, refusal_);
    return *call_;
  }

  std::vector<GraphCall::Shape> infer(const Buffers& inputs, UoDevice device) const {
    if (!call_) return {inputs[0].shape};
    const GraphCall::Shape any_rank{-2};
    for (const GraphCall::Buffer& input : inputs) {
      if (input.shape == any_rank) return {call_->output_dtypes().size(), any_rank};
    }
    return call_->infer(inputs, device);
  }

 private:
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
