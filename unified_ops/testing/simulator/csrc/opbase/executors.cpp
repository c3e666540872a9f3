// The two-phase protocol. Each operator's checks and arithmetic are in Python, behind two hooks.
#include <cstring>

#include "handles.h"

namespace aclsim {
namespace {

using PlanHook = int (*)(const char* package, const char* name, const char* arguments,
                         uint64_t* workspace_size);
using RunHook = void (*)(const char* package, const char* name, const char* arguments);

// Never call a hook with a lock held, because it waits for the GIL.
std::atomic<PlanHook> plan_hook{nullptr};
std::atomic<RunHook> run_hook{nullptr};

constexpr uintptr_t kDataAlignment = 32;

// The arguments as a JSON list; empty after a violation.
std::string describe_all(const std::string& function, const std::vector<Argument>& arguments,
                         std::vector<Access>& accesses) {
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  std::string text;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string part =
        handles.describe(function, "argument " + std::to_string(i + 1), arguments[i], accesses);
    if (part.empty()) return {};
    text += (i ? "," : "") + part;
  }
  return "[" + text + "]";
}

// Copies the executor into `plan`, and destroys it unless it is repeatable.
bool take_executor(const std::string& function, const aclOpExecutor* executor, Object& plan) {
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const Object* found = handles.find(function + ": the executor", executor, Kind::kExecutor);
  if (!found) return false;
  plan = *found;
  // torch_npu's own attention passes a string from its stack, so the real CANN must be copying it.
  // Use our copy for such trusted callers.
  if (!plan.strings.empty() && handles.is_trusted(plan)) {
    for (const auto& [index, text] : plan.strings) plan.parts[index].pointer = text.c_str();
  }
  if (plan.repeatable) return true;
  handles.objects.erase(executor);
  current_arena() = plan.arena;
  return true;
}

int check_launch(const Object& plan, const std::string& package, const std::string& name,
                 const void* workspace, uint64_t workspace_size) {
  if (plan.package != package || plan.name != name) {
    return violation(kInvalidArgument, name + ": the executor is from phase 1 of " + plan.name +
                                           " in the package " + plan.package);
  }
  if (workspace_size < plan.workspace_size) {
    return violation(kInvalidArgument, name + ": a workspace of " + std::to_string(workspace_size) +
                                           " bytes, but phase 1 asked for " +
                                           std::to_string(plan.workspace_size));
  }
  if (workspace_size == 0 && workspace) {
    return violation(kInvalidArgument, name + ": a workspace of 0 bytes must be null");
  }
  for (const auto& [index, text] : plan.strings) {
    const auto* now = static_cast<const char*>(plan.parts[index].pointer);
    if (std::strncmp(now, text.c_str(), text.size() + 1) == 0) continue;
    return violation(kInvalidArgument,
                     name + ": the string \"" + text + "\" did not live until phase 2");
  }
  return 0;
}

int check_addresses(const std::string& name, const std::vector<Access>& accesses) {
  for (const Access& access : accesses) {
    if (!access.address)
      return violation(kNullArgument, name + ": " + access.what + " has no memory");
    if (reinterpret_cast<uintptr_t>(access.address) % kDataAlignment != 0) {
      return violation(kInvalidArgument, name + ": " + access.what + " is not aligned to 32 bytes");
    }
  }
  return 0;
}

// Gives a tensor of a repeatable executor a new address. If `member` is given, `tensor` is a list
// and `member` selects from it. `index` is passed, and checked, only if it counts all the tensor
// arguments, because this code does not know which of them are outputs.
aclnnStatus rebind(const std::string& function, const aclOpExecutor* executor, const size_t* index,
                   const void* tensor, const size_t* member, void* address) {
  if (int status = enter(function)) return status;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const Object* plan = handles.find(function + ": the executor", executor, Kind::kExecutor);
  if (!plan) return kInvalidArgument;
  if (!plan->repeatable)
    return violation(kInternalError, function + ": the executor is not repeatable");
  size_t position = 0;
  bool found = false;
  for (const Argument& part : plan->parts) {
    if (part.kind != Kind::kTensor && part.kind != Kind::kTensorList) continue;
    found |= part.pointer == tensor && (!index || *index == position);
    ++position;
  }
  if (!found) return violation(kInvalidArgument, function + ": that is not the executor's tensor");
  if (member) {
    const Object* list = handles.find(function + ": the list", tensor, Kind::kTensorList);
    if (!list) return kInvalidArgument;
    tensor = *member < list->parts.size() ? list->parts[*member].pointer : nullptr;
  }
  Object* object = handles.find(function + ": the tensor", tensor, Kind::kTensor);
  if (!object) return kInvalidArgument;
  object->data = address;
  return 0;
}

}  // namespace

