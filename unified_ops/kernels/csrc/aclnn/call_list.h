// Runs the call list that a plan holds as its state. call_list.cpp has the format.
#ifndef UNIFIED_OPS_ACLNN_CALL_LIST_H_
#define UNIFIED_OPS_ACLNN_CALL_LIST_H_

#include <unified_ops/aclnn_abi.h>

namespace uo::cann {

// Hands each call of the list to `callee`. Fails through call->fail.
UoStatus run_call_list(const UoCall* call, decltype(UoAclnn::call) callee) noexcept;

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_CALL_LIST_H_
