// The Python module for static graphs. It defines the custom ops that serve as their nodes.
#include "node.h"
#include "paddle/fluid/pir/dialect/operator/ir/op_dialect.h"

namespace uo::paddle_bridge {
namespace {

using Names = std::vector<std::string>;

Shapes infer_shapes(const Shapes&, const std::vector<Shapes>& lists, const Attributes& attributes) {
  return guarded([&] { return NodeForm(attributes).output_shapes(lists.at(0)); });
}

std::vector<phi::DataType> infer_dtypes(const std::vector<phi::DataType>&,
                                        const std::vector<std::vector<phi::DataType>>&,
                                        const Attributes& attributes) {
  return guarded([&] { return NodeForm(attributes).output_dtypes(); });
}

template <void (NodeRun::*kRun)()>
void kernel(paddle::CustomOpKernelContext* context) {
  guarded([&] { (NodeRun(*context).*kRun)(); });
}

void describe_node(const std::string& name, int count, int written, const Names& attributes) {
  const std::string inputs = paddle::Vec("X");
  Names outputs, cotangents;
  for (int i = 0; i < count; ++i) {
    outputs.push_back("Out" + std::to_string(i));
    cotangents.push_back(paddle::Grad(outputs.back()));
  }
  Names taken{inputs};
  std::unordered_map<std::string, std::string> in_place;
  for (int i = 0; i < written; ++i) {
    in_place[taken.emplace_back("Written" + std::to_string(i))] = outputs[count - written + i];
  }
  paddle::OpMetaInfoBuilder(std::string(name), 0)
      .Inputs(std::move(taken))
      .Outputs(Names(outputs))
      .Attrs(Names(attributes))
      .SetInplaceMap(std::move(in_place))
      .SetKernelFn(kernel<&NodeRun::forward>)
      .SetInferShapeFn(infer_shapes)
      .SetInferDtypeFn(infer_dtypes);
  if (written) return;

  Names saved{inputs};
  saved.insert(saved.end(), outputs.begin(), outputs.end());
  saved.insert(saved.end(), cotangents.begin(), cotangents.end());
  paddle::OpMetaInfoBuilder(std::string(name), 1)
      .Inputs(std::move(saved))
      .Outputs({paddle::Grad(inputs)})
      .Attrs(Names(attributes))
      .SetKernelFn(kernel<&NodeRun::gradient>);

  // This op raises an error. Without it, Paddle would silently give a wrong second-order gradient.
  paddle::OpMetaInfoBuilder(std::string(name), 2)
      .Inputs({inputs, paddle::Grad(paddle::Grad(inputs))})
      .Outputs({paddle::Grad(inputs) + paddle::kDoubleGradNewOutSuffix})
      .Attrs(Names(attributes))
      .SetKernelFn(kernel<&NodeRun::second_gradient>);
}

// Registers one custom op for graphs only. Paddle's `load_op_meta_info_and_register_op` has two
// costs that we avoid. It visits every custom op each time. It also registers the op for eager
// mode, where each registered custom op makes every call of a custom op slower.
void register_for_graphs(const std::string& name) {
  auto& dialect =
      *pir::IrContext::Instance()->GetOrRegisterDialect<paddle::dialect::CustomOpDialect>();
  for (const auto& each : paddle::OpMetaInfoMap::Instance()[name]) dialect.RegisterCustomOp(each);
}

// Defines a node. Takes its name, its number of outputs, the number of outputs at the end that are
// inputs written in place, and then the declaration of each attribute.
Object define(PyObject* const* objects, Py_ssize_t count) {
  const std::string name = Object::borrowed(objects[0]).text();
  Names attributes;
  for (Py_ssize_t i = 3; i < count; ++i) attributes.push_back(Object::borrowed(objects[i]).text());
  describe_node(name, PyLong_AsLong(objects[1]), PyLong_AsLong(objects[2]), attributes);
  register_for_graphs(name);
  return Object::borrowed(Py_None);
}

void count_write(paddle::CustomOpKernelContext* context) {
  context->MutableInputAt(0).bump_inplace_version();
  const int64_t none = 0;
  deliver(Launch(phi::CPUPlace()).allocate(UO_UINT8, &none, 1), *context->MutableOutputAt(0));
}

// Turns three uniform floats into a seed and an offset, in the same way as `draw` in ../xp.py.
void make_seed(paddle::CustomOpKernelContext* context) {
  const Tensor drawn = on(phi::CPUPlace(), context->InputAt(0));
  const int64_t size = 2;
  const Tensor state = Launch(phi::CPUPlace()).allocate(UO_INT64, &size, 1);
  int64_t* words = static_cast<int64_t*>(data_of(state));
  words[0] = words[1] = 0;
  for (int i = 0; i < 3; ++i) {
    words[0] = words[0] << 21 | static_cast<int64_t>(drawn.data<float>()[i] * 0x1p21) % (1 << 21);
  }
  deliver(state, *context->MutableOutputAt(0));
}

// Takes the Python callback, and then the names of four helper ops, which it defines:
// - `mark` tells Paddle that it writes its input, but touches no data.
// - `follow` does the same, but waits until its second input is ready.
// - `count` increments the version counter of its input, and touches no data.
// - `seed` runs `make_seed`.
Object start(PyObject* const* objects, Py_ssize_t) {
  graph_callback = Py_NewRef(objects[0]);
  Names names;
  for (int i = 1; i <= 4; ++i) names.push_back(Object::borrowed(objects[i]).text());
  const auto builder = [&](int index, Names inputs) {
    paddle::OpMetaInfoBuilder made(std::string(names[index]), 0);
    return made.Inputs(std::move(inputs)).Outputs({"Out"});
  };
  const auto nothing = [](paddle::CustomOpKernelContext*) {};
  builder(0, {"X"}).Attrs({"serial: int"}).SetInplaceMap({{"X", "Out"}}).SetKernelFn(nothing);
  builder(1, {"X", "After"})
      .Attrs({"serial: int"})
      .SetInplaceMap({{"X", "Out"}})
      .SetKernelFn(nothing);
  builder(2, {"X"}).SetKernelFn(count_write);
  builder(3, {"X"})
      .SetKernelFn([](auto* context) { guarded([&] { make_seed(context); }); })
      .SetInferShapeFn([](const auto&, const auto&, const auto&) { return Shapes{{2}}; })
      .SetInferDtypeFn(
          [](const auto&, const auto&, const auto&) { return std::vector{phi::DataType::INT64}; });
  for (const std::string& name : names) register_for_graphs(name);
  return Object::borrowed(Py_None);
}

}  // namespace
}  // namespace uo::paddle_bridge

PyMODINIT_FUNC PyInit_graph() {
  using namespace uo::paddle_bridge;
  using uo::bridge::method;
  static PyMethodDef methods[] = {method<define>("define"), method<start>("start"), {}};
  static PyModuleDef module{PyModuleDef_HEAD_INIT, "graph", nullptr, 0, methods, {}, {}, {}, {}};
  return PyModuleDef_Init(&module);
}
