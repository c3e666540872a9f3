// The memory is CANN's and not a framework's. A framework's allocator would tie it to one stream,
// or to the pool of the graph that is being captured.
#include "constants.h"

#include <unified_ops/kernel/error.h>

#include <map>
#include <mutex>

#include "cann.h"

namespace uo::cann {
namespace {

constexpr int kHugePagesFirst = 0, kHostToDevice = 1, kRelaxedCapture = 2;
constexpr int kOutOfMemory = 207001;

// Gives the status of a function of CANN's runtime, or -1 if this release does not have it.
template <class... Parameters>
int attempt(const char* name, Parameters... parameters) {
  void* function = runtime_symbol(name);
  return function ? reinterpret_cast<int (*)(Parameters...)>(function)(parameters...) : -1;
}

template <class... Parameters>
void require(const char* name, Parameters... parameters) {
  const int status = attempt(name, parameters...);
  if (status == 0) return;
  const auto recent = reinterpret_cast<const char* (*)()>(runtime_symbol("aclGetRecentErrMsg"));
  const char* text = recent ? recent() : nullptr;
  fail(status == kOutOfMemory ? UO_MEMORY_ERROR : UO_RUNTIME_ERROR,
       "%s failed with status %d, for a constant tensor%s%s", name, status,
       text && *text ? ". CANN says: " : "", text ? text : "");
}

// A framework may put off setting a thread's device until the launch.
class OnDevice {
 public:
  explicit OnDevice(int32_t device) {
    int32_t current = -1;
    if (attempt("aclrtGetDevice", &current) != 0) current = -1;
    if (current == device) return;
    require("aclrtSetDevice", device);
    previous_ = current;
  }
  ~OnDevice() {
    if (previous_ >= 0) attempt("aclrtSetDevice", previous_);
  }

 private:
  int32_t previous_ = -1;
};

// A synchronous copy fails a graph capture on any thread, unless the copying thread opts out.
// Where the mode cannot be exchanged, there is no capture either.
class OutsideCapture {
 public:
  OutsideCapture() : exchanged_(exchange()) {}
  ~OutsideCapture() {
    if (exchanged_) exchange();
  }

 private:
  bool exchange() { return attempt("aclmdlRICaptureThreadExchangeMode", &mode_) == 0; }

  int mode_ = kRelaxedCapture;
  const bool exchanged_;
};

void* upload(int32_t device, const void* host, size_t size) {
  const OnDevice on_device(device);
  const OutsideCapture outside_capture;
  void* memory = nullptr;
  require("aclrtMalloc", &memory, size, kHugePagesFirst);
  try {
    require("aclrtMemcpy", memory, size, host, size, kHostToDevice);
  } catch (...) {
    attempt("aclrtFree", memory);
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
  if (!copy) copy = upload(device, host, size);
  return copy;
}

}  // namespace uo::cann
