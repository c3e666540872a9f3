// Connects results that are already computed to Paddle's eager autograd.
//
// Paddle publishes no header for writing an autograd node, and a PyLayer crashes when its backward
// runs twice. So we get the nodes from two custom ops that compute nothing. A token joins them:
//
//     tracked inputs, saved tensors -> [step] -> token -> [results] -> results
//
// The gradient of `step` runs our backward. Paddle saves the tensors of `step` itself, so hooks and
// recomputation treat them like those of a native op.
//
// `results` exists because Paddle does not tell a kernel whether `create_graph` is on. The gradient
// of `results` packs the results' gradients (the cotangents) into the token's gradient. Paddle
// tracks that tensor only under `create_graph`, so `step` can tell. The backward then records nodes
// of its own, which gives gradients of any order.
#ifndef UNIFIED_OPS_PADDLE_AUTOGRAD_H_
#define UNIFIED_OPS_PADDLE_AUTOGRAD_H_

#include "device.h"
#include "errors.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/core/extended_tensor.h"

namespace uo::paddle_bridge {

// Objects from the Python side. Each is set before its first use, and is never released.
struct Python {
  Object is_grad_enabled, run_custom_op{}, backward{}, overwritten{}, copy{};
  Object stop_gradient = name("stop_gradient");
  Object step = name("unified_ops_eager_step"), results = name("unified_ops_eager_results");

  static Object name(const char* text) { return Object(PyUnicode_InternFromString(text)); }
};
inline Python* python = nullptr;

inline bool is_tracked(PyObject* tensor) {
  return Object(PyObject_GetAttr(tensor, python->stop_gradient)) != Py_True;
}

// The token. It has no memory, so Paddle does not pass it to saved-tensor hooks.
class Node : public phi::ExtendedTensor {
 public:
  static void define() {
    using paddle::Grad, paddle::Optional, paddle::Vec;
    // Paddle accepts an empty tensor or a token only for an input that is declared optional.
    const std::string tracked = Optional(Vec("Tracked")), saved = Optional(Vec("Saved")),
                      token = Optional("Token"), given = Optional(Vec("Given")),
                      results = Optional(Vec("Results"));
    const auto builder = [](const Object& name, size_t order) {
      return paddle::OpMetaInfoBuilder(name.text(), order);
    };
    const auto nothing = [](paddle::CustomOpKernelContext*) {};
    builder(python->step, 0).Inputs({tracked, saved}).Outputs({token}).SetKernelFn(nothing);
    // Every input needs a gradient among the outputs, or the node that made it would wait forever.
    builder(python->step, 1)
        .Inputs({Grad(token), saved})
        .Outputs({Grad(tracked), Grad(saved)})
        .SetKernelFn([](auto* context) { in_python([&] { run_backward(*context); }); });
    builder(python->results, 0)
        .Inputs({token, given})
        .Outputs({results})
        // A custom op can have any number of outputs only if they are declared as written in place.
        .SetInplaceMap({{given, results}})
        .SetKernelFn(nothing);
    builder(python->results, 1)
        .Inputs({token, Grad(results)})
        .Outputs({Grad(token)})
        .SetKernelFn([](auto* context) { guarded([&] { hand_over(*context); }); });
    // This op never runs. Without it, Paddle would not track the token's gradient.
    builder(python->results, 2)
        .Inputs({Grad(Grad(token))})
        .Outputs({Grad(token) + paddle::kDoubleGradNewOutSuffix})
        .SetKernelFn(nothing);
  }

