// The runtime's own types, and what it offers the Python module. Both are built together.
#ifndef UNIFIED_OPS_RUNTIME_RUNTIME_H_
#define UNIFIED_OPS_RUNTIME_RUNTIME_H_

#include <unified_ops/runtime.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "../bridge/frame.h"

namespace uo::runtime {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kMappedAfresh = 32 << 20;  // glibc's malloc recycles no block of this size.

struct Parameter {
  std::string name;
  int32_t type;
  uint32_t flags;
  int32_t length;
  std::optional<std::string> default_text;
};

struct Op : UoOp {
  std::string full_name;
  std::string key;  // What it is found by: its name, and perhaps "#padded".
  std::vector<Parameter> declared;
  std::vector<UoParameter> exposed;
  std::vector<const UoParameter*> pointers;
  std::vector<int32_t> aliases;
  uint64_t mutated = 0;  // Bit i stands for argument i, here and below.
  uint64_t on_host = 0;
  bool elementwise = false;
  // The attributes whose values select a plan. It grows as plans turn out to depend on more.
  mutable std::atomic<uint64_t> keyed{0};
  std::atomic<bool> is_replaced{false};
};

// A result tensor that the kernel does not simply fill.
struct Reported {
  int32_t place;          // Among the tensors of the results.
  uint32_t bounded_axes;  // Those whose size depends on the data. With none, it is a number.
};

// It holds no Python object, so any thread may drop it.
struct Plan : UoPlan {
  const Op* op = nullptr;
  UoDevice device{};
  UoStatus (*kernel)(const UoCall*) = nullptr;
  std::vector<uint64_t> state;
  uint64_t depends_on = 0;
  // The arguments that the kernel does not get, and how many of the results it does.
  uint64_t hidden_arguments = 0;
  int32_t kernel_results = 0;
  std::vector<Reported> reported;
  // A written argument, and an input that may be the very same tensor.
  std::vector<std::pair<int32_t, int32_t>> aliases;
  std::string frameworks;
  bridge::Arena<256> arena;
  mutable std::atomic<int32_t> references{1};
};

// What the Python module does for the runtime.
struct Host {
  // Fills in the results and, unless `infer_only`, the kernel. Fails through `fail`.
  // `traced_in` is the framework of a call that `uo.trace()` should record, or null.
  UoStatus (*plan)(const Op& op, const UoValue* arguments, bool infer_only, const char* traced_in,
                   Plan& plan);
  void (*raise)();
};

// This thread's last failure. `serial` tells it from all others.
struct LastError {
  UoStatus status = UO_OK;
  std::string message;
  uint64_t serial = 0;
};

UO_EXPORT void set_host(const Host* host);
UO_EXPORT const Op& define_op(const std::string& name, std::vector<Parameter> parameters,
                              std::vector<int32_t> aliases, bool elementwise);
// Frees the name for a new definition. Whoever still holds the old op gets an error from `plan`.
UO_EXPORT void retire_op(const std::string& name);
UO_EXPORT std::string device_name(int32_t type);
UO_EXPORT UoStatus fail(UoStatus status, const std::string& message) noexcept;
UO_EXPORT LastError& last_error();
UO_EXPORT size_t cached_plans();
UO_EXPORT void forget_plans();
UO_EXPORT extern std::atomic<bool> is_tracing;          // Whether a `uo.trace()` is open.
UO_EXPORT extern std::atomic<int64_t> streaming_bytes;  // For UoCall. Tests lower it.
// Whether large results get memory of ours, and huge pages. Python sets it before the first call.
UO_EXPORT extern std::atomic<bool> tunes_large_results;

const Host* host();
UoStatus find_op(const char* name, const UoOp** op) noexcept;
int32_t device_type(const char* name) noexcept;
UoStatus plan(const UoOp* op, const UoValue* arguments, const UoPlan** plan) noexcept;
UoStatus plan_eager(const UoOp* op, const UoValue* arguments, const char* framework,
                    const UoPlan** plan) noexcept;
UoStatus infer(const UoOp* op, const UoValue* arguments, const UoPlan** plan) noexcept;
void release(const UoPlan* plan) noexcept;
UoStatus run(const UoPlan* plan, const UoValue* arguments, const UoValue* results,
             UoContext* context) noexcept;
void* allocate_large(size_t bytes) noexcept;
void free_large(void* data) noexcept;

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_RUNTIME_H_
