/* The C ABI of the generic ACLNN caller. A kernel on Ascend finds it in UoCall.backend. */
#ifndef UNIFIED_OPS_ACLNN_ABI_H_
#define UNIFIED_OPS_ACLNN_ABI_H_

#include <unified_ops/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UO_ACLNN_MAX_PARAMETERS 64

/* The C type of a parameter, and the kinds of UoValue that fill it. UO_NONE fills any pointer. */
enum {
  UO_ACLNN_NULL = 0,        /* A null pointer of any type. */
  UO_ACLNN_TENSOR = 1,      /* UO_TENSOR */
  UO_ACLNN_TENSOR_LIST = 2, /* UO_LIST of UO_TENSOR or UO_NONE */
  UO_ACLNN_SCALAR = 3,      /* UO_INT, UO_FLOAT or UO_BOOLEAN */
  UO_ACLNN_SCALAR_LIST = 4, /* UO_LIST of those */
  UO_ACLNN_INT_ARRAY = 5,   /* UO_INT_LIST */
  UO_ACLNN_FLOAT_ARRAY = 6, /* UO_FLOAT_LIST */
  UO_ACLNN_BOOL_ARRAY = 7,  /* UO_LIST of UO_BOOLEAN */
  UO_ACLNN_STRING = 8,      /* UO_STRING */
  UO_ACLNN_DATA_TYPE = 9,   /* UO_DTYPE */
  UO_ACLNN_BOOL = 10,       /* This and the rest: UO_INT or UO_BOOLEAN, within the type's range. */
  UO_ACLNN_INT8 = 11,
  UO_ACLNN_INT16 = 12,
  UO_ACLNN_INT32 = 13,
  UO_ACLNN_INT64 = 14,
  UO_ACLNN_UINT8 = 15,
  UO_ACLNN_UINT16 = 16,
  UO_ACLNN_UINT32 = 17,
  UO_ACLNN_UINT64 = 18, /* Any 64 bits: the range is not checked. */
  UO_ACLNN_FLOAT = 19,  /* These two take UO_FLOAT as well. */
  UO_ACLNN_DOUBLE = 20,
  /* Not a parameter of the operator: a dense UO_TENSOR to use as the call's workspace, or
   * UO_NONE. */
  UO_ACLNN_WORKSPACE = 21
};

/* Like torch_npu, the caller labels a plain tensor of rank 3, 4 or 5 as NCL, NCHW or NCDHW, and
 * any other as ND. To choose another label, pass a copy of the UoTensor whose `format` is
 * UO_ACLNN_LABEL plus the aclFormat. */
enum { UO_ACLNN_LABEL = 0x10000 };

/* Add this to the `format` of a result whose size depends on the data. The launch then waits for
 * the device, and writes the shape that the operator computed to UoCall.final_shape. */
enum { UO_ACLNN_SHRINKS = 0x20000 };

/* One parameter of aclnnXGetWorkspaceSize. Stored in arrays, so this struct never grows. */
typedef struct UoAclnnParameter {
  int32_t type;
  UoDType scalar_dtype; /* An aclScalar's dtype. 0 means int64, float64 or bool, by `value.kind`. */
  UoValue value;
} UoAclnnParameter;

/* Both phases of one operator. It lives as long as the process. */
typedef struct UoAclnnFunction {
  uint32_t struct_size;
  const char* name;    /* "aclnnAbs" */
  const char* library; /* The path of the library that defines it. */
} UoAclnnFunction;

typedef struct UoAclnn {
  uint32_t struct_size;
  /* Searches the CANN libraries that the environment names at this moment. This is slow, so
   * cache the result. If the operator is not found, returns NULL and sets `*reason`, which is
   * valid until this thread's next search. */
  const UoAclnnFunction* (*find)(const char* name, const char** reason);
  /* Runs phase 1 now, and passes phase 2 to call->launch. `parameters` are those that come
   * before workspaceSize, and are borrowed only until this returns. Fails through call->fail. */
  UoStatus (*call)(const UoCall* call, const UoAclnnFunction* function,
                   const UoAclnnParameter* parameters, int32_t count);
} UoAclnn;

/* One use of UO_ACLNN in a library of kernels. It is recorded so that its types can be checked
 * against CANN's headers before it runs. The library exports the head of the list as
 * `const UoAclnnSite* uo_aclnn_sites(void)`. */
typedef struct UoAclnnSite {
  uint32_t struct_size;
  int32_t num_parameters;
  const char* name;
  const int32_t* types;
  const struct UoAclnnSite* next;
} UoAclnnSite;

/* For a program that links to the kernel library. */
UO_EXPORT const UoAclnn* uo_aclnn(void);

#ifdef __cplusplus
}
#endif

#endif /* UNIFIED_OPS_ACLNN_ABI_H_ */
