/* The C ABI between the runtime and a framework's bridge.
 *
 * A bridge describes a call as UoValues, asks for its plan, allocates the results that the plan
 * lists, and runs it. Every function may be called from any thread, with or without the GIL, unless
 * it says otherwise. `plan` and `infer` may take the GIL, so hold no lock that Python code needs.
 */
#ifndef UNIFIED_OPS_RUNTIME_H_
#define UNIFIED_OPS_RUNTIME_H_

#include <unified_ops/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `import unified_ops.<framework>` maps this library, so a bridge finds it without linking to it.
 */
#define UO_RUNTIME_LIBRARY "libunified_ops.so"

enum {
  UO_TYPE_TENSOR = 0,
  UO_TYPE_INT = 1, /* SymInt too */
  UO_TYPE_FLOAT = 2,
  UO_TYPE_BOOL = 3,
  UO_TYPE_STR = 4,
  UO_TYPE_SCALAR = 5,
  UO_TYPE_SCALAR_TYPE = 6
};

enum {
  UO_PARAMETER_OPTIONAL = 1,
  UO_PARAMETER_LIST = 2,
  UO_PARAMETER_OPTIONAL_ITEMS = 4, /* Tensor?[] */
  UO_PARAMETER_MUTATED = 8,
  UO_PARAMETER_HOST = 16 /* A tensor that stays on the CPU, whatever the device of the call. */
};

typedef struct UoParameter {
  uint32_t struct_size;
  int32_t type;
  uint32_t flags;
  int32_t length; /* The 2 of int[2], or 0. */
  const char* name;
  const char* default_text; /* In the text format of a graph's call, or NULL if there is none. */
} UoParameter;

/* A registered op in its plain form: it takes tensors and attributes, and returns tensors. The
 * struct lives as long as the process. After `uo.register(replace=True)` has replaced the op,
 * planning with this struct fails. */
typedef struct UoOp {
  uint32_t struct_size;
  int32_t num_parameters;
  const char* name; /* "abs", "acme::softplus" or "acme::pad.circular" */
  const UoParameter* const* parameters;
  int32_t num_returns;
  const int32_t* return_aliases; /* For each return: the argument that it aliases, or -1. */
} UoOp;

enum {
  UO_PLAN_HAS_KERNEL = 1, /* If unset, the adapter runs the op's reference in its framework. */
  UO_PLAN_LONG = 2        /* Long enough that the GIL should be released around `run`. */
};

/* The outcome of inference and kernel selection for one combination of shapes and attributes. */
typedef struct UoPlan {
  uint32_t struct_size;
  uint32_t flags;
  int32_t num_results;
  /* The returns that alias no argument: UO_TENSOR (dtype, shape, format), UO_NONE or UO_LIST. */
  const UoValue* results;
  /* Bit i stands for argument i. On the CPU, `run` makes any copy that it needs. On another
   * device, the bridge must make the `dense_arguments` dense, convert the `plain_arguments` to
   * the plain format, and copy a mutated one back afterwards. `run` refuses an unconverted
   * argument. */
  uint64_t dense_arguments;
  uint64_t plain_arguments;
  /* The frameworks in which a kernel written in Python takes this call before any compiled
   * kernel. Each name has a space on both sides, as in " torch ". NULL if there is none. */
  const char* python_frameworks;
} UoPlan;

/* What the framework lends to one call. Zero the struct, then set the fields that you provide. */
typedef struct UoContext {
  uint32_t struct_size;
  int32_t num_threads;
  void* user;
  /* The framework's thread pool, as UoCall.parallel. NULL uses the runtime's own. */
  void (*parallel)(struct UoContext* context, int32_t count, UoTask task, void* closure);
  /* Returns memory from the framework's allocator, or NULL. It may be called several times. The
   * memory must stay valid until the stream has finished this call. Not needed on the CPU. Never
   * throws. */
  void* (*workspace)(struct UoContext* context, size_t bytes);
  /* Takes ownership of `work` (copy the struct). Returns NULL, or an error message that is valid
   * until the next call on this context. Never throws. If this field is NULL, the work runs at
   * once on `stream`. */
  const char* (*launch)(struct UoContext* context, const UoLaunch* work);
  void* stream;
} UoContext;

enum { UO_LARGE_BYTES = 1 << 20 };

typedef struct UoRuntime {
  uint32_t struct_size;
  uint32_t abi_version;

  /* Finds a registered op by name, and fails if there is none. If the name ends in "#padded",
   * each result whose size depends on the data has its largest shape, and one extra int64 result
   * lists the actual shapes. Without "#padded", a call with such a result has no kernel. */
  UoStatus (*find_op)(const char* name, const UoOp** op);
  /* The UoDevice.type for a framework's name of a device: "cpu", "npu", "Ascend", "cuda"... */
  int32_t (*device_type)(const char* name);

  /* Checks a call and gives its plan, from the cache where it can. There is one value for each
   * parameter; tensors need no data yet. Give the plan back with `release`. */
  UoStatus (*plan)(const UoOp* op, const UoValue* arguments, const UoPlan** plan);
  /* Runs only inference, for a graph. The plan has no kernel, and -1 is an unknown dimension. */
  UoStatus (*infer)(const UoOp* op, const UoValue* arguments, const UoPlan** plan);
  void (*release)(const UoPlan* plan);
  /* Runs the kernel on the planned arguments, into dense `results` that match the plan. It
   * handles overlap between a mutated argument and any other. */
  UoStatus (*run)(const UoPlan* plan, const UoValue* arguments, const UoValue* results,
                  UoContext* context);

  /* The message of this thread's last failure. It names the op. */
  const char* (*last_error)(void);
  /* Raises this thread's last failure as a Python exception. The caller must hold the GIL. */
  void (*raise_in_python)(void);

  /* Allocates host memory for a result of UO_LARGE_BYTES or more, or returns NULL. Use it if the
   * framework's own allocator would not reuse the block that the previous result freed. */
  void* (*allocate_large)(size_t bytes);
  void (*free_large)(void* data);

  /* Like `plan`, for an eager call that is about to run. `framework` is the adapter's name, such
   * as "torch". `uo.trace()` records each such call that has a compiled kernel, so call this
   * exactly once per call. */
  UoStatus (*plan_eager)(const UoOp* op, const UoValue* arguments, const char* framework,
                         const UoPlan** plan);
} UoRuntime;

/* NULL if the library does not support `abi_version`. */
UO_EXPORT const UoRuntime* uo_runtime(uint32_t abi_version);

#ifdef __cplusplus
}
#endif

#endif /* UNIFIED_OPS_RUNTIME_H_ */
