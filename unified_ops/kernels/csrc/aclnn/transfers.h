// Copies a few bytes between the host and a device, after all earlier work on a stream.
#ifndef UNIFIED_OPS_ACLNN_TRANSFERS_H_
#define UNIFIED_OPS_ACLNN_TRANSFERS_H_

#include <cstddef>

namespace uo::cann {

// Whether the stream is being captured into a graph. If so, nothing may synchronise with it.
bool is_capturing(void* stream) noexcept;

// Both wait for the stream, and finish the copy before returning. They return null, or an error
// message that is valid until this thread's next copy. Bridges find them as uo_ascend_upload and
// uo_ascend_download.
const char* upload(void* device, const void* host, size_t bytes, void* stream) noexcept;
const char* download(void* host, const void* device, size_t bytes, void* stream) noexcept;

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_TRANSFERS_H_
