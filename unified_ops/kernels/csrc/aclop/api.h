// CANN's functions for legacy operators, found at run time.
#ifndef UNIFIED_OPS_ACLOP_API_H_
#define UNIFIED_OPS_ACLOP_API_H_

#include <cstddef>
#include <cstdint>

namespace uo::aclop {

// CANN's handles are opaque, and its enums are ints.
struct Api {
  template <class... Value>
  using SetAttribute = int (*)(void* attributes, const char* name, Value...);

  void* (*create_description)(int dtype, int ndim, const int64_t* shape, int format);
  void (*set_name)(void* description, const char* name);
  int (*set_format)(void* description, int format);
  int (*set_shape)(void* description, int ndim, const int64_t* shape);
  int (*set_placement)(void* description, int placement);
  void (*destroy_description)(const void* description);
  void* (*create_buffer)(void* data, size_t bytes);
  int (*destroy_buffer)(const void* buffer);

  void* (*create_attributes)();
  SetAttribute<uint8_t> set_bool;
  SetAttribute<int64_t> set_int;
  SetAttribute<float> set_float;
  SetAttribute<const char*> set_string;
  SetAttribute<int> set_dtype;
  SetAttribute<int, const uint8_t*> set_bools;
  SetAttribute<int, const int64_t*> set_ints;
  SetAttribute<int, const float*> set_floats;
  SetAttribute<int, const int*, const int64_t* const*> set_int_rows;
  void (*destroy_attributes)(const void* attributes);

  int (*execute)(const char* type, int num_inputs, void* const* input_descriptions,
                 void* const* input_buffers, int num_outputs, void* const* output_descriptions,
                 void* const* output_buffers, const void* attributes, int engine, int compile_flag,
                 const char* op_path, void* stream);
  int (*copy)(void* to, size_t room, const void* from, size_t bytes, int kind, void* stream);

  const char* (*recent_error)();  // It may be missing.
};

// Throws a uo::Error that names a missing function. A later call searches again.
const Api& api();

// Throws a uo::Error, with what CANN last reported on this thread, unless `status` is zero.
void check(int status, const char* what);

}  // namespace uo::aclop

#endif  // UNIFIED_OPS_ACLOP_API_H_
