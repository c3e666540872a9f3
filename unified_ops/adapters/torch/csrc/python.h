// Passing torch's values to Python and back.
#ifndef UNIFIED_OPS_TORCH_PYTHON_H_
#define UNIFIED_OPS_TORCH_PYTHON_H_

// The whole of pybind11 would add a third to the compile time.
#include <pybind11/gil.h>
#include <pybind11/pytypes.h>

#include "bridge.h"

// torch carries a Python exception as pybind11's class, which those two headers leave unfinished.
template <class Text>
Text pybind11::handle::cast() const {
  const char* text = PyUnicode_AsUTF8(ptr());
  return text ? text : (PyErr_Clear(), "?");
}

namespace uo::torch_bridge {
// Holds the GIL, and sets aside any error that Python has pending.
using InPython = std::pair<pybind11::gil_scoped_acquire, pybind11::error_scope>;
}  // namespace uo::torch_bridge

inline const char* pybind11::error_already_set::what() const noexcept {
  return uo::torch_bridge::InPython(), m_fetched_error->error_string().c_str();
}

inline void pybind11::error_already_set::m_fetched_error_deleter(
    detail::error_fetch_and_normalize* error) {
  uo::torch_bridge::InPython(), delete error;
}

// Their own header, pybind_utils.h, would double the time that a first import compiles for.
namespace torch::jit {
pybind11::object toPyObject(c10::IValue value);
c10::IValue toIValue(pybind11::handle object, const c10::TypePtr& type,
                     std::optional<int32_t> size);
}  // namespace torch::jit

namespace uo::torch_bridge {

namespace py = pybind11;

// Calls a method of the op's `Binding` in Python. It needs the GIL.
template <class... Objects>
py::object call_python(const Binding& binding, const char* method, const Objects&... objects) {
  PyObject* returned =
      PyObject_CallMethodObjArgs(binding.python, py::str(method).ptr(), objects.ptr()..., nullptr);
  return returned ? py::reinterpret_steal<py::object>(returned) : throw py::error_already_set();
}

// Lists of attributes become tuples, as the definition's functions expect.
inline py::object to_python(const UoParameter& parameter, const c10::IValue& value) {
  py::object object = torch::jit::toPyObject(value);
  return value.isList() && parameter.type != UO_TYPE_TENSOR ? py::tuple(object) : object;
}

inline c10::IValue from_python(py::handle object, const c10::TypePtr& type) {
  return torch::jit::toIValue(object, type, std::nullopt);
}

c10::IValue argument_from_python(py::handle object, const c10::OperatorHandle& handle,
                                 size_t index);

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_PYTHON_H_
