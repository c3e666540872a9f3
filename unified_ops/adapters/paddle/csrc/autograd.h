// Gives tensors that are already computed a place in Paddle's eager autograd.
//
// Paddle publishes no header for a node of our own, and a PyLayer crashes when it runs twice. So
// two custom ops that compute nothing make the nodes, with a token between them:
//
//     tracked inputs, saved tensors -> [step] -> token -> [results] -> results
//
// The gradient of `step` runs our backward. Paddle saves its tensors, so hooks and recomputation
// treat them as a native op's. No kernel is told whether `create_graph` is on, which is what
// `results` is for: its gradient hands the cotangents over inside the token's, and Paddle gives
// that a history only under `create_graph`. The backward then records nodes of its own, to any
// order.
#ifndef UNIFIED_OPS_PADDLE_AUTOGRAD_H_
#define UNIFIED_OPS_PADDLE_AUTOGRAD_H_

#include <optional>

#include "device.h"
#include "errors.h"
#include "paddle/common/flags.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/core/extended_tensor.h"

COMMON_DECLARE_string(tensor_operants_mode);

namespace uo::paddle_bridge {

// What the Python side supplies. It is set before any call, and never released.
struct Python {
  Object is_grad_enabled, set_grad_enabled, run_custom_op, overwritten, find_recipe;
  Object stop_gradient = name("stop_gradient");
  Object step = name("unified_ops_eager_step"), results = name("unified_ops_eager_results");

  static Object name(const char* text) { return Object(PyUnicode_InternFromString(text)); }
};
inline const Python* python = nullptr;

inline bool is_tracked(PyObject* tensor) {
  return Object(PyObject_GetAttr(tensor, python->stop_gradient)) != Py_True;
}

// The backward of one call. It holds no tensor, and is used and destroyed with the GIL.
class Backward {
 public:
  virtual ~Backward() = default;
  // A list with a gradient for each tracked input, none of which shares memory with anything.
  virtual Object gradients(const Object& saved, const Object& cotangents, bool recorded) const = 0;
};

// The token. Having no memory, it reaches no saved-tensor hook.
class Node : public phi::ExtendedTensor {
 public:
  static void define() {
    using paddle::Grad, paddle::Optional, paddle::Vec;
    // Paddle takes an empty tensor, or a token, only where it would take none.
    const std::string tracked = Optional(Vec("Tracked")), saved = Optional(Vec("Saved")),
                      token = Optional("Token"), given = Optional(Vec("Given")),
                      results = Optional(Vec("Results"));
    const auto builder = [](const Object& name, size_t order) {
      return paddle::OpMetaInfoBuilder(name.text(), order);
    };
    const auto nothing = [](paddle::CustomOpKernelContext*) {};
    builder(python->step, 0).Inputs({tracked, saved}).Outputs({token}).SetKernelFn(nothing);
    // An input with no gradient among the outputs would leave its own node waiting for ever.
    builder(python->step, 1)
        .Inputs({Grad(token), saved})
        .Outputs({Grad(tracked), Grad(saved)})
        .SetKernelFn([](auto* context) { in_python([&] { run_backward(*context); }); });
    builder(python->results, 0)
        .Inputs({token, given})
        .Outputs({results})
        .SetInplaceMap({{given, results}})  // Only so can an op have any number of outputs.
        .SetKernelFn(nothing);
    builder(python->results, 1)
        .Inputs({token, Grad(results)})
        .Outputs({Grad(token)})
        .SetKernelFn([](auto* context) { guarded([&] { hand_over(*context); }); });
    // This never runs. It has to exist for the token's gradient to get a history.
    builder(python->results, 2)
        .Inputs({Grad(Grad(token))})
        .Outputs({Grad(token) + paddle::kDoubleGradNewOutSuffix})
        .SetKernelFn(nothing);
  }

  // Gives a gradient to each of `outputs` for which `is_differentiable(index)`. The others have
  // zeros as their cotangents. `tracked` and `saved` are lists, and `name` is the op's.
  template <class IsDifferentiable>
  static void attach(Object name, std::unique_ptr<Backward> backward, const Object& tracked,
                     const Object& saved, const Object& outputs,
                     IsDifferentiable is_differentiable) {
    const auto node = std::make_shared<Node>(std::move(name), std::move(backward));
    std::vector<Tensor*> results;
    for (Py_ssize_t i = 0; i < outputs.size(); ++i) {
      Tensor& output = tensor_of(outputs.begin()[i]);
      node->outputs_.push_back({dense(output).meta(), output.place(), is_differentiable(i)});
      if (node->outputs_.back().is_differentiable) results.push_back(&output);
    }
    if (results.empty()) return;
    for (PyObject* each : saved) node->watch(tensor_of(each));

    const auto edge = [&](size_t i) { return without_copy(tracked.item(i)); };
    const Object token = run(python->step, Object::list(tracked.size(), edge), saved).item(0);
    tensor_of(token).set_impl(node);
    // A result itself would count as written in place.
    const auto alias = [&](size_t i) {
      const phi::DenseTensor& result = dense(*results[i]);
      return object_of(Tensor(std::make_shared<phi::DenseTensor>(result.Holder(), result.meta())));
    };
    const Object linked = run(python->results, token, Object::list(results.size(), alias));
    for (size_t i = 0; i < results.size(); ++i) {
      results[i]->set_autograd_meta(tensor_of(linked.item(i)).mutable_autograd_meta());
    }
  }

