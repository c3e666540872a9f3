// Reads a call's arguments straight from Python objects, for the bridges' eager paths.
//
// Only the usual form of each value is read here. Anything else is left to the Python side, which
// converts it or explains what is wrong with it.
#ifndef UNIFIED_OPS_BRIDGE_PYTHON_ARGUMENTS_H_
#define UNIFIED_OPS_BRIDGE_PYTHON_ARGUMENTS_H_

#include "python_object.h"

namespace uo::bridge {

// `ReadTensor` is `bool(PyObject*, UoValue&)`.
template <class ReadTensor>
class PythonArguments {
 public:
  PythonArguments(Frame& frame, ReadTensor read_tensor) : frame_(frame), tensor_(read_tensor) {}

  // Returns one value for each parameter, or null if the call must be left to Python.
  UoValue* read(const UoOp& op, PyObject* const* objects, Py_ssize_t count) {
    if (count != op.num_parameters) return nullptr;
    UoValue* values = frame_.allocate<UoValue>(count);
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (!argument(*op.parameters[i], objects[i], values[i])) return nullptr;
    }
    return values;
  }

 private:
  bool argument(const UoParameter& parameter, PyObject* object, UoValue& value) {
    if (object == Py_None) return value = none(), parameter.flags & UO_PARAMETER_OPTIONAL;
    if (!(parameter.flags & UO_PARAMETER_LIST)) return item(parameter.type, object, value);
    if (!PyTuple_Check(object) && !PyList_Check(object)) return false;
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(object);
    UoValue* items = frame_.list(value, size);
    for (Py_ssize_t i = 0; i < size; ++i) {
      PyObject* member = PySequence_Fast_GET_ITEM(object, i);
      items[i] = none();
      if (member == Py_None && (parameter.flags & UO_PARAMETER_OPTIONAL_ITEMS)) continue;
      if (!item(parameter.type, member, items[i])) return false;
    }
    pack_numbers(frame_, parameter, value);
    return true;
  }

  bool item(int32_t type, PyObject* object, UoValue& value) {
    // clang-format off
    switch (type) {
      case UO_TYPE_TENSOR: return tensor_(object, value);
      case UO_TYPE_INT: return whole(object, value);
      case UO_TYPE_FLOAT: return fraction(object, value);
      case UO_TYPE_BOOL: return truth(object, value);
      case UO_TYPE_STR: return string(object, value);
      case UO_TYPE_SCALAR_TYPE: return dtype(object, value);
      default: return whole(object, value) || fraction(object, value) || truth(object, value);
    }
    // clang-format on
  }

  static bool whole(PyObject* object, UoValue& value) {
    if (!PyLong_CheckExact(object)) return false;
    int overflow = 0;
    value = integer(PyLong_AsLongLongAndOverflow(object, &overflow));
    return !overflow;
  }

  static bool fraction(PyObject* object, UoValue& value) {
    return PyFloat_CheckExact(object) && (value = real(PyFloat_AS_DOUBLE(object)), true);
  }

  static bool truth(PyObject* object, UoValue& value) {
    return PyBool_Check(object) && (value = integer(object == Py_True, UO_BOOLEAN), true);
  }

  static bool string(PyObject* object, UoValue& value) {
    Py_ssize_t size = 0;
    const char* bytes = PyUnicode_Check(object) ? PyUnicode_AsUTF8AndSize(object, &size) : nullptr;
    if (!bytes) return PyErr_Clear(), false;
    return value = text(bytes, size), true;
  }

  // Our DType is a str with a `code`.
  static bool dtype(PyObject* object, UoValue& value) {
    PyObject* code = PyUnicode_Check(object) ? PyObject_GetAttrString(object, "code") : nullptr;
    if (!code) return PyErr_Clear(), false;
    const bool read = whole(code, value);
    value.kind = UO_DTYPE;
    Py_DECREF(code);
    return read;
  }

  Frame& frame_;
  ReadTensor tensor_;
};

// Releases the GIL while this object lives.
class WithoutGil {
 public:
  explicit WithoutGil(bool release = true) : state_(release ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() noexcept(false) {
    if (state_) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* state_;
};

// Builds the return value of the op's Python function. Each `next()` must return a new reference to
// the next result.
template <class Next>
PyObject* python_returns(const UoOp& op, const Plan& plan, PyObject* const* arguments, Next next) {
  const UoValue* result = plan->results;
  const auto one = [&](int32_t index) -> PyObject* {
    if (op.return_aliases[index] >= 0) return Py_NewRef(arguments[op.return_aliases[index]]);
    const UoValue& value = *result++;
    if (value.kind != UO_LIST) return value.kind == UO_NONE ? Py_NewRef(Py_None) : next();
    PyObject* list = PyList_New(value.size);
    for (int32_t i = 0; list && i < value.size; ++i) PyList_SET_ITEM(list, i, next());
    return list;
  };
  if (op.num_returns <= 1) return op.num_returns ? one(0) : Py_NewRef(Py_None);
  PyObject* tuple = PyTuple_New(op.num_returns);
  for (int32_t i = 0; tuple && i < op.num_returns; ++i) PyTuple_SET_ITEM(tuple, i, one(i));
  return tuple;
}

// Makes a Python function for the op `name`. The function returns NotImplemented if `kCall`
// declines the call by returning null.
template <PyObject* (*kCall)(const UoOp&, PyObject* const*, Py_ssize_t)>
PyObject* python_function(const char* name) {
  static PyMethodDef definition =
      method("call", [](PyObject* self, PyObject* const* objects, Py_ssize_t count) {
        return guarded([&] {
          PyObject* returned = kCall(*static_cast<UoOp*>(PyLong_AsVoidPtr(self)), objects, count);
          return returned || PyErr_Occurred() ? returned : Py_NewRef(Py_NotImplemented);
        });
      });
  return PyCFunction_New(&definition,
                         Object(PyLong_FromVoidPtr(const_cast<UoOp*>(&find_op(name)))));
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_PYTHON_ARGUMENTS_H_
