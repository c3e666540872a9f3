// Copies and fills. The synchronous ones wait for no stream.
#include <cstring>

#include "runtime.h"

namespace aclsim {
namespace {

int check_copy(const std::string& function, void* dst, size_t capacity, const void* src,
               size_t count) {
  if (int status = enter(function)) return status;
  if (count > capacity || (count > 0 && (!dst || !src))) {
    return refuse(ACL_ERROR_RT_PARAM_INVALID, function + ": a null pointer, or count > destMax");
  }
  return 0;
}

int check_now(const std::string& function, const std::vector<Access>& accesses) {
  if (int status = check_capture_mode(function)) return status;
  for (const Access& access : accesses) {
    const auto block = find_block(access.address);
    const std::string problem = block ? misuse(*block, access) : "";
    if (!problem.empty()) return violation(ACL_ERROR_RT_PARAM_INVALID, function + ": " + problem);
  }
  return 0;
}

}  // namespace
}  // namespace aclsim

using namespace aclsim;

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind) {
  if (int status = check_copy(__func__, dst, destMax, src, count)) return status;
  if (count == 0) return 0;
  if (int status = check_now(__func__, {{"dst", dst, count}, {"src", src, count}})) return status;
  std::memmove(dst, src, count);
  return 0;
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  if (int status = check_copy(__func__, devPtr, maxCount, devPtr, count)) return status;
  if (count == 0) return 0;
  if (int status = check_now(__func__, {{"devPtr", devPtr, count}})) return status;
  std::memset(devPtr, value, count);
  return 0;
}

// If the host memory is not pinned, CANN has finished using it by the time this function returns.
aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  if (int status = check_copy(__func__, dst, destMax, src, count)) return status;
  if (count == 0) return 0;
  const bool from_pageable = kind == ACL_MEMCPY_HOST_TO_DEVICE && !find_block(src);
  const bool to_pageable = kind == ACL_MEMCPY_DEVICE_TO_HOST && !find_block(dst);
  if (from_pageable || to_pageable) {
    const std::string what = "aclrtMemcpyAsync with host memory that is not pinned";
    if (int status = check_not_capturing(what, stream)) return status;
  }
  std::string held(static_cast<const char*>(src), from_pageable ? count : 0);
  const auto work = [=, held = std::move(held)] {
    std::memmove(dst, from_pageable ? held.data() : src, count);
  };
  const int status = enqueue(__func__, stream, {{"dst", dst, count}, {"src", src, count}}, work);
  return status || !to_pageable ? status : synchronize(__func__, stream);
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  if (int status = check_copy(__func__, devPtr, maxCount, devPtr, count)) return status;
  if (count == 0) return 0;
  return enqueue(__func__, stream, {{"devPtr", devPtr, count}},
                 [=] { std::memset(devPtr, value, count); });
}
