// All that the author of a kernel includes.
//
//   void softplus(uo::Tensor x, double beta, uo::Tensor out) { ... }
//   UO_KERNEL(softplus);
//
// The parameters are an optional `uo::Context&`, the schema's arguments, then the results that
// alias no argument.
#ifndef UNIFIED_OPS_KERNEL_H_
#define UNIFIED_OPS_KERNEL_H_

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/dtype.h>
#include <unified_ops/kernel/error.h>
#include <unified_ops/kernel/registration.h>
#include <unified_ops/kernel/values.h>

#endif  // UNIFIED_OPS_KERNEL_H_
