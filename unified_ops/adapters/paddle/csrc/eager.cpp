// The Python module for eager mode.
#include "autograd.h"
#include "call.h"

namespace uo::paddle_bridge {
namespace {

struct Settings {
  PyObject* recorder;  // Gives a call's results their gradient. Null for an op that writes.
  PyObject* may_cast;  // `may_cast` in ../amp.py. Null for an op that declares no `autocast=`.
};
std::unordered_map<const UoOp*, Settings> settings;

// If so, Python casts the inputs and calls again with AMP off. Eager AMP skips CPU tensors.
bool may_need_casts(const UoOp& op, const Call& call) {
  PyObject* const may_cast = call.is_on_cpu() ? nullptr : settings.at(&op).may_cast;
  if (!may_cast) return false;
  return Object::borrowed(may_cast)(Object(PyLong_FromLong(call.floating_dtype()))) == Py_True;
}

bool needs_gradient(PyObject* object) {
  if (!PyTuple_Check(object) && !PyList_Check(object)) {
    return is_tensor(object) && is_tracked(object);
  }
  const Object items = Object::borrowed(object);
  return std::any_of(items.begin(), items.end(), needs_gradient);
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) {
  Call call(op, objects, count);
  if (!call.is_usual() || may_need_casts(op, call)) return nullptr;
  const bool has_tracked = std::any_of(objects, objects + count, needs_gradient);
  if (!has_tracked || python->is_grad_enabled() != Py_True) return call.run();
  PyObject* const recorder = settings.at(&op).recorder;
  if (!recorder) return nullptr;
  const Object record = Object::borrowed(recorder);
  PyObject* returned = call.run();
  if (!returned) return nullptr;
  Object results(returned);
  // Copy each list, because the caller may change it before the backward runs.
  const auto value = [&](size_t i) {
    return Object(PyList_Check(objects[i]) ? PyList_AsTuple(objects[i]) : Py_NewRef(objects[i]));
  };
  record(Object::tuple(count, value), results);
  return results.release();
}

// Returns the function that calls an op. Takes the op's name, and then each of its `Settings` or
// None.
Object function(PyObject* const* objects, Py_ssize_t) {
  const char* name = Object::borrowed(objects[0]).text();
  const auto kept = [&](int i) { return objects[i] == Py_None ? nullptr : Py_NewRef(objects[i]); };
  settings[&bridge::find_op(name)] = {kept(1), kept(2)};
  return Object(bridge::python_function<call>(name));
}

Object start(PyObject* const* objects, Py_ssize_t) {
  python = new Python{Object::borrowed(objects[0])};
  explain_error = Py_NewRef(objects[1]);
  find_cuda_stream = Py_NewRef(objects[2]);
  return Object::borrowed(Py_None);
}

// Takes an op's name and a function. Calls the function inside the op's profiler event.
Object profiled(PyObject* const* objects, Py_ssize_t) {
  const ProfilerEvent event(Object::borrowed(objects[0]).text());
  return Object::borrowed(objects[1])();
}

Object define_nodes(PyObject* const* objects, Py_ssize_t) {
  python->run_custom_op = Object::borrowed(objects[0]);
  python->backward = Object::borrowed(objects[1]);
  python->overwritten = Object::borrowed(objects[2]);
  python->copy = Object::borrowed(objects[3]);
  Node::define();
  return Object::borrowed(Py_None);
}

Object attach(PyObject* const* objects, Py_ssize_t) {
  const auto given = [&](int index) { return Object::borrowed(objects[index]); };
  Node::attach(given(0), given(1), given(2), given(3), given(4));
  return Object::borrowed(Py_None);
}

Object storage_format(PyObject* const* objects, Py_ssize_t) {
  return Object(PyLong_FromLong(is_tensor(objects[0]) ? format_of(tensor_of(objects[0])) : 0));
}

Object plain(PyObject* const* objects, Py_ssize_t) {
  return object_of(in_rows(tensor_of(objects[0])));
}

}  // namespace
}  // namespace uo::paddle_bridge

PyMODINIT_FUNC PyInit_eager() {
  using namespace uo::paddle_bridge;
  using uo::bridge::method;
  static PyMethodDef methods[] = {
      method<function>("function"), method<start>("start"),
      method<profiled>("profiled"), method<define_nodes>("define_nodes"),
      method<attach>("attach"),     method<storage_format>("storage_format"),
      method<plain>("in_rows"),     {}};
  static PyModuleDef module{PyModuleDef_HEAD_INIT, "eager", nullptr, 0, methods, {}, {}, {}, {}};
  return PyModuleDef_Init(&module);
}
