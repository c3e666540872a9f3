// The interface between the autograd node and compiled autograd. compiled_autograd.cpp is built
// separately, on first use: torch's header for it is slow to compile, and a change in that header
// must not break the whole bridge.
#ifndef UNIFIED_OPS_TORCH_COMPILED_AUTOGRAD_H_
#define UNIFIED_OPS_TORCH_COMPILED_AUTOGRAD_H_

#if __has_include(<torch/csrc/autograd/node.h>)  // It is quicker to compile.
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>

namespace uo::torch_bridge {

using torch::autograd::Node;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
using torch::dynamo::autograd::CompiledNodeArgs;
using torch::dynamo::autograd::SwapSavedVariables;

inline bool is_defined(const at::Tensor& tensor) { return tensor.defined(); }

// Zeros for a missing cotangent, with the same tensor class as a present one, such as DTensor.
inline at::Tensor zeros_beside(const variable_list& cotangents, c10::SymIntArrayRef shape,
                               const at::TensorOptions& options) {
  return std::find_if(cotangents.begin(), cotangents.end(), is_defined)
      ->new_zeros_symint(shape, options);
}

// A node's backward as a function that outlives the node.
struct Detached {
  // Two backwards with the same text compute the same function.
  std::string text;
  // Null for a tensor that this backward does not read.
  std::vector<SavedVariable*> saved;
  // For each cotangent, whether zeros stand in for a missing one.
  std::vector<bool> zeros;
  std::function<variable_list(const variable_list& saved, const variable_list& cotangents)> run;
};

struct CompiledAutograd {
  // Makes the node's part of the cache key, and lifts its tensors and sizes to inputs of the graph.
  void (*collect)(const Node& node, const Detached& backward, CompiledNodeArgs& arguments);
  // Puts a call of the backward in the graph.
  variable_list (*trace)(Node& node, const Detached& backward, const variable_list& cotangents,
                         SwapSavedVariables& swap);
};

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_COMPILED_AUTOGRAD_H_
