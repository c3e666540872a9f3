// Where a strided tensor's elements lie: whether they are dense or overlap, and how to copy them.
#ifndef UNIFIED_OPS_RUNTIME_LAYOUT_H_
#define UNIFIED_OPS_RUNTIME_LAYOUT_H_

#include <unified_ops/abi.h>

namespace uo::runtime {

bool is_aligned(const UoTensor& tensor);
bool is_dense(const UoTensor& tensor);
bool same_elements(const UoTensor& first, const UoTensor& second);

// These never miss an overlap, but may wrongly report one for an unusual layout.
bool may_overlap_itself(const UoTensor& tensor);
bool may_overlap(const UoTensor& first, const UoTensor& second);

// Both tensors must have the same shape and dtype, and be in host memory.
void copy_tensor(const UoTensor& to, const UoTensor& from);

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_LAYOUT_H_