  // Makes the Python object `step` the backward of `outputs`. `step` must hold no tensor. The other
  // arguments are lists of tensors. Outputs that are also in `constant` get no gradient, and the
  // backward receives zeros as their cotangents.
  static void attach(Object step, const Object& inputs, const Object& outputs, const Object& saved,
                     const Object& constant) {
    std::vector<PyObject*> tracked;
    const auto node = std::make_shared<Node>(std::move(step));
    node->held_->wanted = Object::tuple(inputs.size(), [&](size_t i) {
      PyObject* input = inputs.begin()[i];
      const bool wants = is_tracked(input) && is_floating(tensor_of(input));
      if (wants) tracked.push_back(input);
      return Object(PyBool_FromLong(wants));
    });
    std::vector<Tensor*> results;
    for (PyObject* each : outputs) {
      Tensor& output = tensor_of(each);
      const bool is_differentiable = !std::count(constant.begin(), constant.end(), each);
      node->outputs_.push_back({dense(output).meta(), output.place(), is_differentiable});
      if (is_differentiable) results.push_back(&output);
    }
    if (tracked.empty() || results.empty()) return;
    for (PyObject* each : tracked) node->places_.push_back(tensor_of(each).place());
    for (PyObject* each : saved) node->watch(tensor_of(each));

    const auto edge = [&](size_t i) { return without_copy(Object::borrowed(tracked[i])); };
    // Paddle saves a dense copy of a strided tensor, and that copy would misread a private format.
    const auto kept = [&](size_t i) {
      const Tensor& tensor = tensor_of(saved.begin()[i]);
      return format_of(tensor) && !tensor.is_contiguous() ? object_of(in_rows(tensor))
                                                          : saved.item(i);
    };
    const Object token =
        run(python->step, Object::list(tracked.size(), edge), Object::list(saved.size(), kept))
            .item(0);
    tensor_of(token).set_impl(node);
    // Pass aliases, because Paddle would count the results themselves as written in place.
    const auto alias = [&](size_t i) {
      const phi::DenseTensor& result = dense(*results[i]);
      return object_of(Tensor(std::make_shared<phi::DenseTensor>(result.Holder(), result.meta())));
    };
    const Object linked = run(python->results, token, Object::list(results.size(), alias));
    for (size_t i = 0; i < results.size(); ++i) {
      results[i]->set_autograd_meta(tensor_of(linked.item(i)).mutable_autograd_meta());
    }
  }

  explicit Node(Object step) : held_(new Held{std::move(step), {}}) {}

  ~Node() override {
    if (!Py_IsInitialized()) return;
    const Gil gil;
    delete held_;
  }

  bool has_allocation() const override { return false; }
  bool initialized() const override { return false; }

 private:
  struct Held {
    Object step, wanted;  // `wanted` says for each input whether it needs a gradient.
  };

  struct Output {
    phi::DenseTensorMeta meta;
    phi::Place place;
    bool is_differentiable;
  };

  // Shares the version counter of a saved tensor, but does not keep its memory alive.
  struct Watched {
    mutable phi::DenseTensor counter;
    uint32_t version;
  };

  // The token's gradient. It has one element, because Paddle drops a gradient that has no memory.
  struct Parcel : phi::DenseTensor {
    Parcel() : DenseTensor(memory(), {phi::DataType::FLOAT32, {1}}) {}

    static const std::shared_ptr<phi::Allocation>& memory() {
      static float zero = 0;
      static const auto block =
          std::make_shared<phi::Allocation>(&zero, sizeof zero, phi::CPUPlace());
      return block;
    }

    std::shared_ptr<const Node> node;
    std::vector<Tensor> cotangents;
  };

  static Object run(const Object& name, const Object& first, const Object& second) {
    struct Restore {
      ~Restore() { operants_mode() = mode; }
      const std::string mode = operants_mode();
    } const restore;
    return python->run_custom_op(name, first, second);
  }

  // Paddle copies each strided input of a custom op. A tracked input only links two nodes, so this
  // replaces a strided one with a tensor that has the same autograd state and no data.
  static Object without_copy(const Object& input) {
    const Tensor& tensor = tensor_of(input);
    if (tensor.is_contiguous()) return input;
    const auto nowhere = std::make_shared<phi::Allocation>(nullptr, 0, tensor.place());
    Tensor edge(std::make_shared<phi::DenseTensor>(
        nowhere, phi::DenseTensorMeta(tensor.dtype(), tensor.dims())));
    edge.set_autograd_meta(tensor.mutable_autograd_meta());
    return object_of(edge);
  }

