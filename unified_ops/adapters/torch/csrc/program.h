// Runs a backward that only calls other ops, with no Python. core/backward_program.py writes it.
#ifndef UNIFIED_OPS_TORCH_PROGRAM_H_
#define UNIFIED_OPS_TORCH_PROGRAM_H_

#include <ATen/ops/zeros_like.h>

#include <atomic>

#include "python.h"

namespace uo::torch_bridge {

class Program {
 public:
  // Needs the GIL. `given` is what `Binding.program` returns.
  Program(uint64_t absent, uint64_t wanted, py::handle given) : absent_(absent), wanted_(wanted) {
    if (given.is_none()) return;
    for (py::handle each : item(given, 0)) {
      constants_.push_back(argument_from_python(item(each, 3), find(each), number(item(each, 2))));
    }
    for (py::handle each : item(given, 1)) {
      const py::handle name = item(each, 0);
      steps_.push_back({name.is_none() ? nullptr : &find(name), numbers(item(each, 1))});
    }
    gradients_ = numbers(item(given, 2));
    for (py::handle each : item(given, 3)) conditions_.push_back(numbers(each));
  }

  bool serves(uint64_t absent, uint64_t wanted) const {
    return absent == absent_ && wanted == wanted_;
  }

  // `argument(i)` is the value of a call's argument that is no tensor.
  template <class Argument>
  bool applies(Argument argument) const {
    for (const std::vector<int64_t>& each : conditions_) {
      const c10::IValue& value = argument(each[0]);
      const int64_t expected = each[1];
      if (value.isInt() ? value.toInt() != expected
                        : !value.isDouble() || value.toDouble() != expected) {
        return false;
      }
    }
    return !gradients_.empty();
  }

  // `registers` holds the arguments, the outputs and their cotangents.
  void run(Stack& registers, std::vector<at::Tensor>& gradients) const {
    for (const c10::IValue& each : constants_) registers.push_back(each);
    for (const Step& step : steps_) {
      if (!step.op) {
        registers.push_back(at::zeros_like(registers[step.taken[0]].toTensor()));
        continue;
      }
      Stack stack;
      stack.reserve(step.taken.size());
      for (int64_t index : step.taken) stack.push_back(registers[index]);
      call_boxed(*step.op, stack);
      for (c10::IValue& each : stack) registers.push_back(std::move(each));
    }
    for (size_t i = 0; i < gradients_.size(); ++i) {
      if (gradients_[i] < 0 || !registers[gradients_[i]].isTensor()) continue;
      gradients[i] = registers[gradients_[i]].toTensor();
    }
  }

  const Program* next = nullptr;

 private:
  struct Step {
    const c10::OperatorHandle* op;  // Null for zeros_like.
    std::vector<int64_t> taken;
  };

  static py::handle item(py::handle tuple, int index) {
    return PyTuple_GetItem(tuple.ptr(), index);
  }
  static int64_t number(py::handle object) { return PyLong_AsLongLong(object.ptr()); }

  static std::vector<int64_t> numbers(py::handle list) {
    std::vector<int64_t> found;
    for (py::handle each : list) found.push_back(number(each));
    return found;
  }

  static const c10::OperatorHandle& find(py::handle named) {
    return find_operator(PyUnicode_AsUTF8(item(named, 0).ptr()),
                         PyUnicode_AsUTF8(item(named, 1).ptr()));
  }

  uint64_t absent_, wanted_;
  Stack constants_;
  std::vector<Step> steps_;
  std::vector<int64_t> gradients_;
  std::vector<std::vector<int64_t>> conditions_;
};

// The programs of one op, which are never freed. Bit i of a mask stands for argument i.
class Programs {
 public:
  const Program& find(const Binding& binding, uint64_t absent, uint64_t wanted) const {
    for (const Program* each = first_; each; each = each->next) {
      if (each->serves(absent, wanted)) return *each;
    }
    const py::gil_scoped_acquire gil;
    const py::object given = call_python(binding, "program", py::int_(absent), py::int_(wanted));
    auto* made = new Program(absent, wanted, given);
    made->next = first_;
    return *(first_ = made);
  }

 private:
  mutable std::atomic<const Program*> first_{nullptr};
};

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_PROGRAM_H_
