// The bridge for NumPy arrays.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <vector>

#include "../bridge/python_arguments.h"
#include "module.h"

namespace uo::python {
namespace {

// Guarded by the GIL, and never destroyed.
struct Settings {
  py::dict codes, dtypes;  // From a NumPy dtype to a UoDType, and back.
  int32_t num_threads;
  py::object empty;  // Allocates results in place of NumPy, unless it is None.
}* settings = nullptr;

bool read_array(bridge::Frame& frame, PyObject* object, UoValue& value) {
  if (!py::isinstance<py::array>(object)) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  PyObject* code = PyDict_GetItem(settings->codes.ptr(), array.dtype().ptr());
  if (!code) return false;
  int64_t* strides = frame.allocate<int64_t>(array.ndim());
  for (py::ssize_t d = 0; d < array.ndim(); ++d) {
    if (array.strides()[d] % array.itemsize()) return false;
    strides[d] = array.strides()[d] / array.itemsize();
  }
  void* data = const_cast<void*>(array.data());
  frame
      .tensor(value, PyLong_AsLong(code), frame.copy(array.shape(), array.ndim()), array.ndim(),
              data)
      .strides = strides;
  return true;
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) try {
  bridge::Frame frame;
  const auto read = [&](PyObject* each, UoValue& value) { return read_array(frame, each, value); };
  const UoValue* arguments = bridge::PythonArguments(frame, read).read(op, objects, count);
  if (!arguments) return nullptr;
  const bridge::Plan plan(op, arguments);
  bool known = plan.has_kernel();
  bridge::each_tensor(plan->results, plan->num_results, [&](const UoTensor& result) {
    known = known && settings->dtypes.contains(py::int_(result.dtype));
  });
  if (!known) return nullptr;

  std::vector<py::array> arrays;
  const UoValue* results = plan.results(frame, [&](UoTensor& result) {
    const py::dtype dtype = settings->dtypes[py::int_(result.dtype)].cast<py::dtype>();
    const std::vector<py::ssize_t> shape(result.shape, result.shape + result.ndim);
    arrays.push_back(settings->empty.is_none() ? py::array(dtype, shape)
                                               : py::array(settings->empty(shape, dtype)));
    result.data = arrays.back().mutable_data();
  });
  UoContext context = bridge::context_for(settings->num_threads);
  {
    const bridge::WithoutGil released(plan.is_long());
    plan.run(arguments, results, context);
  }
  auto next = arrays.begin();
  return bridge::python_returns(op, plan, objects, [&] { return next++->release().ptr(); });
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
}

}  // namespace

void add_numpy(py::module_& module) {
  module.def("configure_numpy", [](py::dict codes, py::dict dtypes, int32_t num_threads) {
    delete std::exchange(settings, new Settings{codes, dtypes, num_threads, py::none()});
  });
  module.def("allocate_numpy_with", [](py::object empty) { settings->empty = empty; });
  module.def("numpy_function", [](const char* name) {
    return py::reinterpret_steal<py::object>(bridge::python_function<call>(name));
  });
}

}  // namespace uo::python
