// The constant tensors of declarations. Each is copied to a device once, and stays there.
#ifndef UNIFIED_OPS_ACLNN_CONSTANTS_H_
#define UNIFIED_OPS_ACLNN_CONSTANTS_H_

#include <cstddef>
#include <cstdint>

namespace uo::cann {

// The device's copy of the `size` bytes at `host`. Copies are cached by that address, so its
// contents must never change. The copy is complete on return, so any stream may read it. Throws a
// uo::Error on failure.
void* constant_on(int32_t device, const void* host, size_t size);

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_CONSTANTS_H_