  // Remembers the version of a saved tensor, so that the backward can detect a later write.
  // Paddle's own check does not name the op, and it is skipped under a saved-tensor hook.
  void watch(const Tensor& saved) {
    if (!saved.is_contiguous()) return;  // Paddle saves a copy, which nobody can write.
    Watched& watched = watched_.emplace_back();
    watched.counter.ShareInplaceVersionCounterWith(dense(saved));
    watched.version = watched.counter.InplaceVersionCounter().CurrentVersion();
  }

  template <class Ours>
  static std::shared_ptr<const Ours> first_input(paddle::CustomOpKernelContext& context) {
    const auto [first, end] = context.InputRangeAt(0);
    const auto impl = first < end ? context.InputAt(first).impl() : nullptr;
    if (auto found = std::dynamic_pointer_cast<const Ours>(impl)) return found;
    PADDLE_THROW(common::errors::PreconditionNotMet(
        "unified_ops: an earlier backward has freed this graph. Pass retain_graph=True to the "
        "earlier backward"));
  }

  static void hand_over(paddle::CustomOpKernelContext& context) {
    const auto parcel = std::make_shared<Parcel>();
    const Node& node = *(parcel->node = first_input<Node>(context));
    for (const Watched& each : node.watched_) {
      if (each.counter.InplaceVersionCounter().CurrentVersion() == each.version) continue;
      in_python([&] { python->overwritten(node.held_->step); });
    }
    size_t next = context.InputRangeAt(1).first;
    for (const auto& [meta, place, is_differentiable] : node.outputs_) {
      const Tensor given = is_differentiable ? context.InputAt(next++) : Tensor();
      parcel->cotangents.push_back(
          given.has_allocation()
              ? given
              : paddle::experimental::full(common::vectorize(meta.dims), 0, meta.dtype, place));
    }
    context.MutableOutputAt(0)->set_impl(parcel);
  }

  static void run_backward(paddle::CustomOpKernelContext& context) {
    const auto parcel = first_input<Parcel>(context);
    const Node& node = *parcel->node;
    const ProfilerEvent event(node.held_->step.attribute("name").text(), ProfilerEvent::kBackward);
    const bool recorded = is_tracked(object_of(context.InputAt(0)));
    std::vector<const phi::Allocation*> in_use;
    const auto pass = [&](const Tensor& tensor) {
      in_use.push_back(memory_of(tensor));
      return object_of(in_rows(tensor));  // Most native ops would misread a private format.
    };
    const auto saved = [&](size_t i) { return pass(context.InputAt(i + 1)); };
    const auto cotangent = [&](size_t i) { return pass(parcel->cotangents[i]); };
    const Object gradients = python->backward(
        node.held_->step, Object::list(context.AllMutableInput()->size() - 1, saved),
        Object::list(parcel->cotangents.size(), cotangent), node.held_->wanted,
        recorded ? Py_True : Py_False);
    size_t next = 0;
    for (Py_ssize_t i = 0; i < gradients.size(); ++i) {
      if (node.held_->wanted.begin()[i] != Py_True) continue;
      PyObject* each = gradients.begin()[i];
      Tensor gradient = tensor_of(each);
      // Paddle accumulates into a gradient in place, so a gradient must not share its memory.
      if (memory_of(gradient) && std::count(in_use.begin(), in_use.end(), memory_of(gradient))) {
        gradient =
            recorded ? tensor_of(python->copy(each)) : paddle::experimental::assign(gradient);
      }
      in_use.push_back(memory_of(gradient));
      Tensor& output = context.AllMutableOutput()->at(next);
      output.set_impl(on(node.places_.at(next++), gradient).impl());
      if (recorded && gradient.get_autograd_meta()) {
        output.set_autograd_meta(gradient.mutable_autograd_meta());
      }
    }
  }

  static const phi::Allocation* memory_of(const Tensor& tensor) {
    return tensor.is_dense_tensor() ? dense(tensor).Holder().get() : nullptr;
  }

  Held* const held_;
  std::vector<phi::Place> places_;  // Of the tracked inputs.
  std::vector<Output> outputs_;
  std::vector<Watched> watched_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_AUTOGRAD_H_
