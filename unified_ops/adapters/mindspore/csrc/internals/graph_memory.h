// Follows a tensor's memory through a MindSpore graph: back to the node that made it, and forward
// to the nodes that read it.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/func_graph.h"
#include "ir/manager.h"
#include "ir/primitive.h"

namespace uo::graph_memory {

using namespace mindspore;
using Use = std::pair<AnfNodePtr, int>;

// The attribute that `as_result` in saved_results.py sets.
constexpr char kResult[] = "unified_ops_result";

inline bool is(const AnfNodePtr& node, const std::string& name) {
  const PrimitivePtr primitive = GetCNodePrimitive(node);
  return primitive && primitive->name() == name;
}

// Whether the result may share memory with the first input.
inline bool passes_on(const PrimitivePtr& primitive) {
  static const std::set<std::string> names = {
      "Depend",  "Load",    "StopGradient", "InsertGradientOf", "HookBackward", "CellBackwardHook",
      "Reshape", "Flatten", "ExpandDims",   "Squeeze",          "Cast",         "identity"};
  if (primitive->HasAttr(kResult)) return false;
  return names.count(primitive->name()) || primitive->graph_view_prim() ||
         primitive->inplace_prim();
}

inline FuncGraphPtr cell_with_bprop(const AnfNodePtr& node) {
  const CNodePtr call = node->cast<CNodePtr>();
  const auto graph = call ? GetValueNode<FuncGraphPtr>(call->input(0)) : nullptr;
  return graph && graph->transforms().count("bprop") ? graph : nullptr;
}

// False for a cell that only returns its first input.
inline bool is_one_op(const FuncGraphPtr& cell) {
  return cell && (cell->parameters().empty() || cell->output() != cell->parameters().front());
}

inline bool was_differentiated(const AnfNodePtr& node) {
  return node->cast<CNodePtr>()->HasPrimalAttr("unique_id");
}

// Whether a use only orders nodes, and reads no data.
inline bool only_orders(const Use& use, NodeUsersMap& users) {
  const auto& [node, place] = use;
  if (is(node, "UpdateState") || (is(node, "Depend") && place == 2)) return true;
  if (!is(node, "MakeTuple") && !is(node, "StopGradient")) return false;
  const auto orders = [&](const Use& each) { return only_orders(each, users); };
  return std::all_of(users[node].begin(), users[node].end(), orders);
}

// Which values reach which parameters, through calls, branches and closures.
class Calls {
 public:
  explicit Calls(const AnfNodeSet& nodes) {
    for (const AnfNodePtr& node : nodes) {
      const CNodePtr call = node->cast<CNodePtr>();
      if (is(node, "Partial")) bind(call, 1);
      if (call && !GetCNodePrimitive(call)) bind(call, 0);
    }
  }

  std::map<AnfNodePtr, std::vector<FuncGraphPtr>> callees;
  std::map<AnfNodePtr, AnfNodePtrList> arguments;
  std::map<Use, AnfNodePtrList> parameters;

 private:
  // Each graph that `function` may be, with the number of arguments that it has been given.
  static std::vector<std::pair<FuncGraphPtr, size_t>> resolve(const AnfNodePtr& function) {
    if (const auto graph = GetValueNode<FuncGraphPtr>(function)) return {{graph, 0}};
    const CNodePtr node = function->cast<CNodePtr>();
    if (is(node, "Depend") || is(node, "SwitchLayer")) {
      return resolve(node->input(is(node, "Depend") ? 1 : 2));
    }
    std::vector<std::pair<FuncGraphPtr, size_t>> found;
    if (is(node, "Partial")) {
      found = resolve(node->input(1));
      for (auto& each : found) each.second += node->size() - 2;
    } else if (is(node, "Switch") || is(node, "MakeTuple")) {
      for (size_t i = is(node, "Switch") ? 2 : 1; i < node->size(); ++i) {
        for (const auto& each : resolve(node->input(i))) found.push_back(each);
      }
    }
    return found;
  }

