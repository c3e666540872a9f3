// On a plan cache miss, calls the Python planner, and converts its answer or its exception.
#include <pybind11/stl.h>

#include "../runtime/runtime.h"
#include "module.h"

namespace uo::python {
namespace {

using runtime::Plan;

// Guarded by the GIL, and never destroyed.
struct State {
  py::object planner, error_types;
  // The planner's latest exception, kept so that the original object can be raised again.
  py::object exception;
  uint64_t serial = 0;
}* state = nullptr;

template <class Item>
py::tuple tuple_of(int32_t size, Item item) {
  py::tuple tuple(size);
  for (int32_t i = 0; i < size; ++i) tuple[i] = item(i);
  return tuple;
}

py::object to_python(const UoValue& value) {
  switch (value.kind) {
    case UO_NONE:
      return py::none();
    case UO_TENSOR: {
      const UoTensor& tensor = *value.tensor;
      const auto dims = [&](const int64_t* sizes) {
        return tuple_of(sizes ? tensor.ndim : 0, [&](int32_t d) { return sizes[d]; });
      };
      return py::make_tuple(dims(tensor.shape), tensor.dtype, tensor.format, tensor.device.type,
                            tensor.device.index, dims(tensor.strides));
    }
    case UO_FLOAT:
      return py::float_(value.f);
    case UO_BOOLEAN:
      return py::bool_(value.i != 0);
    case UO_STRING:
      return py::str(value.text, value.size);
    case UO_INT_LIST:
      return tuple_of(value.size, [&](int32_t i) { return value.ints[i]; });
    case UO_FLOAT_LIST:
      return tuple_of(value.size, [&](int32_t i) { return value.floats[i]; });
    case UO_LIST:
      return py::list(tuple_of(value.size, [&](int32_t i) { return to_python(value.items[i]); }));
    default:
      return py::int_(value.i);
  }
}

// A result is None, a (shape, dtype code, format) tuple or a list of those.
void read_result(py::handle result, Plan& plan, UoValue& value) {
  if (result.is_none()) {
    value = bridge::none();
  } else if (py::isinstance<py::list>(result)) {
    UoValue* item = plan.arena.list(value, py::len(result));
    for (py::handle each : result) read_result(each, plan, *item++);
  } else {
    const auto [dims, dtype, format] = result.cast<std::tuple<py::tuple, UoDType, int32_t>>();
    int64_t* shape = plan.arena.allocate<int64_t>(dims.size());
    for (size_t d = 0; d < dims.size(); ++d) shape[d] = dims[d].cast<int64_t>();
    plan.arena.tensor(value, dtype, shape, dims.size(), nullptr).format = format;
  }
}

void read_answer(const py::object& answer, Plan& plan) {
  UoValue results;
  read_result(answer.attr("results"), plan, results);
  plan.results = results.items;
  plan.num_results = results.size;
  plan.kernel = reinterpret_cast<decltype(plan.kernel)>(answer.attr("run").cast<uintptr_t>());
  plan.dense_arguments = answer.attr("dense").cast<uint64_t>();
  plan.plain_arguments = answer.attr("plain").cast<uint64_t>();
  plan.depends_on = answer.attr("depends_on").cast<uint64_t>();
  plan.hidden_arguments = answer.attr("hidden").cast<uint64_t>();
  plan.kernel_results = answer.attr("kernel_results").cast<int32_t>();
  using Pairs = decltype(plan.aliases);
  plan.aliases = answer.attr("aliases").cast<Pairs>();
  for (const auto& [place, axes] : answer.attr("reported").cast<Pairs>()) {
    plan.reported.push_back({place, static_cast<uint32_t>(axes)});
  }
  plan.frameworks = answer.attr("python_frameworks").cast<std::string>();
  plan.python_frameworks = plan.frameworks.empty() ? nullptr : plan.frameworks.c_str();
  const auto bytes = answer.attr("state").cast<std::string>();
  plan.state.resize((bytes.size() + 7) / 8);
  bytes.copy(reinterpret_cast<char*>(plan.state.data()), bytes.size());
}

UoStatus record(const runtime::Op& op, const py::object& exception) {
  UoStatus status = UO_RUNTIME_ERROR, each = UO_OK;
  for (py::handle type : state->error_types) {
    ++each;
    if (py::isinstance(exception, type)) status = each;
  }
  std::string message = py::bytes(py::str(exception).attr("encode")("utf-8", "replace"));
  if (message.rfind(op.full_name + ": ", 0) != 0) message = op.full_name + ": " + message;
  runtime::fail(status, message);
  state->exception = exception;
  state->serial = runtime::last_error().serial;
  return status;
}

UoStatus plan_in_python(const runtime::Op& op, const UoValue* arguments, bool infer_only,
                        const char* traced_in, Plan& plan) try {
  const py::gil_scoped_acquire gil;
  try {
    const auto values = tuple_of(op.num_parameters, [&](int i) { return to_python(arguments[i]); });
    read_answer(state->planner(op.key, values, infer_only, traced_in), plan);
    return UO_OK;
  } catch (const py::error_already_set& error) {
    if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
    return record(op, error.value());
  }
} catch (const std::exception& error) {
  return runtime::fail(UO_RUNTIME_ERROR, op.full_name + ": " + error.what());
}

// Returns this thread's last failure as a Python exception, or None, and clears it.
py::object take_error() {
  const runtime::LastError error = std::exchange(runtime::last_error(), {});
  if (error.status == UO_OK) return py::none();
  if (error.serial == state->serial) return std::exchange(state->exception, py::none());
  const bool known = error.status > 0 && size_t(error.status) <= py::len(state->error_types);
  const py::object message = py::bytes(error.message).attr("decode")("utf-8", "replace");
  return state->error_types[py::int_(known ? error.status - 1 : 0)](message);
}

void raise_error() {
  const py::object error = take_error();
  if (error.is_none()) return PyErr_SetString(PyExc_RuntimeError, "a call of unified_ops failed");
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.ptr())), error.ptr());
}

}  // namespace

void add_planning(py::module_& module) {
  module.def("start", [](py::object planner, py::object error_types) {
    static const runtime::Host host{plan_in_python, raise_error};
    state = new State{planner, error_types, py::none()};
    runtime::set_host(&host);
  });
  module.def("take_error", take_error);
}

}  // namespace uo::python
