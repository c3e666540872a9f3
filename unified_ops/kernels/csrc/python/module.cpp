#include "module.h"

#include <pybind11/stl.h>

#include "../runtime/runtime.h"

namespace {

using Declared = std::tuple<std::string, int32_t, uint32_t, int32_t, std::optional<std::string>>;

void define_op(const std::string& name, const std::vector<Declared>& declared,
               std::vector<int32_t> aliases, bool elementwise) {
  std::vector<uo::runtime::Parameter> parameters;
  for (const auto& [label, type, flags, length, default_text] : declared) {
    parameters.push_back({label, type, flags, length, default_text});
  }
  uo::runtime::define_op(name, std::move(parameters), std::move(aliases), elementwise);
}

int machine_isa() {
#if defined(__x86_64__)
#define UO_HAS(feature) __builtin_cpu_supports(feature)
  // Every CPU with AVX2 and FMA has F16C, which older compilers cannot ask about.
  if (!UO_HAS("avx2") || !UO_HAS("fma") || !UO_HAS("bmi") || !UO_HAS("bmi2")) {
    return UO_ISA_BASELINE;
  }
  const bool wide =
      UO_HAS("avx512f") && UO_HAS("avx512bw") && UO_HAS("avx512dq") && UO_HAS("avx512vl");
  return wide ? UO_ISA_AVX512 : UO_ISA_AVX2;
#else
  return UO_ISA_BASELINE;
#endif
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("ABI_VERSION") = UO_ABI_VERSION;
  module.def("define_op", define_op);
  module.def("retire_op", uo::runtime::retire_op);
  module.def("set_tracing", [](bool on) { uo::runtime::is_tracing = on; });
  module.def("machine_isa", machine_isa);
  module.def("device_name", uo::runtime::device_name);
  module.def("cached_plans", uo::runtime::cached_plans);
  module.def("forget_plans", uo::runtime::forget_plans);
  module.def("exchange_streaming_bytes",
             [](int64_t bytes) { return uo::runtime::streaming_bytes.exchange(bytes); });
  module.def("tune_large_results", [](bool on) { uo::runtime::tunes_large_results = on; });
  uo::python::add_planning(module);
  uo::python::add_numpy(module);
}
