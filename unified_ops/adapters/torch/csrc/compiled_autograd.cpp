#include "compiled_autograd.h"

#include <torch/csrc/dynamo/compiled_autograd.h>
#include <unified_ops/abi.h>

#include <map>
#include <mutex>

namespace uo::torch_bridge {
namespace {

using torch::autograd::InputMetadata;
using torch::dynamo::autograd::IValuePacker;

// torch truncates a node's cache key at 64 KiB, so each distinct text is replaced by a number.
size_t number_of(const std::string& text) {
  static std::mutex mutex;
  static std::map<std::string, size_t> numbers;
  const std::lock_guard lock(mutex);
  return numbers.try_emplace(text, numbers.size()).first->second;
}

void collect(const Node& node, const Detached& backward, CompiledNodeArgs& arguments) {
  arguments.collect_size(number_of(backward.text));
  for (const SavedVariable* each : backward.saved) {
    if (!each) continue;
    arguments.collect(each->has_hooks());
    arguments.collect(*each, /*is_output=*/true);
  }
  for (size_t i = 0; i < backward.zeros.size(); ++i) {
    if (backward.zeros[i]) arguments.collect(node.input_metadata(i));
  }
}

// The graph passes the saved tensors, and then a shape for each cotangent. The shapes are needed
// because a missing cotangent is only discovered when the graph runs.
torch::autograd::functional_apply_t in_graph(const Node& node, const Detached& backward) {
  std::vector<std::optional<at::TensorOptions>> zeros(backward.zeros.size());
  for (size_t i = 0; i < zeros.size(); ++i) {
    if (backward.zeros[i]) zeros[i] = node.input_metadata(i).options();
  }
  return [zeros, run = backward.run, edges = node.num_outputs()](
             const variable_list& given, const std::vector<c10::IValue>& values) {
    if (std::none_of(given.begin(), given.end(), is_defined)) return variable_list(edges);
    variable_list cotangents = given;
    for (size_t i = 0; i < zeros.size(); ++i) {
      if (!zeros[i] || given[i].defined()) continue;
      cotangents[i] = zeros_beside(given, values[i + 1].toSymIntVector(), *zeros[i]);
    }
    return run(values[0].toTensorVector(), cotangents);
  };
}

variable_list trace(Node& node, const Detached& backward, const variable_list& cotangents,
                    SwapSavedVariables& swap) {
  variable_list saved;
  for (SavedVariable* each : backward.saved) {
    if (each) swap.before(*each);
    saved.push_back(each ? each->unpack(node.getptr()) : at::Tensor());
    if (each) swap.after(*each);
  }
  std::vector<c10::IValue> values{saved};
  std::vector<at::TypePtr> types{IValuePacker<variable_list>::packed_type()};
  for (size_t i = 0; i < backward.zeros.size(); ++i) {
    std::vector<c10::SymInt> shape;
    if (backward.zeros[i]) {
      swap.before(node.mutable_input_metadata(i));
      shape = node.input_metadata(i).shape_as_dim_vector().vec();
      swap.after(node.mutable_input_metadata(i));
    }
    values.emplace_back(shape);
    types.push_back(IValuePacker<std::vector<c10::SymInt>>::packed_type());
  }
  const auto& compiler = torch::dynamo::autograd::getPyCompilerInterface();
  const std::string name =
      compiler->bind_function(swap.get_py_compiler(), "UnifiedOps", in_graph(node, backward), types,
                              /*is_custom_function=*/true, /*is_traceable=*/true);
  const c10::IValue edges = IValuePacker<std::vector<std::optional<InputMetadata>>>::pack(
      torch::dynamo::autograd::get_input_metadata(node.next_edges()));
  return compiler->call_function(swap.get_py_compiler(), "apply_functional", name, cotangents,
                                 values, edges);
}

}  // namespace
}  // namespace uo::torch_bridge

extern "C" UO_EXPORT const uo::torch_bridge::CompiledAutograd* uo_torch_compiled_autograd() {
  using namespace uo::torch_bridge;
  static const CompiledAutograd table{collect, trace};
  return &table;
}
