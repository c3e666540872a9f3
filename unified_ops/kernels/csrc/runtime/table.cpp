// The table that bridges call the runtime through, and the record of a thread's last failure.
#include "runtime.h"

namespace uo::runtime {
namespace {

std::atomic<const Host*> current_host{nullptr};
std::atomic<uint64_t> failures{0};

}  // namespace

void set_host(const Host* host) { current_host = host; }
const Host* host() { return current_host; }

LastError& last_error() {
  thread_local LastError error;
  return error;
}

UoStatus fail(UoStatus status, const std::string& message) noexcept {
  LastError& error = last_error();
  error.status = status;
  error.serial = ++failures;
  try {
    error.message = message;
  } catch (const std::bad_alloc&) {
    error.message.clear();
  }
  return status;
}

}  // namespace uo::runtime

const UoRuntime* uo_runtime(uint32_t abi_version) {
  using namespace uo::runtime;
  static const UoRuntime table{sizeof table,
                               UO_ABI_VERSION,
                               find_op,
                               device_type,
                               plan,
                               infer,
                               release,
                               run,
                               [] { return last_error().message.c_str(); },
                               [] { host()->raise(); },
                               allocate_large,
                               free_large,
                               plan_eager};
  return abi_version == UO_ABI_VERSION ? &table : nullptr;
}
