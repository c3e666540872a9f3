// The Python module for graphs, and the custom ops that they hold. All of those share their
// functions, since each node's text names its op.
#include <bridge/graph_call.h>

#include <map>

#include "device.h"
#include "errors.h"
#include "paddle/fluid/pir/dialect/operator/ir/op_dialect.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/common/memory_utils.h"

namespace uo::paddle_bridge {
namespace {

using bridge::GraphCall;
using Attributes = std::vector<paddle::any>;
using Shapes = std::vector<GraphCall::Shape>;

// What the Python side does for a node. It is set before any is defined, and never released.
PyObject* graph_callback = nullptr;

const std::string& text_of(const Attributes& attributes) {
  return paddle::any_cast<const std::string&>(attributes.at(0));
}

const GraphCall& call_of(const Attributes& attributes) {
  constexpr size_t kKept = 1024;
  thread_local std::map<std::string, GraphCall> calls;
  const std::string& text = text_of(attributes);
  if (calls.size() == kKept) calls.clear();
  return calls.try_emplace(text, text).first->second;
}

// An executor keeps hold of the output that it passes in, so that is the one to fill.
void deliver(const Tensor& result, Tensor& output) {
  output.defined() ? void(dense(output) = dense(result)) : output.set_impl(result.impl());
}

// Gives `graph_callback(kind, text, inputs)`, which is a tensor for each output.
std::vector<Tensor> ask_python(const char* kind, paddle::CustomOpKernelContext& context) {
  std::vector<Tensor> inputs = *context.AllMutableInput();
  const phi::Place place = place_among(inputs);
  for (Tensor& each : inputs) each = on(place, each);
  std::vector<Tensor> results;
  in_python([&] {
    const Object given = Object::list(inputs.size(), [&](size_t i) {
      if (!inputs[i].has_allocation()) return Object::borrowed(Py_None);
      // A tensor of its own, so that nothing done to it in Python reaches the graph's.
      return object_of(Tensor(std::make_shared<phi::DenseTensor>(dense(inputs[i]))));
    });
    const char* text = text_of(context.Attrs()).c_str();
    const Object returned(PyObject_CallFunction(graph_callback, "ssO", kind, text, given.get()));
    for (PyObject* each : returned) results.push_back(tensor_of(each));
  });
  if (results.size() == context.AllMutableOutput()->size()) return results;
  throw std::runtime_error("the graph's call \"" + text_of(context.Attrs()) +
                           "\" has another number of results now");
}

void leave_to_python(const char* kind, paddle::CustomOpKernelContext& context) {
  size_t index = 0;
  for (const Tensor& each : ask_python(kind, context))
    deliver(each, *context.MutableOutputAt(index++));
}

void copy_on_device(void* to, const void* from, size_t bytes, const phi::Place& place,
                    void* stream) {
  if (bytes == 0) return;
  if (place.GetType() == phi::AllocationType::CPU) return void(std::memcpy(to, from, bytes));
  phi::memory_utils::Copy(place, to, place, from, bytes, stream);
}

Tensor writable(const GraphCall& call, const Tensor& tensor, const phi::Place& place) {
  if (tensor.numel() == 0 || (tensor.is_contiguous() && tensor.place() == place)) return tensor;
  throw std::runtime_error(std::string(call.op().name) +
                           ": a graph cannot write to a strided view, or to another device");
}

// The outputs after the `fresh` ones are written in place.
void by_reference(const GraphCall& call, size_t fresh, const phi::Place& place,
                  paddle::CustomOpKernelContext& context) {
  std::vector<Tensor> results = ask_python("reference", context);
  for (size_t i = 0; i < results.size(); ++i) {
    if (i >= fresh) {
      const Tensor target = writable(call, context.InputAt(call.num_inputs() + i - fresh), place);
      const size_t bytes = target.numel() * phi::SizeOf(target.dtype());
      copy_on_device(data_of(target), data_of(results[i]), bytes, place,
                     Launch(place).context.stream);
      results[i] = target;
    }
    deliver(results[i], *context.MutableOutputAt(i));
  }
}

void forward(paddle::CustomOpKernelContext& context) {
  const GraphCall& call = call_of(context.Attrs());
  const std::vector<Tensor>& given = *context.AllMutableInput();
  const phi::Place place = place_among(given);
  std::vector<Tensor> tensors;
  std::vector<GraphCall::Buffer> inputs, outputs;
  for (size_t i = 0; i < call.num_inputs(); ++i) {
    Tensor each = given.at(i);
    if (each.numel()) call.check_input(i, our_dtype(each.dtype()));
    each = on(place, each);
    if (each.place().GetType() == phi::AllocationType::CUSTOM && private_format(dense(each))) {
      throw std::runtime_error(std::string(call.op().name) + ": a graph takes no private format");
    }
    inputs.push_back({data_of(tensors.emplace_back(each.contiguous())), each.shape()});
  }
  const UoDevice device = device_of(place);
  const size_t fresh = call.output_dtypes().size() - (given.size() - inputs.size());
  if (!call.has_kernel(inputs, device)) return by_reference(call, fresh, place, context);
  Launch launch(place);
  for (GraphCall::Shape& shape : call.infer(inputs, device)) {
    const size_t index = outputs.size();
    const Tensor output =
        index < fresh ? launch.allocate(call.output_dtypes()[index], shape.data(), shape.size())
                      : writable(call, given[inputs.size() + index - fresh], place);
    deliver(output, *context.MutableOutputAt(index));
    outputs.push_back({data_of(output), std::move(shape)});
  }
  call.run(inputs, outputs, device, launch.context, [&](void* to, const void* from, size_t bytes) {
    if (to != from) copy_on_device(to, from, bytes, place, launch.context.stream);
  });
}

Shapes infer_shapes(const Shapes&, const std::vector<Shapes>& lists, const Attributes& attributes) {
  return guarded([&] {
    std::vector<GraphCall::Buffer> inputs;
    for (const GraphCall::Shape& shape : lists.at(0)) inputs.push_back({nullptr, shape});
    return call_of(attributes).infer_anywhere(inputs);
  });
}

std::vector<phi::DataType> infer_dtypes(const std::vector<phi::DataType>&,
                                        const std::vector<std::vector<phi::DataType>>&,
                                        const Attributes& attributes) {
  return guarded([&] {
    std::vector<phi::DataType> dtypes;
    for (UoDType dtype : call_of(attributes).output_dtypes()) dtypes.push_back(their_dtype(dtype));
    return dtypes;
  });
}

void describe_node(const std::string& name, int count, int written) {
  using Names = std::vector<std::string>;
  const std::string inputs = paddle::Vec("X");
  const Names attributes{"call: std::string"};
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
      .SetKernelFn([](auto* context) { guarded([&] { forward(*context); }); })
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
      .SetKernelFn([](auto* context) { guarded([&] { leave_to_python("gradient", *context); }); });

  // Without this op, Paddle would give a wrong second order and say nothing.
  paddle::OpMetaInfoBuilder(std::string(name), 2)
      .Inputs({inputs, paddle::Grad(paddle::Grad(inputs))})
      .Outputs({paddle::Grad(inputs) + paddle::kDoubleGradNewOutSuffix})
      .Attrs(Names(attributes))
      .SetKernelFn([](auto* context) { guarded([&] { leave_to_python("second", *context); }); });
}

// `load_op_meta_info_and_register_op` would go over every op each time. It would also tell eager
// mode of the op, where each call of a custom op takes longer for each one that is known.
void register_for_graphs(const std::string& name) {
  auto& dialect =
      *pir::IrContext::Instance()->GetOrRegisterDialect<paddle::dialect::CustomOpDialect>();
  for (const auto& each : paddle::OpMetaInfoMap::Instance()[name]) dialect.RegisterCustomOp(each);
}

// Takes a custom op's name, how many outputs it has, and how many of the last of those are inputs
// that it writes in place.
Object define(PyObject* const* objects, Py_ssize_t) {
  const std::string name = Object::borrowed(objects[0]).text();
  describe_node(name, PyLong_AsLong(objects[1]), PyLong_AsLong(objects[2]));
  register_for_graphs(name);
  return Object::borrowed(Py_None);
}

// Takes the callback, and the names for two custom ops that leave their input's data alone. `mark`
// claims to write it, and `count` adds one to its count of writes.
Object start(PyObject* const* objects, Py_ssize_t) {
  graph_callback = Py_NewRef(objects[0]);
  const std::string mark = Object::borrowed(objects[1]).text();
  const std::string count = Object::borrowed(objects[2]).text();
  paddle::OpMetaInfoBuilder(std::string(mark), 0)
      .Inputs({"X"})
      .Outputs({"Out"})
      .Attrs({"serial: int"})
      .SetInplaceMap({{"X", "Out"}})
      .SetKernelFn([](paddle::CustomOpKernelContext*) {});
  paddle::OpMetaInfoBuilder(std::string(count), 0)
      .Inputs({"X"})
      .Outputs({"Out"})
      .SetKernelFn([](paddle::CustomOpKernelContext* context) {
        context->MutableInputAt(0).bump_inplace_version();
        const int64_t none = 0;
        deliver(Launch(phi::CPUPlace()).allocate(UO_UINT8, &none, 1), *context->MutableOutputAt(0));
      });
  register_for_graphs(mark);
  register_for_graphs(count);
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
