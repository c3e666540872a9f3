// The one caller of every ACLNN operator: both phases, the workspace, and the errors.
#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

#include <cinttypes>
#include <memory>
#include <optional>

#include "descriptors.h"
#include "machine_call.h"
#include "shrinking.h"

namespace uo::cann {
namespace {

const char* meaning(int32_t status) {
  // clang-format off
  switch (status) {
    case 107002: return " (this thread has no device)";
    case 107003: return " (the stream is of another device)";
    case 161001: return " (a required argument is null)";
    case 161002: return " (an argument is invalid)";
    case 207001: return " (out of memory)";
    case 361001: return " (a call of the runtime failed)";
    case 561001: return " (shape inference failed)";
    case 561002: return " (tiling refused a shape or an attribute)";
    case 561003: return " (there is no kernel for these inputs)";
    case 561107: return " (ASCEND_OPP_PATH was not found)";
    case 561112: return " (CANN's kernel package is not installed)";
    default: return "";
  }
  // clang-format on
}

std::string failure(const std::string& what, int32_t status, const Api& api) {
  return what + " failed with status " + std::to_string(status) + meaning(status) +
         recent_error(api);
}

template <class T>
uint64_t integer_as(const UoValue& value) {
  if (value.kind != UO_INT && value.kind != UO_BOOLEAN) fail(UO_TYPE_ERROR, "it is not an integer");
  if (static_cast<int64_t>(static_cast<T>(value.i)) != value.i) {
    fail(UO_VALUE_ERROR, "%" PRId64 " is outside the range of its C type", value.i);
  }
  return static_cast<uint64_t>(value.i);
}

double real(const UoValue& value) {
  if (value.kind == UO_FLOAT) return value.f;
  if (value.kind != UO_INT && value.kind != UO_BOOLEAN) fail(UO_TYPE_ERROR, "it is not a number");
  return static_cast<double>(value.i);
}

void add(MachineCall& call, Descriptors& descriptors, const UoAclnnParameter& parameter) {
  const UoValue& value = parameter.value;
  // clang-format off
  switch (parameter.type) {
    case UO_ACLNN_BOOL: return call.add_integer(integer_as<bool>(value));
    case UO_ACLNN_INT8: return call.add_integer(integer_as<int8_t>(value));
    case UO_ACLNN_INT16: return call.add_integer(integer_as<int16_t>(value));
    case UO_ACLNN_INT32: return call.add_integer(integer_as<int32_t>(value));
    case UO_ACLNN_INT64: return call.add_integer(integer_as<int64_t>(value));
    case UO_ACLNN_UINT8: return call.add_integer(integer_as<uint8_t>(value));
    case UO_ACLNN_UINT16: return call.add_integer(integer_as<uint16_t>(value));
    case UO_ACLNN_UINT32: return call.add_integer(integer_as<uint32_t>(value));
    case UO_ACLNN_UINT64: return call.add_integer(integer_as<uint64_t>(value));
    case UO_ACLNN_FLOAT: return call.add_real(static_cast<float>(real(value)));
    case UO_ACLNN_DOUBLE: return call.add_real(real(value));
    case UO_ACLNN_DATA_TYPE:
      if (value.kind != UO_DTYPE) fail(UO_TYPE_ERROR, "it is not a dtype");
      return call.add_integer(data_type(static_cast<UoDType>(value.i)));
    default: return call.add_pointer(descriptors.add(parameter));
  }
  // clang-format on
}

const UoTensor* lent_workspace(const UoAclnnParameter* parameters, int32_t count) {
  for (const UoAclnnParameter* each = parameters; each < parameters + count; ++each) {
    if (each->type == UO_ACLNN_WORKSPACE && each->value.kind == UO_TENSOR)
      return each->value.tensor;
  }
  return nullptr;
}

// ACLNN would treat a host address as a device address.
void refuse_host_argument(const UoCall* call, const UoTensor* tensor) {
  if (tensor->device.type != UO_DEVICE_CPU) return;
  for (int32_t i = 0; i < call->num_arguments; ++i) {
    if (call->arguments[i].kind != UO_TENSOR || call->arguments[i].tensor != tensor) continue;
    fail(UO_VALUE_ERROR, "it is a tensor on the host; pass its values as a list");
  }
}

// One call between its two phases. Phase 2 may run on another thread, or never.
//
// Its descriptors and executor are allocated in one of CANN's host arenas, which saves a malloc for
// each. `free_arena` takes no handle. It frees the arena that this thread has entered, or the arena
// of the last executor that ended on this thread. So it must be called directly after that executor
// ends.
class Pending {
 public:
  Pending(const Function& function, const char* op_name) : function_(function), op_name_(op_name) {}

  ~Pending() {
    if (!executor_ || !function_.api.destroy_executor) return;
    function_.api.destroy_executor(executor_);
    free_descriptors();
  }

  void plan(const Context& context, const UoAclnnParameter* parameters, int32_t count) {
    const Api& api = function_.api;
    // When one of torch_npu's own calls fails, its cache key stays set. CANN would then cache our
    // executor under that key, and later run it for torch_npu's call.
    if (api.drop_cache_key) api.drop_cache_key();
    if (api.enter_arena) api.enter_arena(nullptr, false);
    try {
      run_first_phase(context.call(), parameters, count);
    } catch (...) {
      free_descriptors();
      throw;
    }
    if (api.leave_arena) api.leave_arena(nullptr, false);
    if (workspace_size_ == 0) return;
    const UoTensor* lent = lent_workspace(parameters, count);
    if (lent) return use_as_workspace(*lent);
    workspace_ = context.call()->workspace(context.call(), workspace_size_);
    if (!workspace_) {
      fail(UO_MEMORY_ERROR, "there is no memory for the %" PRIu64 " bytes of workspace of %s",
           workspace_size_, function_.name);
    }
  }

