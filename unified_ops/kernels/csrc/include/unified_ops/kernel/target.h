// What this translation unit is compiled for: an instruction set, or a GPU.
#ifndef UNIFIED_OPS_KERNEL_TARGET_H_
#define UNIFIED_OPS_KERNEL_TARGET_H_

#include <unified_ops/abi.h>

#ifndef UO_ISA
#define UO_ISA 0
#endif

// Each source file is compiled once per instruction set, and all builds are linked together. Each
// build needs its own namespace, or the linker would merge their inline functions and run AVX-512
// code on a CPU that lacks it.
#if defined(__CUDACC__)
#define UO_ISA_NAMESPACE nvcc
#elif UO_ISA == 2
#define UO_ISA_NAMESPACE avx512
#elif UO_ISA == 1
#define UO_ISA_NAMESPACE avx2
#else
#define UO_ISA_NAMESPACE baseline
#endif

// GCC 9 cannot compile an always_inline function inside a flattened one, and the loops are
// flattened. Without optimisation, forced inlining would only make a build slow and hard to debug.
#if defined(__OPTIMIZE__) && (defined(__clang__) || __GNUC__ >= 10)
#define UO_INLINE_LAMBDA __attribute__((always_inline))
#else
#define UO_INLINE_LAMBDA
#endif

// UO_ELEMENT marks an element function, and the functions that it calls, so that nvcc compiles
// them for the GPU: `[beta] UO_ELEMENT(auto x) { return x * uo::like(x, beta); }`.
#if defined(__CUDACC__)
#define UO_HOST_DEVICE __host__ __device__
#define UO_INLINE UO_HOST_DEVICE __forceinline__
#define UO_ELEMENT __device__
#else
#define UO_HOST_DEVICE
#define UO_INLINE inline UO_INLINE_LAMBDA
#define UO_ELEMENT
#endif

#endif  // UNIFIED_OPS_KERNEL_TARGET_H_
