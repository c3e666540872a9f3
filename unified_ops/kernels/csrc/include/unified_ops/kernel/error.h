// How a kernel fails: by an exception, which becomes a Python exception that names the op.
#ifndef UNIFIED_OPS_KERNEL_ERROR_H_
#define UNIFIED_OPS_KERNEL_ERROR_H_

#include <unified_ops/kernel/target.h>

#include <cstdarg>
#include <cstdio>
#include <new>
#include <stdexcept>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// An exception that chooses its Python class: UO_VALUE_ERROR, UO_INDEX_ERROR and so on.
class Error : public std::runtime_error {
 public:
  Error(UoStatus status, const char* message) : std::runtime_error(message), status_(status) {}
  UoStatus status() const { return status_; }

 private:
  UoStatus status_;
};

// Throws an Error whose message is formatted as by printf.
[[noreturn]] __attribute__((format(printf, 2, 3), cold)) inline void fail(UoStatus status,
                                                                          const char* format, ...) {
  char message[1024];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw Error(status, message);
}

namespace detail {

// Thrown for a failure whose message has already been passed to the runtime.
struct Reported {
  UoStatus status;
};

// Reports the current exception to the runtime. Call it only inside a catch block.
__attribute__((cold)) inline UoStatus report_exception(const UoCall* call) noexcept {
  try {
    throw;
  } catch (const Reported& error) {
    return error.status;
  } catch (const Error& error) {
    return call->fail(call, error.status(), error.what());
  } catch (const std::invalid_argument& error) {
    return call->fail(call, UO_VALUE_ERROR, error.what());
  } catch (const std::domain_error& error) {
    return call->fail(call, UO_VALUE_ERROR, error.what());
  } catch (const std::out_of_range& error) {
    return call->fail(call, UO_INDEX_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return call->fail(call, UO_MEMORY_ERROR, "the kernel ran out of memory");
  } catch (const std::exception& error) {
    return call->fail(call, UO_RUNTIME_ERROR, error.what());
  } catch (...) {
    return call->fail(call, UO_RUNTIME_ERROR, "the kernel threw what is not a std::exception");
  }
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_ERROR_H_
