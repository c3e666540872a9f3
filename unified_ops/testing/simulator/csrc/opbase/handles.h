// The table of live descriptors and executors.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "operator.h"
#include "runtime.h"

namespace aclsim {

constexpr aclnnStatus kNullArgument = 161001;
constexpr aclnnStatus kInvalidArgument = 161002;
constexpr aclnnStatus kRuntimeError = 361001;
constexpr aclnnStatus kInternalError = 561000;
constexpr aclnnStatus kInternalNull = 561103;

struct Object {
  Kind kind = Kind::kTensor;
  // The object as JSON, for Python. For a tensor, only the fields that never change.
  std::string json;
  const void* creator = nullptr;  // the code that made it
  uint64_t arena = 0;

  // A tensor:
  void* data = nullptr;
  std::vector<int64_t> shape;
  size_t storage_bytes = 0;
  bool empty = false;

  // The members of a list, or the arguments of an executor:
  std::vector<Argument> parts;

  // An executor:
  std::string package, name;
  std::map<size_t, std::string> strings;  // what its string arguments said in phase 1
  uint64_t workspace_size = 0;
  bool repeatable = false;
};

// A handle is a serial number that is never reused, so a stale one is always recognised. Hold
// `mutex` while calling any member function.
struct Handles {
  void* add(Object object);
  // Finds a live object of that kind. Otherwise records a violation whose text starts with `user`,
  // and returns null.
  Object* find(const std::string& user, const void* handle, Kind kind);
  // The argument as JSON, adding the memory of its tensors to `accesses`; empty after a violation.
  std::string describe(const std::string& function, const std::string& what,
                       const Argument& argument, std::vector<Access>& accesses);
  // Whether a framework's own library created the object. Their leaks are not reported.
  bool is_trusted(const Object& object) const;

  std::mutex mutex;
  std::map<const void*, Object> objects;
  std::multimap<uint64_t, const void*> in_arenas;
  std::vector<std::string> trusted_folders;
  uintptr_t last = 0;
};

// This thread's host arena, or 0.
uint64_t& current_arena();
// A violation if phase 1 of `name` would run under the cache key of another function.
int check_cache_key(const std::string& name);

}  // namespace aclsim
