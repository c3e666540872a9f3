// The Python module.
#include "shortcut.h"

namespace uo::paddle_bridge {
namespace {

bool needs_gradient(PyObject* object) {
  if (paddle::pybind::PyCheckTensor(object)) return is_tracked(object);
  if (!PyTuple_Check(object) && !PyList_Check(object)) return false;
  const Object items = Object::borrowed(object);
  return std::any_of(items.begin(), items.end(), needs_gradient);
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) {
  Call call(op, objects, count);
  if (!call.is_usual()) return nullptr;
  uint64_t absent = 0, tracked = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    absent |= uint64_t{objects[i] == Py_None} << i;
    tracked |= uint64_t{needs_gradient(objects[i])} << i;
  }
  if (!tracked || python->is_grad_enabled() != Py_True) return call.run();
  const Recipe* recipe = Recipe::find(op, absent, tracked);
  PyObject* returned = recipe && recipe->applies(objects) ? call.run() : nullptr;
  if (!returned) return nullptr;
  Object owned(returned);
  Shortcut::record(*recipe, objects, count, owned);
  return owned.release();
}

class PythonBackward : public Backward {
 public:
  explicit PythonBackward(Object function) : function_(std::move(function)) {}

  Object gradients(const Object& saved, const Object& cotangents, bool) const override {
    return function_(saved, cotangents);
  }

 private:
  const Object function_;
};

// Takes the op's name, its backward, and lists: the tracked inputs, the saved tensors, the outputs,
// and whether each of those is differentiable.
Object attach(PyObject* const* objects, Py_ssize_t) {
  const auto given = [&](int index) { return Object::borrowed(objects[index]); };
  Node::attach(given(0), std::make_unique<PythonBackward>(given(1)), given(2), given(3), given(4),
               [&](size_t i) { return given(5).item(i) == Py_True; });
  return Object::borrowed(Py_None);
}

Object function(PyObject* const* objects, Py_ssize_t) {
  return Object(bridge::python_function<call>(Object::borrowed(objects[0]).text()));
}

Object define(PyObject* const* objects, Py_ssize_t) {
  const Object name = Object::borrowed(objects[0]);
  define_node(name.text(), PyLong_AsLong(objects[1]), PyLong_AsLong(objects[2]));
  return Object::borrowed(Py_None);
}

Object marks(PyObject* const* objects, Py_ssize_t) {
  define_marks(Object::borrowed(objects[0]).text(), Object::borrowed(objects[1]).text());
  return Object::borrowed(Py_None);
}

Object start(PyObject* const* objects, Py_ssize_t) {
  const auto given = [&](int index) { return Object::borrowed(objects[index]); };
  python = new Python{given(0), given(1), given(2), given(3), given(4)};
  graph_callback = given(5).release();
  explain_error = given(6).release();
  Node::define();
  return Object::borrowed(Py_None);
}

}  // namespace
}  // namespace uo::paddle_bridge

PyMODINIT_FUNC PyInit_bridge() {
  using namespace uo::paddle_bridge;
  using uo::bridge::method;
  static PyMethodDef methods[] = {method<function>("function"),  method<define>("define"),
                                  method<marks>("define_marks"), method<start>("start"),
                                  method<attach>("attach"),      {}};
  static PyModuleDef module{
      PyModuleDef_HEAD_INIT, "bridge", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
  return PyModule_Create(&module);
}
