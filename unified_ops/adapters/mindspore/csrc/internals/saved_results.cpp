// A compiler pass that stops our in-place ops from changing a tensor that a backward still needs.
#include <optional>
#include <stdexcept>

#include "graph_memory.h"
#include "ir/func_graph_cloner.h"
#include "ir/graph_utils.h"
#include "ir/scope.h"

using namespace uo::graph_memory;

namespace {

// The attributes that `marked` in saved_results.py sets on a primitive that writes.
constexpr char kTargets[] = "unified_ops_targets", kName[] = "unified_ops_name";
// The name of the op, on a primitive that gives a result in FRACTAL_NZ.
constexpr char kTiled[] = "unified_ops_tiled";

bool (*gradient_follows)() = nullptr;
std::string copying;  // The name of the primitive that copies a tensor on this device.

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

// The compiler reduces a view that changes nothing to a `Load`, and may later turn that `Load` into
// a copy. This makes the write go to the tensor itself.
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

// To differentiate a write, the compiler makes the later reads use the write's result. It may do
// that to an earlier read by mistake, and before a second order it does it to a backward's read.
// This refuses such a graph.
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
  // If an op of the program also reads it with no `Load`, the backward belongs to that op, and is
  // right to get the new value.
  if (too_early || (by_backward && !by_program)) {
    throw std::runtime_error(
        GetValue<std::string>(GetCNodePrimitive(write)->GetAttr(kName)) +
        ": an earlier op or its backward needs the tensor that this writes, and MindSpore's "
        "gradient of this graph would give it the new value. Use an op that does not write");
  }
}

// The program continues with a copy of each result that it writes. The backward keeps the original.
void copy_results(const AnfNodePtr& write, Calls& calls, NodeUsersMap& users, Copies& copies) {
  BackwardReads reads(calls, users);
  refuse_if_misread(write, reads, users);
  Origins written(calls);
  for (const AnfNodePtr& target : targets_of(write)) written.search(target);
  for (const AnfNodePtr& result : written.roots) {
    if (!result->isa<CNode>()) continue;
    const bool has_backward = was_differentiated(write) || was_differentiated(result);
    if (!has_backward && !gradient_follows()) continue;
    std::vector<Use> program;
    for (const Use& use : users[result]) {
      if (!(has_backward && reads.are_all_of(use))) program.push_back(use);
    }
    copies[result] = program;
  }
}

// Under `grad(jit(f))`, the backward repeats a `Load` and does not save its value. By then the
// tensor has been written, so each reader gets a copy.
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

// An op that returns nothing leaves a node that calls Python to make its `None`. That node corrupts
// the graph's outputs, so it is removed.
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

// Rebuilds `value`, so that each tensor in it is read only after `state`.
AnfNodePtr gathered_after(const AnfNodePtr& value, const CNodePtr& state) {
  AnfNodePtrList inputs;
  if (is(value, "MakeTuple") || is(value, "make_list") || is(value, "make_dict")) {
    inputs = value->cast<CNodePtr>()->inputs();
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = gathered_after(inputs[i], state);
  } else if (value->abstract() && value->abstract()->isa<abstract::AbstractRefTensor>()) {
    inputs = {NewValueNode(std::make_shared<Primitive>("Depend")), value, state};
  } else {
    return value;
  }
  const CNodePtr gathered = state->func_graph()->NewCNode(inputs);
  gathered->set_abstract(value->abstract());
  return gathered;
}

// The compiler builds a returned list before the writes, so its items would miss the gradients of
// the writes. This builds it after them.
void gather_last(const FuncGraphPtr& graph, FuncGraphManager& manager) {
  const CNodePtr output = graph->output()->cast<CNodePtr>();
  if (!is(output, "Depend") || !is(output->input(2), "UpdateState")) return;
  manager.SetEdge(output, 1, gathered_after(output->input(1), output->input(2)->cast<CNodePtr>()));
}

bool copy_what_is_written(FuncGraphManager& manager) {
  AnfNodePtrList writes;
  for (const AnfNodePtr& node : manager.all_nodes()) {
    const PrimitivePtr primitive = GetCNodePrimitive(node);
    if (primitive && primitive->HasAttr(kTargets)) writes.push_back(node);
  }
  if (writes.empty()) return false;

  drop_unused_nones(manager);
  if (gradient_follows()) {
    for (const FuncGraphPtr& graph : FuncGraphSet(manager.func_graphs()))
      gather_last(graph, manager);
  }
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
    const auto primitive = std::make_shared<Primitive>(copying);
    const CNodePtr copy = value->func_graph()->NewCNode({NewValueNode(primitive), value});
    copy->set_abstract(value->abstract());
    copy->set_scope(value->scope());
    for (const auto& [node, place] : uses) manager.SetEdge(node, place, copy);
  }
  return true;
}

// Under `grad(jit(f))`, MindSpore saves one call's result for all calls of a cell. So each call
// gets its own copy of the cell.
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

// The compiler treats our FRACTAL_NZ results as plain, so FormatCast would not convert them.
void refuse_casts_of_tiles(FuncGraphManager& manager) {
  std::optional<Calls> calls;
  for (const AnfNodePtr& node : manager.all_nodes()) {
    if (!is(node, "FormatCast")) continue;
    Origins origins(calls ? *calls : calls.emplace(manager.all_nodes()));
    origins.search(node->cast<CNodePtr>()->input(1));
    for (AnfNodePtr maker : origins.roots) {
      if (is(maker, "TupleGetItem")) maker = maker->cast<CNodePtr>()->input(1);
      // On Ascend each node is inside a cell, which supplies its gradient.
      const FuncGraphPtr cell = cell_with_bprop(maker);
      for (const AnfNodePtr& each :
           cell ? DeepLinkedGraphSearch(cell->output()) : AnfNodePtrList{maker}) {
        const PrimitivePtr primitive = GetCNodePrimitive(each);
        if (!primitive || !primitive->HasAttr(kTiled)) continue;
        throw std::runtime_error(GetValue<std::string>(primitive->GetAttr(kTiled)) +
                                 ": in a graph, MindSpore's format_cast cannot take its result in "
                                 "FRACTAL_NZ. Use an op of unified_ops that takes that format");
      }
    }
  }
}

}  // namespace

extern "C" void uo_ask_for_gradient_with(bool (*function)()) { gradient_follows = function; }

extern "C" void uo_copy_with(const char* primitive) { copying = primitive; }

// The pass. It runs after the gradients inside a graph are built, but before the gradient of the
// whole graph.
extern "C" bool uo_keep_saved_results(const FuncGraphPtr& top) {
  refuse_casts_of_tiles(*top->manager());
  const bool separated = gradient_follows() && separate_cells(top->manager());
  return copy_what_is_written(*top->manager()) || separated;
}
