// What CANN keeps for each thread around phase 1: a host arena, and a caller's key for its cache.
#include <algorithm>
#include <utility>

#include "handles.h"

namespace aclsim {
namespace {

// When an executor ends, its arena becomes that thread's arena, which ReleaseHugeMem frees.
thread_local uint64_t this_arena = 0;

// The function that the caller's key was made for, while that key is in force.
thread_local std::string asked_about, keyed_for;

}  // namespace

uint64_t& current_arena() { return this_arena; }

int check_cache_key(const std::string& name) {
  if (keyed_for.empty() || keyed_for == name) return 0;
  return violation(kInternalError, name + "GetWorkspaceSize: its plan would be cached under the " +
                                       "key that this thread still has for " + keyed_for);
}

}  // namespace aclsim

using namespace aclsim;

ACLSIM_EXPORT int InitHugeMemThreadLocal(void*, bool) {
  static std::atomic<uint64_t> last{0};
  this_arena = ++last;
  return enter(__func__);
}

ACLSIM_EXPORT void UnInitHugeMemThreadLocal(void*, bool) { this_arena = 0; }

// Only a call that frees an arena is counted, so that a test can detect a leak.
ACLSIM_EXPORT void ReleaseHugeMem(void*, bool) {
  const uint64_t arena = std::exchange(this_arena, 0);
  if (!arena) return;
  enter(__func__);
  auto& handles = immortal<Handles>();
  std::lock_guard lock(handles.mutex);
  const auto [first, last] = handles.in_arenas.equal_range(arena);
  const bool in_use = std::any_of(first, last, [&](const auto& entry) {
    const auto found = handles.objects.find(entry.second);
    return found != handles.objects.end() && !handles.is_trusted(found->second);
  });
  handles.in_arenas.erase(first, last);
  if (in_use) violation(0, "ReleaseHugeMem: a descriptor or an executor in the arena is alive");
}

// The cache never has a plan, so a caller always goes on to phase 1.
ACLSIM_EXPORT bool CanUsePTACache(const char* name) { return asked_about = name, true; }
ACLSIM_EXPORT void InitPTACacheThreadLocal() { keyed_for.clear(); }
ACLSIM_EXPORT void AddTensorAddrToCachedList(void*) {}
ACLSIM_EXPORT void SetPTAHashKey(uint64_t key) { keyed_for = key ? asked_about : ""; }
ACLSIM_EXPORT void SetPTACacheHashKey(uint8_t* key, size_t) { keyed_for = key ? asked_about : ""; }
ACLSIM_EXPORT void* PTAGetExecCache(uint64_t, uint64_t*) { return nullptr; }
ACLSIM_EXPORT void* PTAFindExecCache(uint8_t*, size_t, uint64_t*) { return nullptr; }
ACLSIM_EXPORT void UnInitPTACacheThreadLocal() { keyed_for.clear(); }
ACLSIM_EXPORT void ResetCacheThreadLocal() { keyed_for.clear(); }
