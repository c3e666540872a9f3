// The autograd node of every op. Like a native one, it works under torch.func, saved-tensor
// hooks and compiled autograd.
#include <torch/csrc/autograd/variable.h>

#include <sstream>

#include "compiled_autograd.h"
#include "python.h"

namespace uo::torch_bridge {

// A std::shared_ptr or a c10::intrusive_ptr, by the version of torch.
using NodePointer = decltype(torch::autograd::Edge::function);

// Bit i stands for argument i, or output i. `Binding.needs` gives them in this order.
struct Needs {
  uint64_t saved_arguments, first_order_arguments, saved_outputs, cotangents, differentiable;
};

// One argument or output. Its tensors correspond to the node's next edges (for an argument) or the
// node's inputs (for an output), starting at `first`.
struct Slot {
  c10::IValue attribute;
  bool is_list = false;
  size_t first = 0, count = 0, first_saved = 0;
};

// A recorded call, without its tensors.
struct Layout {
  const Binding& binding;
  const Needs& needs;
  std::vector<Slot> arguments{}, outputs{};

  bool is_tensor(size_t i) const { return binding.op.parameters[i]->type == UO_TYPE_TENSOR; }

  // The arguments that the backward reads. `higher` means that it may be differentiated again.
  uint64_t arguments_read(bool higher) const {
    return higher ? needs.saved_arguments : needs.first_order_arguments;
  }

  // Runs the backward in Python, and returns a gradient for each edge that is `wanted`.
  variable_list by_python(const variable_list& saved, const variable_list& cotangents,
                          const std::vector<bool>& wanted, bool higher) const {
    const py::gil_scoped_acquire gil;
    const auto unpack = [&](const Slot& slot, bool is_read) {
      return is_read ? gather(slot, saved, slot.first_saved) : py::none();
    };
    py::list values, results, grads, flags;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Slot& slot = arguments[i];
      values.append(is_tensor(i) ? unpack(slot, arguments_read(higher) >> i & 1)
                                 : to_python(*binding.op.parameters[i], slot.attribute));
      if (is_tensor(i)) flags.append(gather(slot, wanted, slot.first));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      results.append(unpack(outputs[i], needs.saved_outputs >> i & 1));
      grads.append(gather(outputs[i], cotangents, outputs[i].first));
    }
    const py::object backward = py::handle(binding.python).attr("backward");
    variable_list gradients;
    for (py::handle each : backward(values, results, grads, flags)) {
      gradients.push_back(to_tensor(each));
    }
    return gradients;
  }

  template <class Item>
  static py::object gather(const Slot& slot, const std::vector<Item>& items, size_t first) {
    if (!slot.is_list) return py::cast(items[first]);
    py::list found(slot.count);
    for (size_t i = 0; i < slot.count; ++i) found[i] = py::cast(items[first + i]);
    return found;
  }
};

// Writes an attribute so that different values give different text, even 1 and 1.0, or 0.0 and
// -0.0.
void write_exactly(std::ostream& text, const c10::IValue& value) {
  text << value.tagKind() << '(';
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) write_exactly(text, item);
  } else if (value.isDouble()) {
    text << std::hexfloat << value.toDouble();
  } else if (value.isString()) {
    text << value.toStringRef().size() << ':' << value.toStringRef();
  } else {
    text << value;
  }
  text << ')';
}

const CompiledAutograd& compiled_autograd(const Binding& binding) {
  return *reinterpret_cast<const CompiledAutograd*>(binding.ask_python("compiled_autograd_table"));
}

class Backward : public Node, Layout {
 public:
  Backward(const Binding& binding, const Needs& needs) : Layout{binding, needs} {}

  static void record(const Binding& binding, const Needs& needs, Stack& stack, size_t count,
                     c10::function_ref<void()> forward) {
    const NodePointer pointer = make(static_cast<NodePointer*>(nullptr), binding, needs);
    auto& node = static_cast<Backward&>(*pointer);
    node.keep_arguments(binding.arguments(stack));
    forward();
    node.keep_outputs(torch::jit::last(stack, count), pointer);
  }

  std::string name() const override { return std::string(binding.op.name) + "_backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (SavedVariable& each : saved_) each.reset_data();
  }

  // No `override`: torch 2.6 declares this with another signature. There, compiled autograd refuses
  // the node with an error that names it.
  void compiled_args(CompiledNodeArgs& collected) const {
    compiled_autograd(binding).collect(*this, const_cast<Backward*>(this)->detached(), collected);
  }

  variable_list apply_with_saved(const variable_list& grads, SwapSavedVariables& swap) override {
    return compiled_autograd(binding).trace(*this, detached(), grads, swap);
  }

 private:
  template <class T>
  static NodePointer make(std::shared_ptr<T>*, const Binding& binding, const Needs& needs) {
    // Unlike the default deleter, torch's does not recurse along a long graph.
    return {static_cast<T*>(new Backward(binding, needs)), [](auto* node) { deleteNode(node); }};
  }
  template <class T>
  static NodePointer make(c10::intrusive_ptr<T>*, const Binding& binding, const Needs& needs) {
    return c10::make_intrusive<std::conditional_t<sizeof(T), Backward, void>>(binding, needs);
  }

