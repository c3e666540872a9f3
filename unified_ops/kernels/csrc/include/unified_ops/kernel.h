// The only header that the author of a kernel needs to include.
//
//   void softplus(uo::Tensor x, double beta, uo::Tensor out) { ... }
//   UO_KERNEL(softplus);
//
// The parameters are an optional `uo::Context&`, the schema's arguments, then the results that
// alias no argument. A simple kernel writes its own loop. A tuned kernel passes a function of
// vectors to uo::for_each_element or uo::for_each_row, which handle the dtypes, tails, strides and
// threads. Under nvcc, uo::for_each_element runs the same function on the GPU.
#ifndef UNIFIED_OPS_KERNEL_H_
#define UNIFIED_OPS_KERNEL_H_

#include <unified_ops/kernel/dlpack.h>
#include <unified_ops/kernel/logistic.h>
#include <unified_ops/kernel/polynomial.h>
#include <unified_ops/kernel/random.h>
#include <unified_ops/kernel/registration.h>
#include <unified_ops/kernel/results.h>

#if defined(__CUDACC__)
#include <unified_ops/kernel/cuda/element_driver.h>
#else
#include <unified_ops/kernel/element_driver.h>
#include <unified_ops/kernel/row_driver.h>
#endif

#endif  // UNIFIED_OPS_KERNEL_H_
