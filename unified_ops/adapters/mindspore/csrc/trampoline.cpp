// The functions behind every `ops.Custom` of ours on the CPU. It needs no header of MindSpore.
#include <atomic>

#include "node.h"

namespace uo::mindspore_bridge {

// These two mirror the layout of what MindSpore passes to a custom op.
struct KernelData {
  virtual ~KernelData() = default;
};

struct Extra {
  virtual ~Extra() = default;
  virtual bool has(std::string name) = 0;
  virtual bool boolean(std::string name) = 0;
  virtual int64_t integer(std::string name) = 0;
  virtual float real(std::string name) = 0;
  virtual std::string text(std::string name) = 0;

  std::vector<size_t> workspace;
  KernelData* kernel_data;
};

namespace {

TypeIds type_ids;
std::atomic<int32_t> num_threads{1};

struct Prepared : KernelData {
  explicit Prepared(Extra& extra) : node(extra.text(kCallAttribute)) {}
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
  if (!extra->kernel_data) extra->kernel_data = new Prepared(*extra);
  return 0;
}

int launch(int count, void** data, int* ranks, int64_t** shapes, Extra* extra) {
  prepare(extra);
  const Node& node = static_cast<Prepared*>(extra->kernel_data)->node;
  const size_t inputs = std::min<size_t>(node.num_inputs(), count);
  UoContext context = bridge::context_for(num_threads);
  node.run(buffers(0, inputs, data, ranks, shapes), buffers(inputs, count, data, ranks, shapes), {},
           context, std::memcpy);
  return 0;
}

std::vector<GraphCall::Shape> infer_shapes(int* ranks, int64_t** shapes, Extra* extra) {
  const Node node(extra->text(kCallAttribute));
  auto outputs = node.infer(buffers(0, node.num_inputs(), nullptr, ranks, shapes), {});
  for (GraphCall::Shape& shape : outputs) {
    if (shape.empty() && extra->has("unified_ops_lift")) shape = {1};
  }
  return outputs;
}

std::vector<int> infer_types(std::vector<int> inputs, Extra* extra) {
  const Node node(extra->text(kCallAttribute));
  if (node.refuses()) return inputs;
  for (size_t i = 0; i < std::min(inputs.size(), node.num_inputs()); ++i) {
    node.call().check_input(i, type_ids.dtype(inputs[i]));
  }
  std::vector<int> outputs;
  for (UoDType dtype : node.output_dtypes()) outputs.push_back(type_ids.of(dtype));
  return outputs;
}

}  // namespace

// MindSpore calls a node with one output through other signatures than one with several.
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
  extern "C" UO_EXPORT auto name##InferType(std::vector<int> inputs, Extra* extra) {       \
    return infer_types(inputs, extra) pick;                                                \
  }

UO_ENTRY_POINTS(UnifiedOpsOne, .at(0))
UO_ENTRY_POINTS(UnifiedOpsMany, )

extern "C" UO_EXPORT void uo_add_dtype(UoDType dtype, int type_id) { type_ids.add(dtype, type_id); }
extern "C" UO_EXPORT void uo_set_threads(int32_t count) { num_threads = count; }

}  // namespace uo::mindspore_bridge
