// Wraps a row function in an object, so that the driver's loop can inline it like a lambda. A call
// through a pointer passes the rows in memory, which takes as long as processing a short row.
#ifndef UNIFIED_OPS_CPU_INLINED_H_
#define UNIFIED_OPS_CPU_INLINED_H_

#include <unified_ops/kernel.h>

namespace {

template <auto kFunction, class = std::decay_t<decltype(kFunction)>>
struct Inlined;

template <auto kFunction, class... P>
struct Inlined<kFunction, void (*)(P...)> {
  void operator()(P... rows) const { kFunction(rows...); }
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_INLINED_H_
