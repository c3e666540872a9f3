// The autograd node of every op. Like a native one, it works under torch.func and saved-tensor
// hooks.
#include "autograd.h"

#if __has_include(<torch/csrc/autograd/node.h>)  // It is quicker to compile.
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include "program.h"

namespace uo::torch_bridge {

using torch::autograd::Node;
using torch::autograd::SavedVariable;
using torch::autograd::variable_list;
// A std::shared_ptr or a c10::intrusive_ptr, by the version of torch.
using NodePointer = decltype(torch::autograd::Edge::function);

// What an op's gradient needs. Bit i stands for argument i, or output i.
struct Needs {
  explicit Needs(const Binding& binding)
      : saved_arguments(binding.ask_python("saved_arguments")),
        first_order_arguments(binding.ask_python("first_order_arguments")),
        saved_outputs(binding.ask_python("saved_outputs")),
        cotangents(binding.ask_python("cotangents")),
        differentiable(binding.ask_python("differentiable")) {}

  uint64_t saved_arguments, first_order_arguments, saved_outputs, cotangents, differentiable;
  Programs programs;
};

class Backward : public Node {
 public:
  Backward(const Binding& binding, const Needs& needs) : binding_(binding), needs_(needs) {}

  static void record(const Binding& binding, const Needs& needs, Stack& stack, size_t outputs,
                     c10::function_ref<void()> forward) {
    const NodePointer pointer = make(static_cast<NodePointer*>(nullptr), binding, needs);
    auto& node = static_cast<Backward&>(*pointer);
    node.keep_arguments(binding.arguments(stack));
    forward();
    node.keep_outputs(torch::jit::last(stack, outputs), pointer);
  }

  std::string name() const override { return std::string(binding_.op.name) + "_backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (SavedVariable& each : saved_) each.reset_data();
  }

 private:
  // One argument or output. Its tensors are the edges, or the inputs, from `first` on.
  struct Slot {
    c10::IValue attribute;
    bool is_list = false;
    size_t first = 0, count = 0, first_saved = 0;
  };

  template <class T>
  static NodePointer make(std::shared_ptr<T>*, const Binding& binding, const Needs& needs) {
    // Unlike the default deleter, torch's does not recurse along a long graph.
    return {static_cast<T*>(new Backward(binding, needs)), [](auto* node) { deleteNode(node); }};
  }
  template <class T>
  static NodePointer make(c10::intrusive_ptr<T>*, const Binding& binding, const Needs& needs) {
    return c10::make_intrusive<std::conditional_t<sizeof(T), Backward, void>>(binding, needs);
  }

  // Calls `visit` for each place of a tensor in `value`, with an undefined one for None.
  template <class Visit>
  Slot keep(const c10::IValue& value, size_t first, Visit visit) {
    Slot slot{{}, value.isList(), first, 0, saved_.size()};
    for (const c10::IValue& item : slot.is_list ? value.toListRef() : Values(value)) {
      visit(item.isTensor() ? item.toTensor() : at::Tensor());
      ++slot.count;
    }
    return slot;
  }

  void keep_arguments(Values arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      absent_ |= uint64_t{arguments[i].isNone()} << i;
      if (!is_tensor(i)) {
        arguments_.push_back({arguments[i]});
        continue;
      }
      arguments_.push_back(keep(arguments[i], num_outputs(), [&](const at::Tensor& tensor) {
        add_next_edge(tensor.defined() ? torch::autograd::impl::gradient_edge(tensor)
                                       : torch::autograd::Edge());
        if (needs_.saved_arguments >> i & 1) saved_.emplace_back(tensor, false);
      }));
    }
  }

