// What every framework's bridge uses of the runtime: its table, ops, plans and failures.
#ifndef UNIFIED_OPS_BRIDGE_BRIDGE_H_
#define UNIFIED_OPS_BRIDGE_BRIDGE_H_

#include <dlfcn.h>
#include <unified_ops/runtime.h>

#include <stdexcept>
#include <string>

#include "frame.h"

namespace uo::bridge {

// A failure whose message names the op.
class Failure : public std::runtime_error {
 public:
  Failure(UoStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  UoStatus status() const { return status_; }

 private:
  UoStatus status_;
};

// Finds a symbol in an already loaded library or its dependencies. Null if it is not found.
template <class Function>
Function* loaded_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

inline const UoRuntime& runtime() {
  static const UoRuntime& table = []() -> const UoRuntime& {
    const auto get = loaded_symbol<decltype(uo_runtime)>(UO_RUNTIME_LIBRARY, "uo_runtime");
    if (const UoRuntime* found = get ? get(UO_ABI_VERSION) : nullptr) return *found;
    throw Failure(UO_RUNTIME_ERROR,
                  get ? "this bridge was built for another version of unified_ops"
                      : "import this framework's module of unified_ops before running its ops");
  }();
  return table;
}

inline void check(UoStatus status) {
  if (status != UO_OK) throw Failure(status, runtime().last_error());
}

inline const UoOp& find_op(const char* name) {
  const UoOp* op = nullptr;
  check(runtime().find_op(name, &op));
  return *op;
}

inline bool has_flag(const UoOp& op, int32_t parameter, uint32_t flag) {
  return op.parameters[parameter]->flags & flag;
}

// Turns a UO_LIST of numbers into the packed list that an int[] or a float[] is passed as.
inline void pack_numbers(Frame& frame, const UoParameter& parameter, UoValue& list) {
  const UoValue* items = list.items;
  if (parameter.type == UO_TYPE_INT) {
    int64_t* packed = frame.ints(list, list.size);
    for (int32_t i = 0; i < list.size; ++i) packed[i] = items[i].i;
  } else if (parameter.type == UO_TYPE_FLOAT) {
    double* packed = frame.floats(list, list.size);
    for (int32_t i = 0; i < list.size; ++i) packed[i] = items[i].f;
  }
}

// Holds the plan for one call.
class Plan {
 public:
  struct InferOnly {};
  struct Untraced {};

  // For an eager call, which `uo.trace()` records.
  Plan(const UoOp& op, const UoValue* arguments) {
#ifdef UO_FRAMEWORK
    check(runtime().plan_eager(&op, arguments, UO_FRAMEWORK, &plan_));
#else
    check(runtime().plan(&op, arguments, &plan_));
#endif
  }
  // For a node of a graph, or to ask about a call that may not run.
  Plan(const UoOp& op, const UoValue* arguments, Untraced) {
    check(runtime().plan(&op, arguments, &plan_));
  }
  Plan(const UoOp& op, const UoValue* arguments, InferOnly) {
    check(runtime().infer(&op, arguments, &plan_));
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() { runtime().release(plan_); }

  const UoPlan* operator->() const { return plan_; }
  // Whether to run a compiled kernel. If the bridge defines UO_FRAMEWORK as its adapter's name,
  // this is false when a Python kernel for that framework comes first.
  bool has_kernel() const {
#ifdef UO_FRAMEWORK
    const char* in_python = plan_->python_frameworks;
    if (in_python && std::strstr(in_python, " " UO_FRAMEWORK " ")) return false;
#endif
    return plan_->flags & UO_PLAN_HAS_KERNEL;
  }
  bool is_long() const { return plan_->flags & UO_PLAN_LONG; }

  // Describes the results. `allocate(UoTensor&)` must set the `data` of each tensor.
  template <class Allocate>
  const UoValue* results(Frame& frame, Allocate&& allocate) const {
    return map_tensors(frame, plan_->results, plan_->num_results, allocate);
  }

  void run(const UoValue* arguments, const UoValue* results, UoContext& context) const {
    check(runtime().run(plan_, arguments, results, &context));
  }

 private:
  const UoPlan* plan_ = nullptr;
};

inline UoContext context_for(int32_t num_threads) {
  UoContext context{};
  context.struct_size = sizeof context;
  context.num_threads = num_threads;
  return context;
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_BRIDGE_H_
