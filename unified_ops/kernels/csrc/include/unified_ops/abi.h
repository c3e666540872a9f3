/* The C ABI between the runtime and a library of kernels.
 *
 * A struct that can grow begins with `struct_size`, its size in the build that filled it. New
 * fields are added at the end, and a reader must not read past `struct_size`. UO_ABI_VERSION
 * changes only when an existing field changes. */
#ifndef UNIFIED_OPS_ABI_H_
#define UNIFIED_OPS_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UO_ABI_VERSION 1
#define UO_MAX_RANK 16
#define UO_MAX_ARGUMENTS 64
#define UO_EXPORT __attribute__((visibility("default")))

/* Each failure becomes the Python exception of the same name. */
typedef int32_t UoStatus;
enum {
  UO_OK = 0,
  UO_RUNTIME_ERROR = 1,
  UO_VALUE_ERROR = 2,
  UO_TYPE_ERROR = 3,
  UO_INDEX_ERROR = 4,
  UO_NOT_IMPLEMENTED_ERROR = 5,
  UO_MEMORY_ERROR = 6
};

/* The high byte is a family, and the low byte the width of one element in bits. */
typedef uint32_t UoDType;
enum {
  UO_INT4 = 0x0104,
  UO_INT8 = 0x0108,
  UO_INT16 = 0x0110,
  UO_INT32 = 0x0120,
  UO_INT64 = 0x0140,
  UO_UINT8 = 0x0208,
  UO_UINT16 = 0x0210,
  UO_UINT32 = 0x0220,
  UO_UINT64 = 0x0240,
  UO_FLOAT16 = 0x0310,
  UO_FLOAT32 = 0x0320,
  UO_FLOAT64 = 0x0340,
  UO_BFLOAT16 = 0x0410,
  UO_COMPLEX64 = 0x0540,
  UO_COMPLEX128 = 0x0580,
  UO_BOOL = 0x0608,
  UO_FLOAT8_E4M3FN = 0x0708,
  UO_FLOAT8_E5M2 = 0x0808,
  UO_FLOAT8_E8M0 = 0x0908,
  UO_HIFLOAT8 = 0x0a08,
  UO_FLOAT4_E2M1 = 0x0b04,
  UO_FLOAT4_E1M2 = 0x0c04
};
#define UO_DTYPE_BITS(dtype) ((int32_t)((dtype) & 0xff))

/* Further device types get their numbers at run time, when they are registered by name. */
enum { UO_DEVICE_CPU = 0, UO_DEVICE_ASCEND = 1, UO_DEVICE_CUDA = 2, UO_DEVICE_XPU = 3 };
typedef struct UoDevice {
  int32_t type;
  int32_t index;
} UoDevice;

/* Any other storage format is private to the device. On Ascend it is the aclFormat number. */
enum { UO_FORMAT_PLAIN = 0 };

/* A borrowed view of a framework's tensor. */
typedef struct UoTensor {
  uint32_t struct_size;
  UoDType dtype;
  void* data; /* The first element. NULL in a plan, and may be NULL in an empty tensor. */
  UoDevice device;
  int32_t ndim;
  int32_t format;
  const int64_t* shape;
  const int64_t* strides;       /* In elements. NULL means dense and row-major. */
  int64_t storage_offset;       /* Elements from the start of the buffer to `data`. */
  const int64_t* storage_shape; /* The whole buffer's shape. May be NULL in the plain format. */
  int32_t storage_ndim;
} UoTensor;

enum {
  UO_NONE = 0,       /* An absent optional. */
  UO_TENSOR = 1,     /* tensor */
  UO_INT = 2,        /* i: int, SymInt, or an integer Scalar */
  UO_FLOAT = 3,      /* f: float, or a floating-point Scalar */
  UO_BOOLEAN = 4,    /* i: bool, or a boolean Scalar */
  UO_STRING = 5,     /* text: `size` bytes of UTF-8, then a zero */
  UO_DTYPE = 6,      /* i: a UoDType */
  UO_INT_LIST = 7,   /* ints: int[] and SymInt[] */
  UO_FLOAT_LIST = 8, /* floats: float[] */
  UO_LIST = 9        /* items: every other list, Tensor[] included */
};

