// Records a call for torch's autograd.
#ifndef UNIFIED_OPS_TORCH_AUTOGRAD_H_
#define UNIFIED_OPS_TORCH_AUTOGRAD_H_

#include <c10/util/FunctionRef.h>

#include "bridge.h"

namespace uo::torch_bridge {

// What an op's gradient needs. It is never destroyed.
struct Needs;
const Needs* find_needs(const Binding& binding);

// Runs `forward`, which replaces the arguments on the stack with `outputs` values.
void record(const Binding& binding, const Needs& needs, Stack& stack, size_t outputs,
            c10::function_ref<void()> forward);

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_AUTOGRAD_H_
