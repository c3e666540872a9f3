// The node of a call whose backward only calls other ops. shortcut.py describes each such backward.
#ifndef UNIFIED_OPS_PADDLE_SHORTCUT_H_
#define UNIFIED_OPS_PADDLE_SHORTCUT_H_

#include <map>

#include "call.h"

namespace uo::paddle_bridge {

using bridge::Object;
using Indices = std::vector<int64_t>;

// What the Python side supplies. It is set before any call, and never released.
struct Python {
  Object is_grad_enabled, find_recipe, apply_node;
  Object stop_gradient = name("stop_gradient"), container = name("container"),
         non_differentiable = name("non_differentiable"), state = name("state");

  static Object name(const char* text) { return Object(PyUnicode_InternFromString(text)); }
};
inline const Python* python = nullptr;

// A `Recipe` of shortcut.py. It is never destroyed.
struct Recipe {
  struct Step {
    const UoOp* op;  // Null if only the function serves.
    Object function;
    Indices taken;
  };

  explicit Recipe(const Object& source) : source(source) {
    for (PyObject* each : source.attribute("steps")) {
      const Object step = Object::borrowed(each);
      const UoOp* op = step.item(0) == Py_None ? nullptr : &bridge::find_op(step.item(0).text());
      steps.push_back({op, step.item(1), step.item(2).numbers()});
    }
  }

  bool applies(PyObject* const* arguments) const {
    for (PyObject* each : conditions) {
      PyObject* value = arguments[PyLong_AsLong(PyTuple_GetItem(each, 0))];
      const bool is_number = PyLong_CheckExact(value) || PyFloat_CheckExact(value);
      if (!is_number || !PyObject_RichCompareBool(value, PyTuple_GetItem(each, 1), Py_EQ)) {
        return false;
      }
    }
    return true;
  }

  // Null if the call needs the general route. Bit i of a mask stands for argument i.
  static const Recipe* find(const UoOp& op, uint64_t absent, uint64_t tracked) {
    static std::map<std::tuple<const UoOp*, uint64_t, uint64_t>, const Recipe*> known;
    if (const auto it = known.find({&op, absent, tracked}); it != known.end()) return it->second;
    const Object found(PyObject_CallFunction(python->find_recipe, "sKK", op.name, absent, tracked));
    return known[{&op, absent, tracked}] = found == Py_None ? nullptr : new Recipe(found);
  }

  Indices indices(const char* name) const { return source.attribute(name).numbers(); }

  const Object source, constants = source.attribute("constants"),
                       conditions = source.attribute("conditions");
  const Indices tracked = indices("tracked"), attributes = indices("attributes"),
                saved = indices("saved"), statistics = indices("statistics"),
                gradients = indices("gradients");
  const bool shares = source.attribute("shares") == Py_True;
  std::vector<Step> steps;
};

// Paddle publishes no header for its own nodes, so this one is the state of a PyLayer. That is
// never freed if it holds one of its own results, whether saved or marked as having no gradient.
class Node {
 public:
  // Gives `returned`, with a gradient.
  static Object record(const Recipe& recipe, PyObject* const* arguments, Py_ssize_t count,
                       Object returned) {
    auto node = std::make_unique<Node>(recipe, arguments, count, std::move(returned));
    const auto destroy = [](PyObject* capsule) { delete &of(capsule); };
    const Object capsule(PyCapsule_New(node.get(), nullptr, destroy));
    node.release();
    // Given several tensor arguments, a PyLayer fails if `paddle.grad` asks for only some of them.
    const auto tracked = [&](size_t i) { return Object::borrowed(arguments[recipe.tracked[i]]); };
    returned = python->apply_node(capsule, Object::list(recipe.tracked.size(), tracked));
    PyList_SetSlice(of(capsule).marked_, 0, PY_SSIZE_T_MAX, nullptr);
    return returned;
  }

  static Object forward(PyObject* const* objects, Py_ssize_t) {
    set(objects[0], python->state, objects[1]);
    return of(objects[1]).save(objects[0]);
  }

  static Object backward(PyObject* const* objects, Py_ssize_t count) {
    const Object capsule(PyObject_GetAttr(objects[0], python->state));
    const Object saved(PyObject_GetAttr(objects[0], python->container));
    const auto cotangent = [&](size_t i) { return Object::borrowed(objects[i + 1]); };
    const Object gradients = of(capsule).gradients(saved, Object::tuple(count - 1, cotangent));
    return Object(PyTuple_Pack(1, gradients.get()));
  }

  Node(const Recipe& recipe, PyObject* const* arguments, Py_ssize_t count, Object returned)
      : recipe_(recipe), arguments_(arguments), count_(count), returned_(std::move(returned)) {}

 private:
  using Form = std::pair<phi::DDim, phi::DataType>;

