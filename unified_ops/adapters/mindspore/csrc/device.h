// What the fast path needs from a device. Each device has a library for it, such as ascend.cpp.
#pragma once

#include <functional>

#include "node.h"

namespace uo::mindspore_bridge {

inline UoDevice current_device(int32_t type) {
  return {type, static_cast<int32_t>(setting(mindspore::MS_CTX_DEVICE_ID))};
}

inline UoDevice ascend() { return current_device(UO_DEVICE_ASCEND); }

// The launches of one call. They wait here until MindSpore's launch queue reaches the call.
class Deferred {
 public:
  Deferred() = default;
  Deferred(const Deferred&) = delete;
  ~Deferred() {
    for (const UoLaunch& work : works_) work.release(work.closure);
  }

  const char* add(const UoLaunch& work) noexcept try {
    works_.push_back(work);
    return nullptr;
  } catch (const std::bad_alloc&) {
    work.release(work.closure);
    return "there was no memory to queue a launch";
  }

  void run(const UoOp& op, void* stream) {
    for (; !works_.empty(); works_.erase(works_.begin())) {
      const UoLaunch& work = works_.front();
      if (const char* problem = work.run(work.closure, stream)) {
        throw bridge::Failure(UO_RUNTIME_ERROR, std::string(op.name) + ": " + problem);
      }
      work.release(work.closure);
    }
  }

 private:
  std::vector<UoLaunch> works_;
};

using Work = std::function<void(UoContext&)>;

// Runs a kernel on the backend thread. True if its launches were left in `deferred`.
using RunOnDevice = bool(const Work& work, void* stream, uint32_t stream_id, Deferred& deferred);

}  // namespace uo::mindspore_bridge