  void bind(const CNodePtr& call, size_t function) {
    for (auto [graph, next] : resolve(call->input(function))) {
      callees[call].push_back(graph);
      for (size_t i = function + 1; i < call->size() && next < graph->parameters().size(); ++i) {
        const AnfNodePtr& parameter = graph->parameters()[next++];
        arguments[parameter].push_back(call->input(i));
        parameters[{call, i}].push_back(parameter);
      }
    }
  }
};

// Finds the nodes whose memory a value may share: results of ops, or inputs of the graph.
class Origins {
 public:
  explicit Origins(Calls& calls) : calls_(calls) {}

  // `path` holds the items still to be taken out of a tuple, the next one last.
  void search(const AnfNodePtr& value, std::vector<int64_t> path = {}, CNodePtr item = nullptr) {
    if (!seen_.emplace(value, path).second) return;
    for (const AnfNodePtr& each : calls_.arguments[value]) search(each, path, item);
    const CNodePtr node = value->cast<CNodePtr>();
    if (!node && calls_.arguments[value].empty()) roots.insert(value);
    if (!node) return;
    if (is(node, "Load")) loads.insert(node);
    const PrimitivePtr primitive = GetCNodePrimitive(node);
    if (is(node, "TupleGetItem")) {
      const auto index = GetValueNode<Int64ImmPtr>(node->input(2));
      if (!index) return;
      path.push_back(index->value());
      search(node->input(1), path, node);
    } else if (is(node, "MakeTuple")) {
      if (path.empty() || static_cast<size_t>(path.back()) + 1 >= node->size()) return;
      search(node->input(path.back() + 1), {path.begin(), path.end() - 1});
    } else if (primitive && passes_on(primitive)) {
      search(node->input(1), path, item);
    } else if (primitive || is_one_op(cell_with_bprop(node))) {
      if (path.empty() || item) roots.insert(path.empty() ? node : item);
    } else {
      for (const FuncGraphPtr& graph : calls_.callees[node]) search(graph->output(), path, item);
    }
  }

  AnfNodeSet roots;
  AnfNodeSet loads;  // The `Load` nodes that the search passed through.

 private:
  Calls& calls_;
  std::set<std::pair<AnfNodePtr, std::vector<int64_t>>> seen_;
};

inline bool are_loads(const AnfNodePtr& node) {
  if (!is(node, "MakeTuple")) return is(node, "Load");
  const AnfNodePtrList items = node->cast<CNodePtr>()->inputs();
  return std::all_of(items.begin() + 1, items.end(), are_loads);
}

// Whether only other reads come before this `Load`.
inline bool precedes_all_writes(const AnfNodePtr& load) {
  AnfNodePtr state = load->cast<CNodePtr>()->input(2);
  while (is(state, "UpdateState") && are_loads(state->cast<CNodePtr>()->input(2))) {
    state = state->cast<CNodePtr>()->input(1);
  }
  return state->isa<ValueNode>();
}

// Tells a backward's reads from the program's own. The program reads a written tensor through a
// `Load` that follows the write. A backward does not.
class BackwardReads {
 public:
  BackwardReads(Calls& calls, NodeUsersMap& users) : calls_(calls), users_(users) {}

  bool are_all_of(const Use& use) {
    seen_.clear();
    reads_ = others_ = false;
    follow(use);
    return reads_ && !others_;
  }

 private:
  void follow(const Use& use) {
    const AnfNodePtr& node = use.first;
    const PrimitivePtr primitive = GetCNodePrimitive(node);
    if (only_orders(use, users_)) return;
    if (!primitive || is(node, "Partial")) {
      others_ |= calls_.parameters[use].empty();
      for (const AnfNodePtr& parameter : calls_.parameters[use]) follow_uses(parameter);
    } else if (is(node, "Return") || primitive->HasAttr("side_effect_mem") ||
               (is(node, "Load") && !precedes_all_writes(node))) {
      others_ = true;
    } else if (is(node, "MakeTuple") || is(node, "TupleGetItem") || passes_on(primitive)) {
      follow_uses(node);
    } else {
      reads_ = true;
    }
  }

  void follow_uses(const AnfNodePtr& value) {
    if (!seen_.insert(value).second) return;
    for (const Use& use : users_[value]) follow(use);
  }

  Calls& calls_;
  NodeUsersMap& users_;
  std::set<AnfNodePtr> seen_;
  bool reads_ = false, others_ = false;
};

}  // namespace uo::graph_memory
