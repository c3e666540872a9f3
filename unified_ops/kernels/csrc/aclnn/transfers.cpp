#include "transfers.h"

#include "runtime_calls.h"

namespace uo::cann {
namespace {

// An asynchronous copy would need pinned host memory that outlives the call.
const char* transfer(void* to, const void* from, size_t bytes, int kind, void* stream) noexcept {
  thread_local char message[1024];
  if (bytes == 0) return nullptr;
  if (is_capturing(stream)) {
    return "it must wait for the device, which cannot be done while a graph is captured";
  }
  try {
    const char* purpose =
        kind == acl::kHostToDevice ? "a copy to the device" : "a copy to the host";
    acl::require(purpose, "aclrtSynchronizeStream", stream);
    const acl::OutsideCapture outside_capture;
    acl::require(purpose, "aclrtMemcpy", to, bytes, from, bytes, kind);
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  }
}

}  // namespace

bool is_capturing(void* stream) noexcept try {
  int state = 0;
  void* graph = nullptr;
  // The default stream cannot capture, and neither can a CANN release that lacks this function.
  return stream && acl::attempt("aclmdlRICaptureGetInfo", stream, &state, &graph) == 0 && state;
} catch (const std::bad_alloc&) {
  return false;
}

const char* upload(void* device, const void* host, size_t bytes, void* stream) noexcept {
  return transfer(device, host, bytes, acl::kHostToDevice, stream);
}

const char* download(void* host, const void* device, size_t bytes, void* stream) noexcept {
  return transfer(host, device, bytes, acl::kDeviceToHost, stream);
}

}  // namespace uo::cann

extern "C" UO_EXPORT const char* uo_ascend_upload(void* device, const void* host, size_t bytes,
                                                  void* stream) {
  return uo::cann::upload(device, host, bytes, stream);
}

extern "C" UO_EXPORT const char* uo_ascend_download(void* host, const void* device, size_t bytes,
                                                    void* stream) {
  return uo::cann::download(host, device, bytes, stream);
}