  void keep_outputs(Values outputs, const NodePointer& self) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs_.push_back(keep(outputs[i], num_inputs(), [&](const at::Tensor& tensor) {
        const bool linked = tensor.defined() && (needs_.differentiable >> i & 1) &&
                            (tensor.is_floating_point() || tensor.is_complex());
        if (linked) {
          torch::autograd::impl::set_gradient_edge(tensor, {self, add_input_metadata(tensor)});
        } else {
          add_input_metadata(Node::undefined_input());
        }
        linked_.push_back(linked);
        if (needs_.saved_outputs >> i & 1) saved_.emplace_back(tensor, linked);
      }));
    }
  }

  variable_list apply(variable_list&& grads) override {
    variable_list gradients(num_outputs());
    if (std::none_of(grads.begin(), grads.end(), [](auto& grad) { return grad.defined(); })) {
      return gradients;
    }
    const std::lock_guard lock(mutex_);
    if (!at::GradMode::is_enabled() && by_program(grads, gradients)) return gradients;
    const py::gil_scoped_acquire gil;
    const py::object returned =
        call_python(binding_, "backward", arguments(), outputs(), cotangents(grads), wanted());
    size_t edge = 0;
    for (py::handle each : returned) {
      if (!each.is_none())
        gradients.at(edge) = from_python(each, c10::TensorType::get()).toTensor();
      ++edge;
    }
    return gradients;
  }

  // An op that has a program has no lists of tensors, so each slot is one tensor.
  bool by_program(const variable_list& grads, variable_list& gradients) {
    uint64_t wanted = 0;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].count && task_should_compute_output(arguments_[i].first))
        wanted |= 1ull << i;
    }
    const Program& program = needs_.programs.find(binding_, absent_, wanted);
    if (!program.applies([&](size_t i) -> auto& { return arguments_[i].attribute; })) return false;
    const auto boxed = [](at::Tensor tensor) {
      return tensor.defined() ? c10::IValue(std::move(tensor)) : c10::IValue();
    };
    const auto value = [&](const Slot& slot, bool is_saved) {
      return is_saved && slot.count ? boxed(saved_[slot.first_saved].unpack(getptr()))
                                    : slot.attribute;
    };
    Stack registers;
    registers.reserve(16);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      registers.push_back(value(arguments_[i], needs_.first_order_arguments >> i & 1));
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      registers.push_back(value(outputs_[i], needs_.saved_outputs >> i & 1));
    }
    for (size_t i = 0; i < outputs_.size(); ++i) registers.push_back(boxed(cotangent(grads, i, 0)));
    program.run(registers, gradients);
    return true;
  }

  // An output that the loss does not use gets zeros, if the backward names its cotangent.
  at::Tensor cotangent(const variable_list& grads, size_t output, size_t item) const {
    const size_t at = outputs_[output].first + item;
    const bool zeros = !grads[at].defined() && linked_[at] && (needs_.cotangents >> output & 1);
    return zeros ? input_metadata(at).zeros_like() : grads[at];
  }

  template <class Item>
  static py::object gather(const Slot& slot, Item item) {
    if (!slot.is_list) return item(0);
    py::list items(slot.count);
    for (size_t i = 0; i < slot.count; ++i) items[i] = item(i);
    return items;
  }

  py::object unpack(const Slot& slot, bool is_saved) {
    if (!is_saved) return py::none();
    return gather(slot, [&](size_t i) {
      return torch::jit::toPyObject(saved_[slot.first_saved + i].unpack(getptr()));
    });
  }

  py::list arguments() {
    const bool higher = at::GradMode::is_enabled();
    const uint64_t needed = higher ? needs_.saved_arguments : needs_.first_order_arguments;
    py::list values(arguments_.size());
    for (size_t i = 0; i < arguments_.size(); ++i) {
      values[i] = is_tensor(i) ? unpack(arguments_[i], needed >> i & 1)
                               : to_python(*binding_.op.parameters[i], arguments_[i].attribute);
    }
    return values;
  }

  py::list outputs() {
    py::list values(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      values[i] = unpack(outputs_[i], needs_.saved_outputs >> i & 1);
    }
    return values;
  }

  py::list cotangents(const variable_list& grads) const {
    py::list values(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      values[i] = gather(outputs_[i], [&](size_t item) {
        return torch::jit::toPyObject(cotangent(grads, i, item));
      });
    }
    return values;
  }

  py::list wanted() const {
    py::list values;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!is_tensor(i)) continue;
      values.append(gather(arguments_[i], [&](size_t item) -> py::object {
        return py::bool_(task_should_compute_output(arguments_[i].first + item));
      }));
    }
    return values;
  }

  bool is_tensor(size_t i) const { return binding_.op.parameters[i]->type == UO_TYPE_TENSOR; }

  const Binding& binding_;
  const Needs& needs_;
  std::vector<Slot> arguments_, outputs_;
  std::vector<SavedVariable> saved_;
  std::vector<bool> linked_;
  uint64_t absent_ = 0;
};

const Needs* find_needs(const Binding& binding) { return new Needs(binding); }

void record(const Binding& binding, const Needs& needs, Stack& stack, size_t outputs,
            c10::function_ref<void()> forward) {
  Backward::record(binding, needs, stack, outputs, forward);
}

}  // namespace uo::torch_bridge