  Node(Object name, std::unique_ptr<Backward> backward)
      : held_(new Held{std::move(name), std::move(backward)}) {}

  ~Node() override {
    if (!Py_IsInitialized()) return;
    const Gil gil;
    delete held_;
  }

  bool has_allocation() const override { return false; }
  bool initialized() const override { return false; }

 private:
  struct Held {
    Object name;
    std::unique_ptr<Backward> backward;
  };

  struct Output {
    phi::DenseTensorMeta meta;
    phi::Place place;
    bool is_differentiable;
  };

  // Shares a saved tensor's count of writes, and nothing else.
  struct Watched {
    mutable phi::DenseTensor counter;
    uint32_t version;
  };

  // The token's gradient. Paddle passes on only a tensor that has memory.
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

  // Turns Paddle's recording off for as long as it lives.
  class NoGrad {
   public:
    NoGrad() { python->set_grad_enabled(Py_False); }
    ~NoGrad() {
      PyObject *type, *error, *traceback;
      PyErr_Fetch(&type, &error, &traceback);
      Py_XDECREF(PyObject_CallOneArg(python->set_grad_enabled, before_));
      PyErr_Restore(type, error, traceback);
    }

   private:
    const Object before_ = python->is_grad_enabled();
  };

  // A custom op leaves this flag so that the higher orders of some native ops record nothing.
  static Object run(const Object& name, const Object& first, const Object& second) {
    struct Restore {
      ~Restore() { FLAGS_tensor_operants_mode = mode; }
      const std::string mode = FLAGS_tensor_operants_mode;
    } const restore;
    return python->run_custom_op(name, first, second);
  }

  // A custom op copies each strided input. One that is only an edge needs no memory.
  static Object without_copy(const Object& input) {
    const Tensor& tensor = tensor_of(input);
    if (tensor.is_contiguous()) return input;
    const auto nowhere = std::make_shared<phi::Allocation>(nullptr, 0, tensor.place());
    Tensor edge(std::make_shared<phi::DenseTensor>(
        nowhere, phi::DenseTensorMeta(tensor.dtype(), tensor.dims())));
    edge.set_autograd_meta(tensor.mutable_autograd_meta());
    return object_of(edge);
  }

  // Paddle's own check names no op, and is left out under a hook.
  void watch(const Tensor& saved) {
    if (!saved.is_contiguous()) return;  // What is saved is a copy.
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
        "unified_ops: an earlier backward has freed this graph. Give that one retain_graph=True"));
  }

  static void hand_over(paddle::CustomOpKernelContext& context) {
    const auto parcel = std::make_shared<Parcel>();
    const Node& node = *(parcel->node = first_input<Node>(context));
    for (const Watched& each : node.watched_) {
      if (each.counter.InplaceVersionCounter().CurrentVersion() == each.version) continue;
      in_python([&] { python->overwritten(node.held_->name); });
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
    const bool recorded = is_tracked(object_of(context.InputAt(0)));
    std::optional<NoGrad> no_grad;
    if (!recorded) no_grad.emplace();
    const auto saved = [&](size_t i) { return object_of(context.InputAt(i + 1)); };
    const auto cotangent = [&](size_t i) { return object_of(parcel->cotangents[i]); };
    const Object gradients = parcel->node->held_->backward->gradients(
        Object::tuple(context.AllMutableInput()->size() - 1, saved),
        Object::tuple(parcel->cotangents.size(), cotangent), recorded);
    for (Py_ssize_t i = 0; i < gradients.size(); ++i) {
      const Tensor& gradient = tensor_of(gradients.begin()[i]);
      Tensor& output = context.AllMutableOutput()->at(i);
      output.set_impl(gradient.impl());
      if (recorded && gradient.get_autograd_meta()) {
        output.set_autograd_meta(gradient.mutable_autograd_meta());
      }
    }
  }

  const Held* const held_;
  std::vector<Output> outputs_;
  std::vector<Watched> watched_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_AUTOGRAD_H_
