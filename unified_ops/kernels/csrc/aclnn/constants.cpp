// Constants are allocated directly from CANN. A framework's allocator would tie the memory to one
// stream, or to the pool of the graph that is being captured.
#include "constants.h"

#include <map>
#include <mutex>

#include "runtime_calls.h"

namespace uo::cann {
namespace {

constexpr int kHugePagesFirst = 0;
constexpr char kForConstant[] = "a constant tensor";

// Sets the thread's device, because a framework may not set it until the launch.
class OnDevice {
 public:
  explicit OnDevice(int32_t device) {
    int32_t current = -1;
    if (acl::attempt("aclrtGetDevice", &current) != 0) current = -1;
    if (current == device) return;
    acl::require(kForConstant, "aclrtSetDevice", device);
    previous_ = current;
  }
  ~OnDevice() {
    if (previous_ >= 0) acl::attempt("aclrtSetDevice", previous_);
  }

 private:
  int32_t previous_ = -1;
};

void* copy_to(int32_t device, const void* host, size_t size) {
  const OnDevice on_device(device);
  const acl::OutsideCapture outside_capture;
  void* memory = nullptr;
  acl::require(kForConstant, "aclrtMalloc", &memory, size, kHugePagesFirst);
  try {
    acl::require(kForConstant, "aclrtMemcpy", memory, size, host, size, acl::kHostToDevice);
  } catch (...) {
    acl::attempt("aclrtFree", memory);
    throw;
  }
  return memory;
}

struct Copies {
  std::mutex mutex;
  std::map<std::pair<const void*, int32_t>, void*> by_host_and_device;
};

}  // namespace

void* constant_on(int32_t device, const void* host, size_t size) {
  if (size == 0) return nullptr;
  // It is never destroyed, since a framework's queue may still run while the process exits.
  static Copies* const copies = new Copies;
  const std::lock_guard lock(copies->mutex);
  void*& copy = copies->by_host_and_device[{host, device}];
  if (!copy) copy = copy_to(device, host, size);
  return copy;
}

}  // namespace uo::cann
