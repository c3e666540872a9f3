// The parts of the Python module `unified_ops.kernels._native`.
#ifndef UNIFIED_OPS_PYTHON_MODULE_H_
#define UNIFIED_OPS_PYTHON_MODULE_H_

#include <pybind11/pybind11.h>

#define UO_FRAMEWORK "numpy"

namespace uo::python {

namespace py = pybind11;

void add_planning(py::module_& module);
void add_numpy(py::module_& module);

}  // namespace uo::python

#endif  // UNIFIED_OPS_PYTHON_MODULE_H_
