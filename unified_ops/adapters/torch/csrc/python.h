// Calls an op's `Binding` in Python. pybind11 is slow to compile, so only autograd.cpp includes
// this.
#ifndef UNIFIED_OPS_TORCH_PYTHON_H_
#define UNIFIED_OPS_TORCH_PYTHON_H_

#include <torch/csrc/utils/pybind.h>

#include "bridge.h"

namespace uo::torch_bridge {

namespace py = pybind11;

// A value in the form that a definition's functions take: a list of attributes is a tuple.
inline py::object to_python(const UoParameter& parameter, const c10::IValue& value) {
  if (value.isNone()) return py::none();
  if (value.isTensor()) return py::cast(value.toTensor());
  if (value.isString()) return py::str(value.toStringRef());
  if (value.isList()) {
    py::list items;
    for (const c10::IValue& each : value.toListRef()) items.append(to_python(parameter, each));
    return parameter.type == UO_TYPE_TENSOR ? py::object(items) : py::tuple(items);
  }
  if (parameter.type != UO_TYPE_SCALAR_TYPE) return py::cast(value.toScalar());
  PyObject* dtype = dtypes[value.toInt() & 255].object;
  return py::reinterpret_borrow<py::object>(dtype ? dtype : Py_None);
}

inline at::Tensor to_tensor(py::handle object) {
  return object.is_none() ? at::Tensor() : object.cast<at::Tensor>();
}

// A result is a tensor, None or a list of tensors.
inline c10::IValue to_result(py::handle object) {
  if (object.is_none()) return {};
  if (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) return to_tensor(object);
  c10::List<at::Tensor> tensors;
  for (py::handle each : object) tensors.push_back(to_tensor(each));
  return tensors;
}

void Binding::leave_to_python(const char* method, Stack& stack,
                              c10::ArrayRef<int32_t> numbers) const {
  const py::gil_scoped_acquire gil;
  py::list values;
  for (const c10::IValue& each : arguments(stack)) {
    values.append(to_python(*op.parameters[values.size()], each));
  }
  py::list extra;
  for (int32_t number : numbers) extra.append(number);
  const py::object function = py::handle(python).attr(method);
  const py::object returned = numbers.empty() ? function(values) : function(values, extra);
  torch::jit::drop(stack, op.num_parameters);
  for (py::handle each : returned) stack.push_back(to_result(each));
}

uint64_t Binding::ask_python(const char* method) const {
  const py::gil_scoped_acquire gil;
  return py::handle(python).attr(method)().cast<uint64_t>();
}

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_PYTHON_H_
