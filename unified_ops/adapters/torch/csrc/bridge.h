// What the parts of the PyTorch bridge share.
//
// A first import waits for the compiler, and nearly all of that goes into torch's headers. So only
// two source files see them, and those compile side by side: the dispatcher's, and autograd's.
#ifndef UNIFIED_OPS_TORCH_BRIDGE_H_
#define UNIFIED_OPS_TORCH_BRIDGE_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <bridge/python_object.h>

namespace c10 {
class OperatorHandle;
}

namespace uo::torch_bridge {

using bridge::Object;
using Stack = std::vector<c10::IValue>;
using Values = c10::ArrayRef<c10::IValue>;

// One op. It is never destroyed.
struct Binding {
  const UoOp& op;
  PyObject* python;  // Its `Binding` in Python, which does whatever needs the definition.
  bool mutates;

  Values arguments(const Stack& stack) const { return torch::jit::last(stack, op.num_parameters); }

  // Replaces the call's arguments with what that method of `python` gives for them.
  void leave_to_python(const char* method, const c10::OperatorHandle& handle, Stack& stack) const;
  // Calls a method of `python` that takes nothing and gives an int.
  uint64_t ask_python(const char* method) const;
};

// Calls `visit(const at::Tensor&)` for each defined tensor among `values`, those in lists included.
template <class Visit>
void each_tensor(Values values, Visit&& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
    if (value.isList()) each_tensor(value.toListRef(), visit);
  }
}

// The handle is never destroyed.
const c10::OperatorHandle& find_operator(const char* name, const char* overload);
void call_boxed(const c10::OperatorHandle& handle, Stack& stack);

// The UoDType of each c10::ScalarType, or 0. It is filled in before any op is bound.
inline UoDType dtype_codes[256];

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_BRIDGE_H_
