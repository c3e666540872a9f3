// The C functions that all our `ops.Custom` primitives call on the CPU.
#include "internals/aot_extra.h"
#include "ir/scope.h"
#include "node.h"
#include "utils/phase.h"

namespace uo::mindspore_bridge {
namespace {

struct Prepared : mindspore::AotKernelData {
  explicit Prepared(Extra& extra) : node(text_attribute(extra, kCallAttribute)) {}
  Node node;
};

Buffers buffers(size_t begin, size_t end, void** data, const int* ranks, int64_t** shapes) {
  Buffers found;
  for (size_t i = begin; i < end; ++i) {
    found.push_back({data ? data[i] : nullptr, {shapes[i], shapes[i] + ranks[i]}});
  }
  return found;
}

int prepare(Extra* extra) {
  if (!kernel_data(*extra)) kernel_data(*extra) = new Prepared(*extra);
  return 0;
}

int launch(int count, void** data, int* ranks, int64_t** shapes, Extra* extra) {
  prepare(extra);
  const Node& node = static_cast<Prepared*>(kernel_data(*extra))->node;
  const size_t inputs = std::min<size_t>(node.num_inputs(), count);
  UoContext context = plain_context();
  node.run(buffers(0, inputs, data, ranks, shapes), buffers(inputs, count, data, ranks, shapes), {},
           context, std::memcpy);
  return 0;
}

std::vector<GraphCall::Shape> infer_shapes(int* ranks, int64_t** shapes, Extra* extra) {
  const Node node(text_attribute(*extra, kCallAttribute));
  auto outputs = node.infer(buffers(0, node.num_inputs(), nullptr, ranks, shapes), {});
  for (GraphCall::Shape& shape : outputs) {
    if (shape.empty() && extra->HasAttr("unified_ops_lift")) shape = {1};
  }
  return outputs;
}

}  // namespace

// MindSpore needs different signatures for a node with one output and a node with several.
#define UO_ENTRY_POINTS(name, pick)                                                        \
  extern "C" UO_EXPORT int name(int count, void** data, int* ranks, int64_t** shapes,      \
                                const char**, void*, Extra* extra) {                       \
    return launch(count, data, ranks, shapes, extra);                                      \
  }                                                                                        \
  extern "C" UO_EXPORT int name##Init(int*, int64_t**, const char**, Extra* extra) {       \
    return prepare(extra);                                                                 \
  }                                                                                        \
  extern "C" UO_EXPORT auto name##InferShape(int* ranks, int64_t** shapes, Extra* extra) { \
    return infer_shapes(ranks, shapes, extra) pick;                                        \
  }                                                                                        \
  extern "C" UO_EXPORT auto name##InferType(std::vector<TypeId> inputs, Extra* extra) {    \
    return Node(text_attribute(*extra, kCallAttribute)).infer_types(inputs) pick;          \
  }

UO_ENTRY_POINTS(UnifiedOpsOne, .at(0))
UO_ENTRY_POINTS(UnifiedOpsMany, )

// The compiler's name for the cell that it is working on, such as "Default/net-Net".
extern "C" UO_EXPORT const char* uo_scope() {
  thread_local std::string name;
  return (name = mindspore::ScopeManager::GetInstance().GetCurrentScope()->name()).c_str();
}

// The compiler's name for the graph that it is working on.
extern "C" UO_EXPORT const char* uo_phase() {
  return mindspore::PhaseManager::GetInstance().phase().c_str();
}

}  // namespace uo::mindspore_bridge