aclnnStatus plan(const char* package, const char* name, const Argument* arguments, size_t count,
                 uint64_t* workspace_size, aclOpExecutor** executor) {
  const std::string function = std::string(name) + "GetWorkspaceSize";
  if (int status = enter(function)) return status;
  if (int status = check_cache_key(name)) return status;
  const PlanHook hook = plan_hook;
  if (!hook) return refuse(kInternalError, function + ": simulate_ascend() is not in force");
  if (!workspace_size || !executor)
    return refuse(kNullArgument, function + ": a null result pointer");
  Object object;
  object.kind = Kind::kExecutor;
  object.package = package;
  object.name = name;
  object.parts.assign(arguments, arguments + count);
  for (size_t i = 0; i < count; ++i) {
    if (arguments[i].kind != Kind::kString || !arguments[i].pointer) continue;
    object.strings[i] = static_cast<const char*>(arguments[i].pointer);
  }
  std::vector<Access> accesses;
  const std::string json = describe_all(function, object.parts, accesses);
  if (json.empty()) return kInvalidArgument;
  if (int status = hook(package, name, json.c_str(), &object.workspace_size)) return status;
  *workspace_size = object.workspace_size;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  for (const Argument& part : object.parts) {
    const auto descriptor = handles.objects.find(part.pointer);
    if (descriptor != handles.objects.end()) object.creator = descriptor->second.creator;
  }
  *executor = static_cast<aclOpExecutor*>(handles.add(std::move(object)));
  return 0;
}

aclnnStatus launch(const char* package, const char* name, void* workspace, uint64_t workspace_size,
                   aclOpExecutor* executor, aclrtStream stream) {
  const int injected = enter(name);
  Object plan;
  if (!take_executor(name, executor, plan)) return kInvalidArgument;
  if (injected) return injected;
  if (int status = check_launch(plan, package, name, workspace, workspace_size)) return status;
  std::vector<Access> accesses;
  const std::string json = describe_all(name, plan.parts, accesses);
  if (json.empty()) return kInvalidArgument;
  if (workspace_size > 0) accesses.push_back({"the workspace", workspace, workspace_size});
  if (int status = check_addresses(name, accesses)) return status;
  // Poison the workspace before and after, so that overlap with an input or output gives a wrong
  // result.
  const auto work = [=] {
    const RunHook hook = run_hook;
    if (!hook) return;
    if (workspace) poison(workspace, workspace_size);
    hook(package, name, json.c_str());
    if (workspace) poison(workspace, workspace_size);
  };
  return enqueue(name, stream, accesses, work) ? kRuntimeError : 0;
}

}  // namespace aclsim

using namespace aclsim;

aclnnStatus aclnnInit(const char*) { return enter("aclnnInit"); }
aclnnStatus aclnnFinalize() { return enter("aclnnFinalize"); }

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  if (int status = enter(__func__)) return status;
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  Object* plan = handles.find(std::string(__func__) + ": the handle", executor, Kind::kExecutor);
  if (!plan) return kInvalidArgument;
  if (plan->arena) return refuse(kInternalError, "an executor in a host arena cannot be repeated");
  plan->repeatable = true;
  return 0;
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  if (int status = enter(__func__)) return status;
  if (!executor) return refuse(kInternalNull, std::string(__func__) + ": a null executor");
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  Object* plan = handles.find(std::string(__func__) + ": the handle", executor, Kind::kExecutor);
  if (!plan) return kInvalidArgument;
  current_arena() = plan->arena;
  handles.objects.erase(executor);
  return 0;
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) {
  return rebind(__func__, executor, &index, tensor, nullptr, addr);
}
aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t, aclTensor* tensor, void* addr) {
  return rebind(__func__, executor, nullptr, tensor, nullptr, addr);
}
aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t, aclTensor* tensor, void* addr) {
  return rebind(__func__, executor, nullptr, tensor, nullptr, addr);
}
aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor* executor, size_t irIndex, size_t relativeIndex,
                                    aclTensorList* tensors, void* addr) {
  return rebind(__func__, executor, &irIndex, tensors, &relativeIndex, addr);
}
aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor* executor, size_t, size_t relativeIndex,
                                         aclTensorList* tensors, void* addr) {
  return rebind(__func__, executor, nullptr, tensors, &relativeIndex, addr);
}
aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor* executor, size_t, size_t relativeIndex,
                                          aclTensorList* tensors, void* addr) {
  return rebind(__func__, executor, nullptr, tensors, &relativeIndex, addr);
}

ACLSIM_EXPORT void aclsimSetHooks(PlanHook plan, RunHook run) {
  plan_hook = plan;
  run_hook = run;
}