  static const char* run(void* closure, void* stream) noexcept {
    Pending& self = *static_cast<Pending*>(closure);
    // The second phase frees the executor, also when it fails.
    const int32_t status = self.function_.launch(self.workspace_, self.workspace_size_,
                                                 std::exchange(self.executor_, nullptr), stream);
    const char* problem = status == 0 ? nullptr : self.explain(status);
    if (!problem && !self.shrinking_.empty()) problem = self.report_shapes(stream);
    self.free_descriptors();
    return problem;
  }

  static void release(void* closure) noexcept { delete static_cast<Pending*>(closure); }

 private:
  void run_first_phase(const UoCall* origin, const UoAclnnParameter* parameters, int32_t count) {
    descriptors_.emplace(function_.api);
    MachineCall call;
    for (int32_t i = 0; i < count; ++i) {
      if (parameters[i].type == UO_ACLNN_WORKSPACE) continue;
      try {
        add(call, *descriptors_, parameters[i]);
        const UoValue& value = parameters[i].value;
        if (parameters[i].type == UO_ACLNN_TENSOR && value.kind == UO_TENSOR) {
          refuse_host_argument(origin, value.tensor);
          shrinking_.watch(origin, function_.api, *value.tensor, descriptors_->last());
        }
      } catch (const Error& error) {
        fail(error.status(), "parameter %d of %s: %s", i + 1, function_.name, error.what());
      }
    }
    // If phase 1 fails, we own no executor, even if it has written to this variable.
    void* executor = nullptr;
    call.add_pointer(&workspace_size_);
    call.add_pointer(&executor);
    if (const int32_t status = call.invoke(function_.plan)) {
      const std::string phase = std::string(function_.name) + "GetWorkspaceSize";
      throw Error(UO_RUNTIME_ERROR, failure(phase, status, function_.api).c_str());
    }
    executor_ = executor;
  }

  void use_as_workspace(const UoTensor& tensor) {
    const uint64_t bytes = Tensor(&tensor).numel() * UO_DTYPE_BITS(tensor.dtype) / 8;
    if (bytes < workspace_size_) {
      fail(UO_VALUE_ERROR, "the given workspace has %" PRIu64 " bytes, but %s needs %" PRIu64,
           bytes, function_.name, workspace_size_);
    }
    if (!Tensor(&tensor).is_dense() || reinterpret_cast<uintptr_t>(tensor.data) % 32 != 0) {
      fail(UO_VALUE_ERROR, "the given workspace must be dense, and aligned to 32 bytes");
    }
    workspace_ = tensor.data;
  }

  // Call this only after the executor is gone, because the executor points at the descriptors.
  void free_descriptors() {
    descriptors_.reset();
    if (function_.api.free_arena) function_.api.free_arena(nullptr, false);
  }

  // A queue may report this long after the call, so the message itself names the op.
  const char* explain(int32_t status) noexcept try {
    message_ = failure(std::string(function_.name) + ", launched for '" + op_name_ + "',", status,
                       function_.api);
    return message_.c_str();
  } catch (const std::bad_alloc&) {
    return "an ACLNN launch failed, and there was no memory to say more";
  }

  const char* report_shapes(void* stream) noexcept try {
    try {
      return shrinking_.report(function_.api, stream), nullptr;
    } catch (const Error& error) {
      message_ = std::string(function_.name) + ", launched for '" + op_name_ + "': " + error.what();
      return message_.c_str();
    }
  } catch (const std::bad_alloc&) {
    return "there was no memory to read the size of a result";
  }

  const Function& function_;
  const std::string op_name_;
  std::optional<Descriptors> descriptors_;
  Shrinking shrinking_;
  void* executor_ = nullptr;
  void* workspace_ = nullptr;
  uint64_t workspace_size_ = 0;
  std::string message_;
};

UoStatus call_function(const UoCall* call, const UoAclnnFunction* function,
                       const UoAclnnParameter* parameters, int32_t count) noexcept try {
  if (count > UO_ACLNN_MAX_PARAMETERS) {
    fail(UO_VALUE_ERROR, "%s is given %d parameters, and the limit is %d", function->name, count,
         UO_ACLNN_MAX_PARAMETERS);
  }
  auto pending = std::make_unique<Pending>(*static_cast<const Function*>(function), call->op_name);
  pending->plan(Context(call), parameters, count);
  const UoLaunch work{sizeof work, function->name, pending.release(), Pending::run,
                      Pending::release};
  return call->launch(call, &work);
} catch (...) {
  return detail::report_exception(call);
}

const UoAclnnFunction* find(const char* name, const char** reason) noexcept try {
  thread_local std::string why;
  const Function* function = find_function(name, why);
  *reason = function ? nullptr : why.c_str();
  return function;
} catch (const std::exception&) {
  *reason = "there was no memory to search CANN's libraries";
  return nullptr;
}

}  // namespace
}  // namespace uo::cann

const UoAclnn* uo_aclnn() {
  static constexpr UoAclnn table{sizeof table, uo::cann::find, uo::cann::call_function};
  return &table;
}
