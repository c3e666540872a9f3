// A row function as an object, so that the driver's loop can inline it as it does a lambda. Through
// a pointer the rows are passed in memory, which takes as long as a short row does.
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
