// A backward that only calls other ops, run with no Python. shortcut.py describes each.
#ifndef UNIFIED_OPS_PADDLE_SHORTCUT_H_
#define UNIFIED_OPS_PADDLE_SHORTCUT_H_

#include <map>

#include "autograd.h"
#include "call.h"

namespace uo::paddle_bridge {

using Indices = std::vector<int64_t>;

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

  const Object source, name = source.attribute("name"), constants = source.attribute("constants"),
                       conditions = source.attribute("conditions");
  const Indices tracked = indices("tracked"), attributes = indices("attributes"),
                saved = indices("saved"), statistics = indices("statistics"),
                gradients = indices("gradients"), shared = indices("shared");
  std::vector<Step> steps;
};

class Shortcut : public Backward {
 public:
  // Gives a gradient to what the call has `returned`.
  static void record(const Recipe& recipe, PyObject* const* arguments, Py_ssize_t count,
                     const Object& returned) {
    const Object outputs =
        PyTuple_Check(returned) ? returned : Object(PyTuple_Pack(1, returned.get()));
    const auto chosen = [&](const Indices& indices) {
      return Object::list(indices.size(), [&](size_t i) {
        const int64_t index = indices[i];
        return index < count ? Object::borrowed(arguments[index]) : outputs.item(index - count);
      });
    };
    const auto is_differentiable = [&](size_t i) {
      return !recipe.statistics[i] && is_floating(our_dtype(tensor_of(outputs.item(i)).dtype()));
    };
    Node::attach(recipe.name, std::make_unique<Shortcut>(recipe, arguments), chosen(recipe.tracked),
                 chosen(recipe.saved), outputs, is_differentiable);
  }

  Shortcut(const Recipe& recipe, PyObject* const* arguments) : recipe_(recipe) {
    for (int64_t index : recipe_.tracked) forms_.push_back(form_of(arguments[index]));
    attributes_ = Object::tuple(recipe_.attributes.size(), [&](size_t i) {
      PyObject* value = arguments[recipe_.attributes[i]];  // The caller may change a list.
      return PyList_Check(value) ? Object(PyList_AsTuple(value)) : Object::borrowed(value);
    });
  }

  Object gradients(const Object& saved, const Object& cotangents, bool recorded) const override {
    if (recorded) {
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
    bool fits = true;
    const Object found = Object::list(forms_.size(), [&](size_t i) {
      const Object& gradient = registers[recipe_.gradients[i]];
      fits = fits && paddle::pybind::PyCheckTensor(gradient) && form_of(gradient) == forms_[i];
      if (!fits || !recipe_.shared[i]) return gradient;
      return object_of(paddle::experimental::assign(tensor_of(gradient)));
    });
    return fits ? found : recipe_.source.attribute("fitted")(found, forms(), saved, cotangents);
  }

 private:
  using Form = std::pair<phi::DDim, phi::DataType>;

  static Form form_of(PyObject* object) {
    return {tensor_of(object).dims(), tensor_of(object).dtype()};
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
  Object attributes_;
  std::vector<Form> forms_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_SHORTCUT_H_
