// Runs a node of a static graph. All nodes share this code, because each node has a text attribute
// that names its op. There are two kinds of node:
//
// - An op's own node takes the call's inputs as one list, and then each tensor that it writes in
//   place. It returns the call's outputs.
// - A general node serves any op, with any number of tensors. It takes one list: the inputs, the
//   written tensors, and optionally a ticket, which only orders the node among others. It returns
//   the outputs that are not written in place, padded with spare outputs to the node's fixed size.
#ifndef UNIFIED_OPS_PADDLE_NODE_H_
#define UNIFIED_OPS_PADDLE_NODE_H_

#include <bridge/graph_call.h>

#include <map>

#include "device.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/common/memory_utils.h"

namespace uo::paddle_bridge {

using bridge::GraphCall;
using Attributes = std::vector<paddle::any>;
using Shapes = std::vector<GraphCall::Shape>;

// `run` in ../graph/running.py. It is set before any node is defined, and is never released.
inline PyObject* graph_callback = nullptr;

// Stores `result` in `output`. The executor keeps a pointer to the tensor that it passed in, so
// that tensor must be filled and not replaced.
inline void deliver(const Tensor& result, Tensor& output) {
  output.defined() ? void(dense(output) = dense(result)) : output.set_impl(result.impl());
}

// A spare output. Its value is never read.
inline Tensor spare(const phi::Place& place) {
  return paddle::experimental::empty({1}, phi::DataType::FLOAT32, place);
}

// A node's attributes: the text of the call, and for a general node also the number of tensors that
// it writes and its size.
class NodeForm {
 public:
  explicit NodeForm(const Attributes& attributes)
      : text(paddle::any_cast<const std::string&>(attributes.at(0))),
        call(parsed(text)),
        is_general(attributes.size() > 1),
        given(call.output_dtypes().size() -
              (is_general ? paddle::any_cast<int>(attributes[1]) : 0)),
        size(is_general ? paddle::any_cast<int>(attributes.at(2)) : given) {}

  Shapes output_shapes(const Shapes& members) const {
    std::vector<GraphCall::Buffer> inputs;
    for (size_t i = 0; i < call.num_inputs(); ++i) inputs.push_back({nullptr, members.at(i)});
    Shapes shapes = call.infer_anywhere(inputs);
    shapes.resize(given);
    shapes.resize(size, {1});
    return shapes;
  }

  std::vector<phi::DataType> output_dtypes() const {
    std::vector<phi::DataType> dtypes(size, phi::DataType::FLOAT32);
    for (size_t i = 0; i < given; ++i) dtypes.at(i) = their_dtype(call.output_dtypes()[i]);
    return dtypes;
  }

  const std::string& text;
  const GraphCall& call;
  const bool is_general;
  const size_t given, size;  // The number of real outputs, and the number with the spare ones.

 private:
  static const GraphCall& parsed(const std::string& text) {
    constexpr size_t kKept = 1024;
    thread_local std::map<std::string, GraphCall> calls;
    if (calls.size() == kKept) calls.clear();
    const auto found = calls.find(text);
    if (found != calls.end()) {
      // The op's name is the second word. It leads to another op after `register(replace=True)`.
      const size_t start = text.find(' ') + 1;
      const std::string name = text.substr(start, text.find(' ', start) - start);
      if (&found->second.op() == &bridge::find_op(name.c_str())) return found->second;
      calls.erase(found);
    }
    return calls.try_emplace(text, text).first->second;
  }
};

// One run of a node, or of its gradient.
class NodeRun : NodeForm {
 public:
  explicit NodeRun(paddle::CustomOpKernelContext& context)
      : NodeForm(context.Attrs()), context_(context), taken_(*context.AllMutableInput()) {
    for (size_t i = 0; i < call.num_inputs(); ++i)
      inputs_.push_back(without_onednn_layout(taken_.at(i)));
    // A graph puts all its tensors on its device, so copy back those that must be on the host.
    for (size_t i : call.host_inputs()) inputs_[i] = on(phi::CPUPlace(), inputs_[i]);
    place_ = place_among(inputs_);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (format_of(taken_[i])) fail(kNoFormats);
      if (!is_on_host(i)) inputs_[i] = on(place_, inputs_[i]);
    }
  }

