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
constexpr size_t kMappedAfresh = 32 << 20;  // glibc's malloc never reuses blocks this large.

struct Parameter {
  std::string name;
  int32_t type;
  uint32_t flags;
  int32_t length;
  std::optional<std::string> default_text;
};

struct Op : UoOp {
  std::string full_name;
  std::string key;  // The lookup key: the name, possibly followed by "#padded".
  std::vector<Parameter> declared;
  std::vector<UoParameter> exposed;
  std::vector<const UoParameter*> pointers;
  std::vector<int32_t> aliases;
  uint64_t mutated = 0;  // Bit i stands for argument i, here and below.
  uint64_t on_host = 0;
  bool elementwise = false;
  // The attributes whose values are part of the plan's key. Bits are added as plans are found to
  // depend on more attributes.
  mutable std::atomic<uint64_t> keyed{0};
  std::atomic<bool> is_replaced{false};
};

// A result that the kernel reports on the host: a number, or a tensor of data-dependent size.
struct Reported {
  int32_t place;          // Its index among the result tensors.
  uint32_t bounded_axes;  // A bit for each data-dependent axis. Zero means a number.
};

// A plan holds no Python object, so any thread may free it.
struct Plan : UoPlan {
  const Op* op = nullptr;
  UoDevice device{};
  UoStatus (*kernel)(const UoCall*) = nullptr;
  std::vector<uint64_t> state;
  uint64_t depends_on = 0;
  // The arguments that are not passed to the kernel, and the number of results that are.
  uint64_t hidden_arguments = 0;
  int32_t kernel_results = 0;
  std::vector<Reported> reported;
  // Pairs of a written argument and an input that is allowed to be the same tensor.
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

// This thread's last failure. `serial` is unique across all failures.
struct LastError {
  UoStatus status = UO_OK;
  std::string message;
  uint64_t serial = 0;
};

UO_EXPORT void set_host(const Host* host);
UO_EXPORT const Op& define_op(const std::string& name, std::vector<Parameter> parameters,
                              std::vector<int32_t> aliases, bool elementwise);
// Frees the name for a new definition. From then on, `plan` fails for the old op.
UO_EXPORT void retire_op(const std::string& name);
UO_EXPORT std::string device_name(int32_t type);
UO_EXPORT UoStatus fail(UoStatus status, const std::string& message) noexcept;
UO_EXPORT LastError& last_error();
UO_EXPORT size_t cached_plans();
UO_EXPORT void forget_plans();
UO_EXPORT extern std::atomic<bool> is_tracing;          // Whether a `uo.trace()` is open.
UO_EXPORT extern std::atomic<int64_t> streaming_bytes;  // For UoCall. Tests lower it.
// Whether large results use our allocator and huge pages. Python sets it before the first call.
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
