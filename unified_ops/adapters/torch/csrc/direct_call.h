// Enters the dispatcher from Python, without the search for overrides that `torch.ops` makes.
#ifndef UNIFIED_OPS_TORCH_DIRECT_CALL_H_
#define UNIFIED_OPS_TORCH_DIRECT_CALL_H_

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <bridge/python_arguments.h>

#include "python.h"

// From python_variable.h and Exceptions.h, which are slow to compile.
extern PyObject *THPVariableClass, *ParameterClass;
PyObject* THPVariable_Wrap(const at::TensorBase& tensor);
namespace torch {
void translate_exception_to_python(const std::exception_ptr& error);
}

namespace uo::torch_bridge {

class DirectCall {
 public:
  // A function of all the op's arguments, by position. It gives NotImplemented for an unusual call.
  static Object function(const UoOp& op, c10::OperatorHandle handle) {
    static PyMethodDef method = bridge::method("call", enter);
    return Object(PyCFunction_New(&method, Object(PyLong_FromVoidPtr(new DirectCall(op, handle)))));
  }

 private:
  DirectCall(const UoOp& op, c10::OperatorHandle handle) : op_(op), handle_(handle) {}

  static PyObject* enter(PyObject* self, PyObject* const* objects, Py_ssize_t count) {
    try {
      return static_cast<const DirectCall*>(PyLong_AsVoidPtr(self))->call(objects, count);
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const std::exception&) {
      torch::translate_exception_to_python(std::current_exception());
    }
    return nullptr;
  }

  PyObject* call(PyObject* const* objects, Py_ssize_t count) const {
    bridge::Frame frame;
    const auto is_plain = [](PyObject* object, UoValue& value) {
      const auto* kind = reinterpret_cast<PyObject*>(Py_TYPE(object));
      return value.kind = UO_TENSOR, kind == THPVariableClass || kind == ParameterClass;
    };
    const UoValue* values = bridge::PythonArguments(frame, is_plain).read(op_, objects, count);
    if (!values || at::impl::torch_function_mode_enabled()) return Py_NewRef(Py_NotImplemented);
    Stack stack;
    stack.reserve(count + op_.num_returns);
    bool on_cpu = true;
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (!push(values[i], objects[i], stack)) return Py_NewRef(Py_NotImplemented);
      on_cpu = on_cpu && (!stack.back().isTensor() || stack.back().toTensor().is_cpu());
    }
    {
      // A device's queue may wait for the GIL. On the CPU, only a long kernel lets go of it.
      const bridge::WithoutGil released(!on_cpu);
      handle_.callBoxed(stack);
    }
    if (stack.size() <= 1) return stack.empty() ? Py_NewRef(Py_None) : wrap(stack[0]);
    py::tuple returned(stack.size());
    for (size_t i = 0; i < stack.size(); ++i) PyTuple_SET_ITEM(returned.ptr(), i, wrap(stack[i]));
    return returned.release().ptr();
  }

  static bool push(const UoValue& value, PyObject* object, Stack& stack) {
    static const c10::TypePtr tensor = c10::TensorType::get();
    // clang-format off
    switch (value.kind) {
      case UO_NONE: return stack.emplace_back(), true;
      case UO_TENSOR: return stack.push_back(from_python(object, tensor)), true;
      case UO_INT: return stack.emplace_back(value.i), true;
      case UO_FLOAT: return stack.emplace_back(value.f), true;
      case UO_BOOLEAN: return stack.emplace_back(value.i != 0), true;
      case UO_STRING: return stack.emplace_back(std::string(value.text, value.size)), true;
      case UO_INT_LIST: return stack.emplace_back(at::IntArrayRef(value.ints, value.size)), true;
      default: return false;
    }
    // clang-format on
  }

  static PyObject* wrap(c10::IValue& value) {
    if (value.isTensor()) return THPVariable_Wrap(value.toTensor());
    return torch::jit::toPyObject(std::move(value)).release().ptr();
  }

  const UoOp& op_;
  const c10::OperatorHandle handle_;
};

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_DIRECT_CALL_H_