  static Node& of(PyObject* capsule) {
    return *static_cast<Node*>(PyCapsule_GetPointer(capsule, nullptr));
  }

  static void set(PyObject* context, PyObject* name, PyObject* value) {
    if (PyObject_SetAttr(context, name, value)) throw std::runtime_error("a PyLayer failed");
  }

  static Form form_of(PyObject* object) {
    return {tensor_of(object).dims(), tensor_of(object).dtype()};
  }

  static uint32_t version_of(PyObject* object) {
    if (!paddle::pybind::PyCheckTensor(object)) return 0;  // A hook may unpack anything.
    return const_cast<Tensor&>(tensor_of(object)).current_inplace_version();
  }

  Object save(PyObject* context) {
    const Object returned = std::move(returned_);
    const Object outputs =
        PyTuple_Check(returned) ? returned : Object(PyTuple_Pack(1, returned.get()));
    const Object saved = Object::tuple(recipe_.saved.size(), [&](size_t i) {
      const int64_t index = recipe_.saved[i];
      if (index < count_) return Object::borrowed(arguments_[index]);
      const Tensor detached(tensor_of(outputs.item(index - count_)).impl());
      return Object(paddle::pybind::ToPyObject(detached, false));
    });
    // A PyLayer does not notice that a saved tensor has been written since.
    for (PyObject* each : saved) versions_.push_back(version_of(each));
    set(context, python->container, saved);  // A hook may replace the tuple's members.
    for (int64_t index : recipe_.tracked) forms_.push_back(form_of(arguments_[index]));
    attributes_ = Object::tuple(recipe_.attributes.size(), [&](size_t i) {
      PyObject* value = arguments_[recipe_.attributes[i]];  // The caller may change a list.
      return PyList_Check(value) ? Object(PyList_AsTuple(value)) : Object::borrowed(value);
    });
    for (Py_ssize_t i = 0; i < outputs.size(); ++i) {
      const bool floating = is_floating(our_dtype(tensor_of(outputs.item(i)).dtype()));
      if (floating && !recipe_.statistics[i]) continue;
      if (PyList_Append(marked_, outputs.item(i))) throw std::bad_alloc();
    }
    if (marked_.size()) set(context, python->non_differentiable, marked_);
    return returned;
  }

  Object gradients(const Object& saved, const Object& cotangents) const {
    for (size_t i = 0; i < versions_.size(); ++i) {
      if (version_of(saved.item(i)) > versions_[i]) recipe_.source.attribute("refuse")();
    }
    if (python->is_grad_enabled() == Py_True) {
      return recipe_.source.attribute("in_general")(attributes_, forms(), saved, cotangents);
    }
    std::vector<Object> registers;
    registers.reserve(16);
    const auto append = [&](const Object& values) {
      for (PyObject* each : values) registers.push_back(Object::borrowed(each));
    };
    append(attributes_), append(saved), append(cotangents), append(recipe_.constants);
    for (const Recipe::Step& step : recipe_.steps) {
      const auto taken = [&](size_t i) { return registers[step.taken[i]]; };
      Object made = run(step, Object::tuple(step.taken.size(), taken));
      const bool several = step.op && step.op->num_returns > 1;
      several ? append(made) : registers.push_back(std::move(made));
    }
    bool fits = !recipe_.shares;
    const Object found = Object::list(forms_.size(), [&](size_t i) {
      const Object& gradient = registers[recipe_.gradients[i]];
      fits = fits && paddle::pybind::PyCheckTensor(gradient) && form_of(gradient) == forms_[i];
      return gradient;
    });
    return fits ? found : recipe_.source.attribute("fitted")(found, forms(), saved);
  }

  static Object run(const Recipe::Step& step, const Object& values) {
    try {
      PyObject* made = step.op ? Call(*step.op, values.begin(), values.size()).run() : nullptr;
      if (made) return Object(made);
    } catch (const bridge::Failure& failure) {
      if (failure.status() != UO_TYPE_ERROR) throw;  // Mixed precision may mend that one.
    }
    return Object(PyObject_CallObject(step.function, values));
  }

  // For each tracked argument, its shape and our code for its dtype.
  Object forms() const {
    return Object::list(forms_.size(), [&](size_t i) {
      const phi::DDim& dims = forms_[i].first;
      const Object shape =
          Object::list(dims.size(), [&](size_t d) { return Object(PyLong_FromLongLong(dims[d])); });
      return Object(Py_BuildValue("OI", shape.get(), our_dtype(forms_[i].second)));
    });
  }

  const Recipe& recipe_;
  // These three are needed only until `save`.
  PyObject* const* arguments_;
  Py_ssize_t count_;
  Object returned_;
  Object attributes_, marked_{PyList_New(0)};
  std::vector<Form> forms_;
  std::vector<uint32_t> versions_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_SHORTCUT_H_
