// A pass that lets a backward find the inputs and results of its op as they were, whatever we
// write.
#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/func_graph.h"
#include "ir/func_graph_cloner.h"
#include "ir/manager.h"
#include "ir/primitive.h"
#include "ir/scope.h"

namespace {

using namespace mindspore;
using Use = std::pair<AnfNodePtr, int>;

// Attributes of primitives, which saved_results.py describes.
constexpr char kTargets[] = "unified_ops_targets", kResult[] = "unified_ops_result",
               kName[] = "unified_ops_name";

bool (*gradient_follows)() = nullptr;

bool is(const AnfNodePtr& node, const std::string& name) {
  const PrimitivePtr primitive = GetCNodePrimitive(node);
  return primitive && primitive->name() == name;
}

// Whether the result may be the memory of the first input.
bool passes_on(const PrimitivePtr& primitive) {
  static const std::set<std::string> names = {
      "Depend",  "Load",    "StopGradient", "InsertGradientOf", "HookBackward", "CellBackwardHook",
      "Reshape", "Flatten", "ExpandDims",   "Squeeze",          "Cast",         "identity"};
  if (primitive->HasAttr(kResult)) return false;
  return names.count(primitive->name()) || primitive->graph_view_prim() ||
         primitive->inplace_prim();
}

FuncGraphPtr cell_with_bprop(const AnfNodePtr& node) {
  const CNodePtr call = node->cast<CNodePtr>();
  const auto graph = call ? GetValueNode<FuncGraphPtr>(call->input(0)) : nullptr;
  return graph && graph->transforms().count("bprop") ? graph : nullptr;
}

// As opposed to a cell that only hands its first input on.
bool is_one_op(const FuncGraphPtr& cell) {
  return cell && (cell->parameters().empty() || cell->output() != cell->parameters().front());
}

bool was_differentiated(const AnfNodePtr& node) {
  return node->cast<CNodePtr>()->HasPrimalAttr("unique_id");
}

// Whether a use only says what must run first.
bool only_orders(const Use& use, NodeUsersMap& users) {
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

// Finds whose memory a value may be: that of an op's result, or of something from outside.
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
  AnfNodeSet loads;  // Those on the way.

 private:
  Calls& calls_;
  std::set<std::pair<AnfNodePtr, std::vector<int64_t>>> seen_;
};

bool are_loads(const AnfNodePtr& node) {
  if (!is(node, "MakeTuple")) return is(node, "Load");
  const AnfNodePtrList items = node->cast<CNodePtr>()->inputs();
  return std::all_of(items.begin() + 1, items.end(), are_loads);
}

// Whether nothing but reads comes before this one.
bool precedes_all_writes(const AnfNodePtr& load) {
  AnfNodePtr state = load->cast<CNodePtr>()->input(2);
  while (is(state, "UpdateState") && are_loads(state->cast<CNodePtr>()->input(2))) {
    state = state->cast<CNodePtr>()->input(1);
  }
  return state->isa<ValueNode>();
}

// The program reads a written tensor through a `Load` that follows the write. A backward does not.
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

// For each value, the uses that get a copy of it instead.
using Copies = OrderedMap<AnfNodePtr, std::vector<Use>>;

AnfNodePtrList targets_of(const AnfNodePtr& write) {
  AnfNodePtrList targets;
  const ValuePtr places = GetCNodePrimitive(write)->GetAttr(kTargets);
  for (int64_t place : GetValue<std::vector<int64_t>>(places)) {
    targets.push_back(write->cast<CNodePtr>()->input(place + 1));
  }
  return targets;
}

// Where a view changes nothing, only its `Load` is left, which may later be turned into a copy.
void write_past_loads(const AnfNodePtr& write, FuncGraphManager& manager) {
  for (const AnfNodePtr& target : targets_of(write)) {
    if (is(target, "Load")) manager.Replace(target, target->cast<CNodePtr>()->input(1));
  }
}

bool follows(const AnfNodePtr& state, const AnfNodePtr& write) {
  std::set<AnfNodePtr> seen = {state};
  for (AnfNodePtrList open = {state}; !open.empty() && !seen.count(write);) {
    const CNodePtr node = open.back()->cast<CNodePtr>();
    open.pop_back();
    for (const AnfNodePtr& input : node ? node->inputs() : AnfNodePtrList{}) {
      if (seen.insert(input).second) open.push_back(input);
    }
  }
  return seen.count(write);
}

// To differentiate a write, the compiler has the later reads take its result. It may take an
// earlier read for a later one, and before a second order it does so with a backward's.
void refuse_if_misread(const AnfNodePtr& write, BackwardReads& reads, NodeUsersMap& users) {
  bool too_early = false, by_backward = false, by_program = false;
  for (const Use& use : users[write]) {
    const CNodePtr reader = use.first->cast<CNodePtr>();
    if (is(reader, "Load")) {
      too_early |= reader->func_graph() == write->func_graph() && !follows(reader->input(2), write);
    } else if (reads.are_all_of(use)) {
      const bool is_backward = reader->scope()->name().find("Gradients") != std::string::npos;
      (is_backward ? by_backward : by_program) = true;
    }
  }
  // If an op of the program reads it with no `Load` too, then that is the op whose backward does.
  if (too_early || (by_backward && !by_program)) {
    throw std::runtime_error(
        GetValue<std::string>(GetCNodePrimitive(write)->GetAttr(kName)) +
        ": an earlier op or its backward needs the tensor that this writes, and MindSpore's "
        "gradient of this graph would give it the new value. Use an op that does not write");
  }
}

// The program goes on with a copy of a result that it writes, and the backward keeps the original.
void copy_results(const AnfNodePtr& write, Calls& calls, NodeUsersMap& users, Copies& copies) {
  BackwardReads reads(calls, users);
  refuse_if_misread(write, reads, users);
  Origins written(calls);
  for (const AnfNodePtr& target : targets_of(write)) written.search(target);
  for (const AnfNodePtr& result : written.roots) {
    if (!result->isa<CNode>()) continue;
    const bool has_backward = was_differentiated(write) || was_differentiated(result);
    std::vector<Use> program;
    for (const Use& use : users[result]) {
      if (!(has_backward && reads.are_all_of(use))) program.push_back(use);
    }
    if (has_backward || gradient_follows()) copies[result] = program;
  }
}

// The backward of `grad(jit(f))` saves no `Load`, but repeats it, by then on what was written.
void copy_loads(const Origins& written, Calls& calls, FuncGraphManager& manager, Copies& copies) {
  for (const AnfNodePtr& load : manager.all_nodes()) {
    if (!is(load, "Load") || written.loads.contains(load)) continue;
    Origins read(calls);
    read.search(load);
    const auto is_written = [&](const AnfNodePtr& root) { return written.roots.contains(root); };
    if (std::none_of(read.roots.begin(), read.roots.end(), is_written)) continue;
    for (const Use& use : manager.node_users()[load]) {
      if (!only_orders(use, manager.node_users())) copies[load].push_back(use);
    }
  }
}

// A write that returns nothing leaves a call into Python for its `None`, which then spoils outputs.
void drop_unused_nones(FuncGraphManager& manager) {
  NodeUsersMap& users = manager.node_users();
  const auto orders = [&](const Use& use) { return only_orders(use, users); };
  for (const AnfNodePtr& node : AnfNodeSet(manager.all_nodes())) {
    if (!is(node, "PyExecute")) continue;
    const auto script = GetValueNode<StringImmPtr>(node->cast<CNodePtr>()->input(1));
    if (!script || script->value() != "None") continue;
    if (!std::all_of(users[node].begin(), users[node].end(), orders)) continue;
    const ValueNodePtr zero = NewValueNode(int64_t{0});
    zero->set_abstract(zero->value()->ToAbstract());
    manager.Replace(node, zero);
  }
}

bool copy_what_is_written(FuncGraphManager& manager) {
  AnfNodePtrList writes;
  for (const AnfNodePtr& node : manager.all_nodes()) {
    const PrimitivePtr primitive = GetCNodePrimitive(node);
    if (primitive && primitive->HasAttr(kTargets)) writes.push_back(node);
  }
  if (writes.empty()) return false;

  drop_unused_nones(manager);
  for (const AnfNodePtr& write : writes) write_past_loads(write, manager);
  Calls calls(manager.all_nodes());
  Origins written(calls);
  Copies copies;
  for (const AnfNodePtr& write : writes) {
    copy_results(write, calls, manager.node_users(), copies);
    for (const AnfNodePtr& target : targets_of(write)) written.search(target);
  }
  if (gradient_follows()) copy_loads(written, calls, manager, copies);
  for (const auto& [value, uses] : copies) {
    const auto primitive = std::make_shared<Primitive>("Identity");
    const CNodePtr copy = value->func_graph()->NewCNode({NewValueNode(primitive), value});
    copy->set_abstract(value->abstract());
    copy->set_scope(value->scope());
    for (const auto& [node, place] : uses) manager.SetEdge(node, place, copy);
  }
  return true;
}

// Under `grad(jit(f))`, one call's result is saved for all calls of a cell. So each gets its own.
bool separate_cells(const FuncGraphManagerPtr& manager) {
  std::set<FuncGraphPtr> seen;
  AnfNodePtrList repeats;
  for (const AnfNodePtr& node : manager->all_nodes()) {
    const FuncGraphPtr cell = cell_with_bprop(node);
    if (cell && !seen.insert(cell).second) repeats.push_back(node);
  }
  for (const AnfNodePtr& call : repeats) {
    const FuncGraphPtr cell = BasicClone(cell_with_bprop(call));
    const ValueNodePtr function = NewValueNode(cell);
    function->set_abstract(cell->ToAbstract());
    manager->SetEdge(call, 0, function);
  }
  return !repeats.empty();
}

}  // namespace

extern "C" void uo_ask_for_gradient_with(bool (*function)()) { gradient_follows = function; }

// It runs after the gradients inside a graph are built, but before that of the graph as a whole.
extern "C" bool uo_keep_saved_results(const FuncGraphPtr& top) {
  const bool separated = gradient_follows() && separate_cells(top->manager());
  return copy_what_is_written(*top->manager()) || separated;
}
