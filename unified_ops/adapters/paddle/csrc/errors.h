// Passes our errors through Paddle. Paddle aborts the process on any C++ exception except its own.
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

// The function that formats a Python exception. It is set before any call, and is never released.
inline PyObject* explain_error = nullptr;

// Clears the pending Python exception, and throws a Paddle exception with the same text. The error
// code is chosen so that Paddle raises the same built-in Python type again.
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
  const std::string message =
      text ? PyBytes_AS_STRING(text)
           : "unified_ops: Python raised an error that could not be formatted";
  PyErr_Clear();
  for (PyObject* each : {type, error, traceback, text}) Py_XDECREF(each);
  PADDLE_THROW(common::ErrorSummary(code, message));
}

// Runs `body` with the GIL held. Use it inside a kernel that Paddle has called.
template <class Body>
void in_python(Body body) {
  const Gil gil;
  if (!bridge::guarded([&] { return body(), Py_None; })) throw_pythons_error();
}

// Returns what `body` returns, and converts any exception to Paddle's. Use it in each function that
// Paddle calls.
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
