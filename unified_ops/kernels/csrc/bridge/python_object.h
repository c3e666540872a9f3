// An owned Python object, for the bridges that pybind11 would make too slow to compile.
#ifndef UNIFIED_OPS_BRIDGE_PYTHON_OBJECT_H_
#define UNIFIED_OPS_BRIDGE_PYTHON_OBJECT_H_

#include <Python.h>

#include <utility>
#include <vector>

#include "bridge.h"

namespace uo::bridge {

// Every method needs the GIL. When one throws, the Python error indicator is set.
class Object {
 public:
  Object() = default;
  // Takes ownership of a new reference. Throws if it is null, which means a Python call failed.
  explicit Object(PyObject* owned) : object_(owned) {
    if (!owned) throw std::runtime_error("a call of Python failed");
  }
  static Object borrowed(PyObject* object) { return Object(Py_XNewRef(object)); }

  Object(const Object& other) : object_(Py_XNewRef(other.object_)) {}
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) { return std::swap(object_, other.object_), *this; }
  ~Object() { Py_XDECREF(object_); }

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

  Object attribute(const char* name) const { return Object(PyObject_GetAttrString(object_, name)); }

  const char* text() const {
    if (const char* found = PyUnicode_AsUTF8(object_)) return found;
    throw std::runtime_error("expected a string");
  }

  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const {
    PyObject* const objects[] = {nullptr, arguments...};
    return Object(PyObject_Vectorcall(object_, objects + 1, sizeof...(arguments), nullptr));
  }

  // The members of a list or a tuple.
  PyObject** begin() const { return PySequence_Fast_ITEMS(object_); }
  PyObject** end() const { return begin() + size(); }
  Py_ssize_t size() const { return PySequence_Fast_GET_SIZE(object_); }
  Object item(Py_ssize_t index) const { return borrowed(begin()[index]); }

  std::vector<int64_t> numbers() const {
    std::vector<int64_t> found;
    for (PyObject* each : *this) found.push_back(PyLong_AsLongLong(each));
    return found;
  }

  // Builds a tuple or a list of the Objects `make(0)`, `make(1)` and so on.
  template <class Make>
  static Object tuple(size_t size, Make make) {
    return filled(Object(PyTuple_New(size)), make);
  }
  template <class Make>
  static Object list(size_t size, Make make) {
    return filled(Object(PyList_New(size)), make);
  }

 private:
  template <class Make>
  static Object filled(Object sequence, Make make) {
    for (Py_ssize_t i = 0; i < sequence.size(); ++i) sequence.begin()[i] = make(i).release();
    return sequence;
  }

  PyObject* object_ = nullptr;
};

// Returns `body()`. If that throws, sets the matching Python exception and returns null.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body();
  } catch (const Failure&) {
    runtime().raise_in_python();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

inline PyMethodDef method(const char* name,
                          PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), METH_FASTCALL,
          nullptr};
}

// A function of a bridge's module. Only our own Python calls it, so its arguments are not checked.
template <Object (*kFunction)(PyObject* const*, Py_ssize_t)>
PyMethodDef method(const char* name) {
  return method(name, [](PyObject*, PyObject* const* objects, Py_ssize_t count) {
    return guarded([&] { return kFunction(objects, count).release(); });
  });
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_PYTHON_OBJECT_H_
