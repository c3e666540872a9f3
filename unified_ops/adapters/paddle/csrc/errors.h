// Errors on their way through Paddle, which aborts the process on any exception but its own.
#ifndef UNIFIED_OPS_PADDLE_ERRORS_H_
#define UNIFIED_OPS_PADDLE_ERRORS_H_

#include <bridge/python_object.h>

#include "paddle/common/enforce.h"

namespace uo::paddle_bridge {

class Gil {
 public:
  Gil() = default;
  Gil(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_ = PyGILState_Ensure();
};

// Gives the text of a Python exception. It is set before any call, and never released.
inline PyObject* explain_error = nullptr;

// Clears Python's exception, and throws the one of Paddle's that it turns back into that type.
[[noreturn]] inline void throw_pythons_error() {
  const std::pair<PyObject*, common::ErrorCode> codes[] = {
      {PyExc_NotImplementedError, common::UNIMPLEMENTED},
      {PyExc_ValueError, common::INVALID_ARGUMENT},
      {PyExc_TypeError, common::INVALID_TYPE},
      {PyExc_IndexError, common::OUT_OF_RANGE},
      {PyExc_MemoryError, common::RESOURCE_EXHAUSTED}};
  common::ErrorCode code = common::PRECONDITION_NOT_MET;  // A RuntimeError.
  for (const auto& [type, its_code] : codes) {
    if (PyErr_ExceptionMatches(type)) code = its_code;
  }
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject* text = PyObject_CallFunctionObjArgs(explain_error, error, traceback, nullptr);
  const std::string message = text ? PyBytes_AS_STRING(text) : "unified_ops: Python failed";
  PyErr_Clear();
  for (PyObject* each : {type, error, traceback, text}) Py_XDECREF(each);
  PADDLE_THROW(common::ErrorSummary(code, message));
}

// Runs `body` with the GIL, from a kernel that Paddle has called.
template <class Body>
void in_python(Body body) {
  const Gil gil;
  if (!bridge::guarded([&] { return body(), Py_None; })) throw_pythons_error();
}

// What `body` gives, for a function that Paddle has called.
template <class Body>
auto guarded(Body body) {
  try {
    return body();
  } catch (const common::enforce::EnforceNotMet&) {
    throw;
  } catch (const std::exception& error) {
    PADDLE_THROW(common::errors::InvalidArgument("%s", error.what()));
  }
}

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_ERRORS_H_
