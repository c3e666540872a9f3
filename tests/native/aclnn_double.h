// The least of CANN, and of a framework, that aclnn_test.cpp needs. Every handle is counted.
#ifndef TESTS_NATIVE_ACLNN_DOUBLE_H_
#define TESTS_NATIVE_ACLNN_DOUBLE_H_

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "../../unified_ops/kernels/csrc/aclnn/cann.h"

namespace fake {

inline int live_handles = 0;
inline int constructors_until_failure = -1;
inline const char* recent_error = nullptr;

// Any descriptor, or an executor.
struct Handle {
  explicit Handle(std::string kind) : kind(std::move(kind)) { ++live_handles; }
  ~Handle() { --live_handles; }

  std::string kind;
  std::vector<int64_t> shape, strides, storage;
  int dtype = 0, format = 0;
  int64_t offset = 0;
  const void* base = nullptr;
  std::vector<double> numbers;
  std::vector<std::unique_ptr<Handle>> members;
};

inline Handle* construct(const char* kind) {
  if (constructors_until_failure-- != 0) return new Handle(kind);
  recent_error = "no descriptors left";
  return nullptr;
}

inline int32_t destroy(const void* handle) {
  delete static_cast<const Handle*>(handle);
  return 0;
}

inline void* create_tensor(const int64_t* shape, uint64_t ndim, int dtype, const int64_t* strides,
                           int64_t offset, int format, const int64_t* storage,
                           uint64_t storage_ndim, void* base) {
  Handle* tensor = construct("tensor");
  if (!tensor) return nullptr;
  tensor->shape.assign(shape, shape + ndim);
  tensor->strides.assign(strides, strides + ndim);
  tensor->storage.assign(storage, storage + storage_ndim);
  tensor->dtype = dtype, tensor->format = format, tensor->offset = offset, tensor->base = base;
  return tensor;
}

template <class T>
double read(const void* value) {
  T number;
  std::memcpy(&number, value, sizeof number);
  return static_cast<double>(number);
}

inline void* create_scalar(void* value, int dtype) {
  Handle* scalar = construct("scalar");
  if (!scalar) return nullptr;
  const std::map<int, double (*)(const void*)> readers{
      {0, read<float>}, {9, read<int64_t>}, {11, read<double>}, {12, read<bool>}};
  scalar->dtype = dtype;
  scalar->numbers = {readers.at(dtype)(value)};
  return scalar;
}

template <class T>
void* create_array(const T* items, uint64_t size) {
  Handle* array = construct("array");
  if (array) array->numbers.assign(items, items + size);
  return array;
}

inline void* create_list(void* const* members, uint64_t size) {
  Handle* list = construct("list");
  for (uint64_t i = 0; list && i < size; ++i) {
    list->members.emplace_back(static_cast<Handle*>(members[i]));
  }
  return list;
}

// What the second phase was last given, and what it answers.
inline struct Launched {
  int count = 0;
  void* workspace = nullptr;
  uint64_t size = 0;
  void* stream = nullptr;
  int32_t status = 0;
  std::string text;
} launched;

// An executor reads its string in the second phase, as a real one may.
inline int32_t second_phase(void* workspace, uint64_t size, void* executor, void* stream) {
  const std::unique_ptr<Handle> owned(static_cast<Handle*>(executor));
  const char* text = owned->base ? static_cast<const char*>(owned->base) : "";
  launched = {launched.count + 1, workspace, size, stream, launched.status, text};
  if (launched.status) recent_error = "the stream is broken";
  return launched.status;
}

inline std::map<std::string, uo::cann::Function> functions;

template <class FirstPhase>
const UoAclnnFunction* define(const char* name, FirstPhase* first_phase) {
  const uo::cann::Api api{create_tensor,
                          create_scalar,
                          create_array<int64_t>,
                          create_array<float>,
                          create_array<bool>,
                          create_list,
                          destroy,
                          destroy,
                          destroy,
                          destroy,
                          destroy,
                          destroy,
                          create_list,
                          destroy,
                          destroy,
                          [] { return std::exchange(recent_error, nullptr); }};
  return &(functions[name] = {{sizeof(UoAclnnFunction), name, ""},
                              reinterpret_cast<void*>(first_phase),
                              second_phase,
                              api});
}

// A call on a framework that queues its launches.
struct Call : UoCall {
  std::string message;
  std::vector<UoLaunch> queue;
  std::vector<std::unique_ptr<char[]>> memory;
  bool has_memory = true;

  Call() : UoCall{} {
    static const UoAclnn table{sizeof table, find, uo_aclnn()->call};
    struct_size = sizeof(UoCall);
    op_name = "acme::an_op_with_a_long_name";
    device = {UO_DEVICE_ASCEND, 0};
    backend = &table;
    fail = [](const UoCall* call, UoStatus status, const char* text) {
      return self(call).message = text, status;
    };
    workspace = [](const UoCall* call, size_t bytes) -> void* {
      return self(call).has_memory ? self(call).memory.emplace_back(new char[bytes]).get()
                                   : nullptr;
    };
    launch = [](const UoCall* call, const UoLaunch* work) -> UoStatus {
      return self(call).queue.push_back(*work), UO_OK;
    };
  }

  // Work that is still queued is dropped.
  ~Call() {
    for (const UoLaunch& work : queue) work.release(work.closure);
  }

  void drain(void* stream) {
    for (const UoLaunch& work : std::exchange(queue, {})) {
      if (const char* failure = work.run(work.closure, stream)) message = failure;
      work.release(work.closure);
    }
  }

  bool says(const char* text) const { return message.find(text) != std::string::npos; }

  static Call& self(const UoCall* call) { return *static_cast<Call*>(const_cast<UoCall*>(call)); }
  static const UoAclnnFunction* find(const char* name, const char** reason) {
    *reason = "there is no such function";
    return functions.count(name) ? &functions.at(name) : nullptr;
  }
};

}  // namespace fake

#endif  // TESTS_NATIVE_ACLNN_DOUBLE_H_