  void forward() {
    const ProfilerEvent event(call.op().name);
    const size_t count = call.output_dtypes().size();
    fresh_ = is_general ? given : count - (taken_.size() - inputs_.size());
    std::vector<GraphCall::Buffer> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Tensor& each = inputs_[i];
      if (each.numel() && !each.initialized()) fail("the graph gave it an input that has no data");
      if (each.numel()) call.check_input(i, our_dtype(each.dtype()));
      each = each.contiguous();
      inputs.push_back({data_of(each), each.shape()});
    }
    const bool has_kernel = call.has_kernel(inputs, device_of(place_)) && runs_kernels(place_);
    std::vector<Tensor> outputs = has_kernel ? by_kernel(inputs) : by_python();
    outputs.resize(given);
    give(outputs);
  }

  // The gradient node takes the forward node's list, its outputs, and their cotangents.
  void gradient() {
    const ProfilerEvent event(call.op().name, ProfilerEvent::kBackward);
    std::vector<Tensor> tensors = inputs_;
    const size_t members = context_.InputRangeAt(0).second;
    for (size_t first : {members, members + size}) {
      for (size_t i = 0; i < given; ++i) tensors.push_back(on(place_, taken_.at(first + i)));
    }
    give(ask_python("gradient", tensors, inputs_.size()));
  }

  void second_gradient() { ask_python("second", inputs_, 0); }

 private:
  // Paddle may copy any tensor of a graph, and such a copy loses the storage format.
  static constexpr const char* kNoFormats =
      "Paddle's static graphs cannot use a tensor in a private storage format. Call the op in "
      "eager mode";

  bool is_on_host(size_t input) const {
    return std::count(call.host_inputs().begin(), call.host_inputs().end(), input);
  }

  std::vector<Tensor> by_kernel(const std::vector<GraphCall::Buffer>& inputs) const {
    const UoDevice device = device_of(place_);
    if (device.type == UO_DEVICE_ASCEND) {
      for (int32_t format : call.result_formats(inputs)) {
        if (format) fail(kNoFormats);
      }
    }
    Launch launch(place_);
    std::vector<Tensor> results;
    std::vector<GraphCall::Buffer> outputs;
    for (GraphCall::Shape& shape : call.infer(inputs, device)) {
      const size_t i = outputs.size();
      const UoDType dtype = call.output_dtypes()[i];
      results.push_back(i < fresh_ ? launch.allocate(dtype, shape.data(), shape.size())
                                   : target(i));
      outputs.push_back({data_of(results.back()), std::move(shape)});
    }
    call.run(inputs, outputs, device, launch.context,
             [&](void* to, const void* from, size_t bytes) {
               copy(to, from, bytes, launch.context.stream);
             });
    return results;
  }

  std::vector<Tensor> by_python() const {
    const size_t count = call.output_dtypes().size();
    std::vector<Tensor> results = ask_python(fresh_ < count ? "write" : "forward", inputs_, count);
    if (std::any_of(results.begin(), results.end(), format_of)) fail(kNoFormats);
    for (size_t i = fresh_; i < count; ++i) {
      Tensor written = target(i);
      if (data_of(written) != data_of(results[i]))
        paddle::experimental::assign_out_(results[i], written);
      results[i] = written;
    }
    return results;
  }

  // The input that this output is written into.
  Tensor target(size_t output) const {
    const Tensor& tensor = taken_.at(inputs_.size() + output - fresh_);
    if (data_of(without_onednn_layout(tensor)) != data_of(tensor)) {
      fail(
          "cannot write to a tensor that is in a blocked layout of oneDNN. Call "
          "config.disable_mkldnn() before creating the predictor");
    }
    if (tensor.numel() == 0 || (tensor.is_contiguous() && tensor.place() == place_)) return tensor;
    fail("in a static graph, a written tensor must be contiguous and on the device of the call");
  }

  void copy(void* to, const void* from, size_t bytes, void* stream) const {
    if (bytes == 0 || to == from) return;
    if (place_.GetType() == phi::AllocationType::CPU) return void(std::memcpy(to, from, bytes));
    phi::memory_utils::Copy(place_, to, place_, from, bytes, stream);
  }

  // Returns `graph_callback(kind, text, tensors)`, which must be `count` tensors.
  std::vector<Tensor> ask_python(const char* kind, const std::vector<Tensor>& tensors,
                                 size_t count) const {
    std::vector<Tensor> results;
    in_python([&] {
      const Object list = Object::list(tensors.size(), [&](size_t i) {
        if (!tensors[i].has_allocation()) return Object::borrowed(Py_None);
        // Pass a new tensor object, so that Python cannot change the graph's own one.
        return object_of(Tensor(std::make_shared<phi::DenseTensor>(dense(tensors[i]))));
      });
      const Object returned(
          PyObject_CallFunction(graph_callback, "ssO", kind, text.c_str(), list.get()));
      for (PyObject* each : returned) results.push_back(tensor_of(each));
    });
    if (results.size() == count) return results;
    throw std::runtime_error(
        "the graph's call \"" + text +
        "\" cannot run: the op's number of results has changed since the graph was built");
  }

  void give(const std::vector<Tensor>& tensors) const {
    std::vector<Tensor>& outputs = *context_.AllMutableOutput();
    for (size_t i = 0; i < outputs.size(); ++i) {
      deliver(i < tensors.size() ? tensors[i] : spare(place_), outputs[i]);
    }
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw std::runtime_error(std::string(call.op().name) + ": " + reason);
  }

  paddle::CustomOpKernelContext& context_;
  const std::vector<Tensor>& taken_;
  std::vector<Tensor> inputs_;
  phi::Place place_;
  size_t fresh_ = 0;  // The number of new outputs. The remaining outputs are written in place.
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_NODE_H_
