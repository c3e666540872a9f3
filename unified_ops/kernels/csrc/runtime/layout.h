// Where a strided tensor's elements lie: whether they are dense or overlap, and how to copy them.
#ifndef UNIFIED_OPS_RUNTIME_LAYOUT_H_
#define UNIFIED_OPS_RUNTIME_LAYOUT_H_

#include <unified_ops/abi.h>

namespace uo::runtime {

bool is_aligned(const UoTensor& tensor);
bool is_dense(const UoTensor& tensor);
bool same_elements(const UoTensor& first, const UoTensor& second);

// These never miss an overlap. They may report one for an exotic layout that has none.
bool may_overlap_itself(const UoTensor& tensor);
bool may_overlap(const UoTensor& first, const UoTensor& second);

// Between tensors of one shape and dtype, in host memory.
void copy_tensor(const UoTensor& to, const UoTensor& from);

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_LAYOUT_H_
