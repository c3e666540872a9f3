// Enters the dispatcher from Python, without the search for overrides that `torch.ops` makes.
#ifndef UNIFIED_OPS_TORCH_DIRECT_CALL_H_
#define UNIFIED_OPS_TORCH_DIRECT_CALL_H_

#include <ATen/PythonTorchFunctionTLS.h>

#include "python.h"

// From python_variable.h, which is slow to compile.
extern PyObject *THPVariableClass, *ParameterClass;
PyObject* THPVariable_Wrap(const at::TensorBase& tensor);

namespace uo::torch_bridge {

// False for a value that needs converting, or that may override the call.
inline bool push_plain(const UoParameter& parameter, PyObject* object, Stack& stack) {
  const int32_t type = parameter.type;
  const auto* kind = reinterpret_cast<PyObject*>(Py_TYPE(object));
  if (object == Py_None) return stack.emplace_back(), parameter.flags & UO_PARAMETER_OPTIONAL;
  if (parameter.flags & UO_PARAMETER_LIST) return false;
  if (type == UO_TYPE_TENSOR && (kind == THPVariableClass || kind == ParameterClass)) {
    static const c10::TypePtr tensor = c10::TensorType::get();
    stack.push_back(from_python(object, tensor));
  } else if ((type == UO_TYPE_FLOAT || type == UO_TYPE_SCALAR) && PyFloat_CheckExact(object)) {
    stack.emplace_back(PyFloat_AS_DOUBLE(object));
  } else if ((type == UO_TYPE_INT || type == UO_TYPE_SCALAR) && PyLong_CheckExact(object)) {
    int overflow = 0;
    stack.emplace_back(int64_t{PyLong_AsLongLongAndOverflow(object, &overflow)});
    return !overflow;
  } else if (type == UO_TYPE_BOOL && PyBool_Check(object)) {
    stack.emplace_back(object == Py_True);
  } else {
    return false;
  }
  return true;
}

// A function of all the op's arguments, by position. It gives NotImplemented for an unusual call.
inline py::cpp_function direct_call(const UoOp& op, c10::OperatorHandle handle) {
  return py::cpp_function([&op, handle](py::args given) -> py::object {
    Stack stack;
    stack.reserve(op.num_parameters + op.num_returns);
    bool plain = !at::impl::torch_function_mode_enabled();
    for (int32_t i = 0; plain && i < op.num_parameters; ++i) {
      plain = push_plain(*op.parameters[i], given[i].ptr(), stack);
    }
    if (!plain) return py::reinterpret_borrow<py::object>(Py_NotImplemented);
    {
      const py::gil_scoped_release released;
      handle.callBoxed(stack);
    }
    const auto item = [&](size_t i) {
      if (!stack[i].isTensor()) return torch::jit::toPyObject(std::move(stack[i]));
      return py::reinterpret_steal<py::object>(THPVariable_Wrap(stack[i].toTensor()));
    };
    if (stack.size() <= 1) return stack.empty() ? py::none() : item(0);
    py::tuple returned(stack.size());
    for (size_t i = 0; i < stack.size(); ++i) returned[i] = item(i);
    return returned;
  });
}

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_DIRECT_CALL_H_
