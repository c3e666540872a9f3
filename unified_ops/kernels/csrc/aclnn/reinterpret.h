// Reads a tensor of a call as something else: as another dtype, or as numbers on the host.
#ifndef UNIFIED_OPS_ACLNN_REINTERPRET_H_
#define UNIFIED_OPS_ACLNN_REINTERPRET_H_

#include <unified_ops/abi.h>

namespace uo::cann {

// Room for the sizes that a changed tensor points at.
struct Extents {
  int64_t shape[UO_MAX_RANK], strides[UO_MAX_RANK], storage[UO_MAX_RANK + 2];
};

// Gives a FRACTAL_NZ tensor that has no storage shape the one that torch_npu would allocate.
void assume_tiles(UoTensor& tensor, Extents& room);

// Changes the dtype, and keeps the bytes of the storage. The caller sets the shape and strides.
void retype(UoTensor& tensor, UoDType dtype, Extents& room);

// Like `retype`, to a dtype of the same or a smaller width. The values are packed along whichever
// of the last two dimensions has stride 1, and that dimension grows. Throws a uo::Error if neither
// has.
void unpack(UoTensor& tensor, UoDType dtype, Extents& room);

// An element of an int32 or int64 tensor on the host, which has at most one dimension.
int64_t host_integer(const UoTensor& tensor, int64_t index);

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_REINTERPRET_H_