  // Calls `visit` for each tensor in `value`. None is passed as an undefined tensor.
  template <class Visit>
  Slot keep(const c10::IValue& value, size_t first, Visit visit) {
    Slot slot{{}, value.isList(), first, 0, saved_.size()};
    for (const c10::IValue& item : slot.is_list ? value.toListRef() : Values(value)) {
      visit(item.isTensor() ? item.toTensor() : at::Tensor());
      ++slot.count;
    }
    return slot;
  }

  void keep_arguments(Values given) {
    for (size_t i = 0; i < given.size(); ++i) {
      absent_ |= uint64_t{given[i].isNone()} << i;
      if (!is_tensor(i)) {
        arguments.push_back({given[i]});
        continue;
      }
      arguments.push_back(keep(given[i], num_outputs(), [&](const at::Tensor& tensor) {
        add_next_edge(tensor.defined() ? torch::autograd::impl::gradient_edge(tensor)
                                       : torch::autograd::Edge());
        if (needs.saved_arguments >> i & 1) saved_.emplace_back(tensor, false);
      }));
    }
  }

  void keep_outputs(Values given, const NodePointer& self) {
    for (size_t i = 0; i < given.size(); ++i) {
      outputs.push_back(keep(given[i], num_inputs(), [&](const at::Tensor& tensor) {
        const bool linked = tensor.defined() && (needs.differentiable >> i & 1) &&
                            (tensor.is_floating_point() || tensor.is_complex());
        if (linked) {
          torch::autograd::impl::set_gradient_edge(tensor, {self, add_input_metadata(tensor)});
        } else {
          add_input_metadata(Node::undefined_input());
        }
        zeros_.push_back(linked && (needs.cotangents >> i & 1));
        if (needs.saved_outputs >> i & 1) saved_.emplace_back(tensor, linked);
      }));
    }
  }

  variable_list apply(variable_list&& grads) override {
    if (std::none_of(grads.begin(), grads.end(), is_defined)) return variable_list(num_outputs());
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!zeros_[i] || grads[i].defined()) continue;
      const auto& output = input_metadata(i);
      grads[i] = output.is_tensor_subclass()
                     ? zeros_beside(grads, output.shape_as_dim_vector(), output.options())
                     : output.zeros_like();
    }
    const bool higher = at::GradMode::is_enabled();
    variable_list saved;
    for (const SavedVariable* each : tensors_read(higher)) {
      saved.push_back(each ? unpacked(*each) : at::Tensor());
    }
    return by_python(saved, grads, wanted_edges(), higher);
  }

  // torch's error for a tensor that was overwritten does not say which op had saved it.
  at::Tensor unpacked(const SavedVariable& saved) {
    try {
      return saved.unpack(getptr());
    } catch (c10::Error& error) {
      error.add_context(std::string(binding.op.name) + ": its backward needs that saved tensor");
      throw;
    }
  }

  // `saved_`, with null for each tensor that this backward does not read.
  std::vector<SavedVariable*> tensors_read(bool higher) {
    std::vector<SavedVariable*> found(saved_.size());
    const auto add = [&](const std::vector<Slot>& slots, uint64_t mask) {
      for (size_t i = 0; i < slots.size(); ++i) {
        const size_t first = slots[i].first_saved, count = mask >> i & 1 ? slots[i].count : 0;
        for (size_t at = first; at < first + count; ++at) found[at] = &saved_[at];
      }
    };
    add(arguments, arguments_read(higher));
    add(outputs, needs.saved_outputs);
    return found;
  }

  std::vector<bool> wanted_edges() const {
    std::vector<bool> wanted(num_outputs());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = task_should_compute_output(i);
    return wanted;
  }

  Detached detached() {
    const bool higher = at::GradMode::is_enabled();
    const std::vector<bool> wanted = wanted_edges();
    std::ostringstream text;
    text << &binding << ' ' << higher << ' ' << absent_ << ' ';
    for (const Slot& slot : arguments) write_exactly(text << slot.count, slot.attribute);
    for (const Slot& slot : outputs) text << slot.is_list << slot.count << ' ';
    for (bool each : wanted) text << each;
    for (bool each : zeros_) text << each;
    return {text.str(), tensors_read(higher), zeros_,
            [layout = Layout(*this), wanted, higher](auto& saved, auto& cotangents) {
              return layout.by_python(saved, cotangents, wanted, higher);
            }};
  }

  std::vector<SavedVariable> saved_;
  // For each output, whether a missing cotangent is replaced by zeros. It is if the backward takes
  // that cotangent.
  std::vector<bool> zeros_;
  uint64_t absent_ = 0;
};

const Needs* find_needs(const Binding& binding) {
  const py::gil_scoped_acquire gil;
  const py::tuple masks = py::handle(binding.python).attr("needs")();
  const auto mask = [&](size_t index) { return masks[index].cast<uint64_t>(); };
  return new Needs{mask(0), mask(1), mask(2), mask(3), mask(4)};
}

void record(const Binding& binding, const Needs& needs, Stack& stack, size_t outputs,
            c10::function_ref<void()> forward) {
  Backward::record(binding, needs, stack, outputs, forward);
}

}  // namespace uo::torch_bridge
