// torch carries a Python exception as pybind11's class. Part of that is defined only in pybind11.h,
// which is quick to compile here, apart from torch's headers.
#include <pybind11/pybind11.h>

template std::string pybind11::handle::cast<std::string>() const;

[[gnu::used]] static void emit_its_members() { throw pybind11::error_already_set(); }