/* One argument or result. Values are stored in arrays, so this struct never grows. New kinds may
 * be added.
 *
 * A Generator is a CPU tensor of two int64 values: the seed and the offset.
 *
 * A result that is a number is UO_NONE if inference already knows its value. Otherwise it is a
 * zero-dimensional CPU tensor of int64, float64 or bool. The kernel, or the work that the kernel
 * launches, must write that tensor. */
typedef struct UoValue {
  int32_t kind;
  int32_t size; /* The length of a string or a list. */
  union {
    int64_t i;
    double f;
    const UoTensor* tensor;
    const char* text;
    const int64_t* ints;
    const double* floats;
    const struct UoValue* items;
  };
} UoValue;

/* One part of a kernel's work. A task must not throw. */
typedef void (*UoTask)(void* closure, int32_t index);

/* Work for a device's stream, which may run later and on another thread. */
typedef struct UoLaunch {
  uint32_t struct_size;
  const char* name; /* For profilers. It lives as long as `closure`. */
  void* closure;
  /* Called at most once. Returns NULL, or a message that lives as long as `closure`. */
  const char* (*run)(void* closure, void* stream);
  /* Called exactly once: after `run`, or in place of it if the work is dropped. */
  void (*release)(void* closure);
} UoLaunch;

/* One call of a kernel. Everything here is borrowed, and is valid until the kernel returns. */
typedef struct UoCall {
  uint32_t struct_size;
  int32_t num_threads; /* How many threads the calling framework allows; at least 1. */
  const char* op_name;
  UoDevice device;
  int32_t num_arguments;
  int32_t num_results;
  const UoValue* arguments; /* In the schema's order. */
  const UoValue* results;   /* Dense and uninitialised. Omits those that alias an argument. */
  const void* state;        /* Bytes that the kernel's Python side stored in the plan, or NULL. */

  /* Records a failure, with the op's name in front of `message`, and returns `status`. */
  UoStatus (*fail)(const struct UoCall* call, UoStatus status, const char* message);
  /* Runs task(closure, 0) to task(closure, count - 1), in parallel where possible, and waits for
   * all of them. Tasks must not wait for each other. Keep `count` at most `num_threads`. */
  void (*parallel)(const struct UoCall* call, int32_t count, UoTask task, void* closure);
  /* Allocates memory on the call's device, valid until this call's work is done. Returns NULL if
   * the allocation fails. */
  void* (*workspace)(const struct UoCall* call, size_t bytes);
  /* Adds `work` to the framework's queue, in order with the framework's own work. Takes
   * ownership of `work`, even on failure. */
  UoStatus (*launch)(const struct UoCall* call, const UoLaunch* work);
  /* The library's services for this kind of device, or NULL. On Ascend, a UoAclnn (aclnn_abi.h). */
  const void* backend;
  /* A CPU kernel that touches at least this many bytes is faster if its stores bypass the cache. */
  int64_t streaming_bytes;
  /* A result whose size depends on the data is allocated with its largest possible shape. This
   * returns the array where the kernel writes the actual dimensions, or NULL for any other
   * result. The elements must be stored densely in the actual shape. The array is valid until
   * this call's work is done, so launched work may write it. */
  int64_t* (*final_shape)(const struct UoCall* call, const UoTensor* result);
} UoCall;

enum { UO_ISA_BASELINE = 0, UO_ISA_AVX2 = 1, UO_ISA_AVX512 = 2 };

enum {
  UO_KERNEL_STRIDED = 1 /* Takes arguments with any strides. Other kernels get dense ones. */
};

typedef struct UoKernel {
  uint32_t struct_size;
  int32_t isa; /* The instruction set that this build needs. The highest supported build is used. */
  const char* name;
  /* The kernel's parameters as comma-separated schema types:
   * "Tensor,Tensor?,int[],float,Tensor". */
  const char* signature;
  const UoDType* dtypes; /* The dtypes that the kernel takes, ended by 0. NULL means float32. */
  uint32_t flags;
  UoStatus (*run)(const UoCall* call); /* Never throws. Fails through call->fail. */
} UoKernel;

/* What a library of kernels returns from its one export, `const UoLibrary* uo_library(void)`. */
typedef struct UoLibrary {
  uint32_t struct_size;
  uint32_t abi_version;
  int64_t num_kernels;
  const UoKernel* const* kernels;
} UoLibrary;

#ifdef __cplusplus
}
#endif

#endif /* UNIFIED_OPS_ABI_H_ */
