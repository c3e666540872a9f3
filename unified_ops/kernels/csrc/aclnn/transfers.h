// Copies a few bytes between the host and a device, after all that a stream has been given.
#ifndef UNIFIED_OPS_ACLNN_TRANSFERS_H_
#define UNIFIED_OPS_ACLNN_TRANSFERS_H_

#include <cstddef>

namespace uo::cann {

// Whether the stream's work goes into a graph. Nothing may then wait for it.
bool is_capturing(void* stream) noexcept;

// Both wait for the stream, and have copied when they return. They give null, or a message that
// lives until this thread's next copy. Bridges find them as uo_ascend_upload and _download.
const char* upload(void* device, const void* host, size_t bytes, void* stream) noexcept;
const char* download(void* host, const void* device, size_t bytes, void* stream) noexcept;

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_TRANSFERS_H_
