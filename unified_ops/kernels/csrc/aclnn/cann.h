// Finds CANN's functions at run time, so that one build serves machines with and without it.
#ifndef UNIFIED_OPS_ACLNN_CANN_H_
#define UNIFIED_OPS_ACLNN_CANN_H_

#include <unified_ops/aclnn_abi.h>

#include <string>

namespace uo::cann {

// CANN's constructors and destructors. Its handles are opaque, and its enums are ints.
struct Api {
  using Destroy = int32_t (*)(const void* handle);
  template <class Item>
  using CreateArray = void* (*)(const Item* items, uint64_t size);

  void* (*create_tensor)(const int64_t* shape, uint64_t ndim, int dtype, const int64_t* strides,
                         int64_t offset, int format, const int64_t* storage_shape,
                         uint64_t storage_ndim, void* data);
  void* (*create_scalar)(void* value, int dtype);
  CreateArray<int64_t> create_int_array;
  CreateArray<float> create_float_array;
  CreateArray<bool> create_bool_array;
  CreateArray<void*> create_tensor_list;
  Destroy destroy_tensor, destroy_scalar, destroy_tensor_list;
  Destroy destroy_int_array, destroy_float_array, destroy_bool_array;

  // Any of these may be missing.
  CreateArray<void*> create_scalar_list;
  Destroy destroy_scalar_list, destroy_executor;
  const char* (*recent_error)();
  // The caller frees the sizes with delete[].
  int32_t (*get_view_shape)(const void* tensor, int64_t** sizes, uint64_t* ndim) = nullptr;
  // Host arena functions: InitHugeMemThreadLocal, UnInitHugeMemThreadLocal and ReleaseHugeMem.
  using ArenaStep = void (*)(void* unused, bool sync);
  ArenaStep enter_arena = nullptr, leave_arena = nullptr, free_arena = nullptr;
  void (*drop_cache_key)() = nullptr;  // UnInitPTACacheThreadLocal
};

struct Function : UoAclnnFunction {
  void* plan;  // aclnnXGetWorkspaceSize
  int32_t (*launch)(void* workspace, uint64_t size, void* executor, void* stream);
  Api api;
};

// The operator `name`, or null and a `reason`.
const Function* find_function(const std::string& name, std::string& reason);

// A function of CANN's runtime, such as aclrtGetSocName, or null.
void* runtime_symbol(const char* name);

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_CANN_H_
