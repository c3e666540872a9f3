// What the parts of the PyTorch bridge share.
//
// The first import compiles the bridge, and nearly all of that time is spent in torch's headers. So
// only two source files include them, one for the dispatcher and one for autograd, and the two
// compile in parallel.
#ifndef UNIFIED_OPS_TORCH_BRIDGE_H_
#define UNIFIED_OPS_TORCH_BRIDGE_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <bridge/python_object.h>
#include <c10/util/FunctionRef.h>

namespace uo::torch_bridge {

using bridge::Object;
using Stack = std::vector<c10::IValue>;
using Values = c10::ArrayRef<c10::IValue>;

// One op. It is never destroyed.
struct Binding {
  const UoOp& op;
  PyObject* python;  // The Python `Binding`, which does everything that needs the definition.
  bool mutates;
  bool traces_in_place;           // Whether compilers can keep its writes in place.
  bool casts_low, casts_float32;  // Whether `autocast=` casts any argument to that precision.

  Values arguments(const Stack& stack) const { return torch::jit::last(stack, op.num_parameters); }

  // Calls `method` of `python`, and replaces the arguments on the stack with what it returns. If
  // `numbers` is not empty, it is passed as a second argument.
  void leave_to_python(const char* method, Stack& stack, c10::ArrayRef<int32_t> numbers = {}) const;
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

// What an op's gradient needs. It is never destroyed.
struct Needs;
const Needs* find_needs(const Binding& binding);

// Runs `forward`, which replaces the arguments on the stack with `outputs` values, under autograd.
void record(const Binding& binding, const Needs& needs, Stack& stack, size_t outputs,
            c10::function_ref<void()> forward);

// Our dtype for each c10::ScalarType, or zeros. It is filled in before any op is bound.
inline struct DType {
  UoDType code;
  PyObject* object;
} dtypes[256];

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_BRIDGE_H_
