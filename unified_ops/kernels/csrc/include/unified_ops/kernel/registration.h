// UO_KERNEL, which puts a C++ function into the table that its library exports.
//
// The table is constant data that the linker gathers from one section. Loading a library therefore
// runs none of its code, which may have been built for instructions that the machine lacks.
#ifndef UNIFIED_OPS_KERNEL_REGISTRATION_H_
#define UNIFIED_OPS_KERNEL_REGISTRATION_H_

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// An option of UO_KERNEL: the kernel reads its arguments through their strides.
constexpr struct Strided {
} kStrided;

namespace detail {

struct Options {
  UoDType dtypes[32] = {};
  int count = 0;
  uint32_t flags = 0;

  template <class... Option>
  constexpr explicit Options(Option... options) {
    (add(options), ...);
  }
  constexpr void add(Strided) { flags |= UO_KERNEL_STRIDED; }
  constexpr void add(UoDType dtype) { dtypes[count++] = dtype; }
  template <class... T>
  constexpr void add(Types<T...>) {
    (add(dtype_of<T>()), ...);
  }
};

template <class... P>
struct Signature {
  char text[16 * sizeof...(P) + 1] = {};
  size_t length = 0;

  constexpr Signature() { ((append(length ? "," : ""), Parameter<P>::describe(*this)), ...); }
  constexpr void append(const char* more) {
    while (*more) text[length++] = *more++;
  }
};

// Adapts a function to UoKernel::run. `P` are its parameters after any context.
template <bool kTakesContext, class... P>
struct Caller {
  static constexpr Signature<P...> signature{};

  template <auto kFunction>
  static UoStatus run(const UoCall* call) noexcept {
    try {
      invoke<kFunction>(call, std::index_sequence_for<P...>{});
      return UO_OK;
    } catch (...) {
      return report_exception(call);
    }
  }

  template <auto kFunction, size_t... kIndex>
  static void invoke(const UoCall* call, std::index_sequence<kIndex...>) {
    if (call->num_arguments + call->num_results != sizeof...(P)) {
      fail(UO_TYPE_ERROR, "the kernel takes (%s), but the call has %d values", signature.text,
           call->num_arguments + call->num_results);
    }
    if constexpr (kTakesContext) {
      Context context(call);
      kFunction(context, Parameter<P>::read(value(call, kIndex))...);
    } else {
      kFunction(Parameter<P>::read(value(call, kIndex))...);
    }
  }

  static const UoValue& value(const UoCall* call, int32_t index) {
    const int32_t result = index - call->num_arguments;
    return result < 0 ? call->arguments[index] : call->results[result];
  }
};

template <class... P>
Caller<false, std::decay_t<P>...> caller_of(void (*)(P...));
template <class... P>
Caller<true, std::decay_t<P>...> caller_of(void (*)(Context&, P...));

// Picks the kernel from an overload set, since a kernel may be named `erf` or `round`.
template <class... P>
constexpr auto returning_void(void (*function)(P...)) {
  return function;
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

// Exports `function` under its own name. Options may follow it: the dtypes that it takes, as sets
// (uo::kFloats) or one by one (UO_INT8), and uo::kStrided.
#define UO_KERNEL(function, ...)                                                         \
  constexpr auto uo_function_##function = ::uo::detail::returning_void(function);        \
  using UoCaller_##function = decltype(::uo::detail::caller_of(uo_function_##function)); \
  constexpr ::uo::detail::Options uo_options_##function{__VA_ARGS__};                    \
  constexpr UoKernel uo_kernel_##function{                                               \
      sizeof(UoKernel),                                                                  \
      UO_ISA,                                                                            \
      #function,                                                                         \
      UoCaller_##function::signature.text,                                               \
      uo_options_##function.count ? uo_options_##function.dtypes : nullptr,              \
      uo_options_##function.flags,                                                       \
      UoCaller_##function::run<uo_function_##function>};                                 \
  __attribute__((used, unused,                                                           \
                 section("uo_kernels"))) static const UoKernel* uo_entry_##function =    \
      &uo_kernel_##function

extern "C" {

extern const UoKernel* __start_uo_kernels[] __attribute__((weak, visibility("hidden")));
extern const UoKernel* __stop_uo_kernels[] __attribute__((weak, visibility("hidden")));

// Weak instead of inline: all loaded libraries would share an inline function's static variable.
UO_EXPORT __attribute__((weak)) const UoLibrary* uo_library(void) {
  static const UoLibrary library{sizeof library, UO_ABI_VERSION,
                                 __stop_uo_kernels - __start_uo_kernels, __start_uo_kernels};
  return &library;
}

}  // extern "C"

#endif  // UNIFIED_OPS_KERNEL_REGISTRATION_H_
