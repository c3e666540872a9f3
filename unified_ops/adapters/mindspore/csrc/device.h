// The device that the extension runs ops on, and what it lends to a kernel.
#ifndef UNIFIED_OPS_MINDSPORE_DEVICE_H_
#define UNIFIED_OPS_MINDSPORE_DEVICE_H_

#include <algorithm>

#include "node.h"
#include "utils/ms_context.h"

namespace uo::mindspore_bridge {

// A build for the CPU target takes the Ascend path only under the simulator.
#ifdef UO_ASCEND_TARGET
constexpr bool kAscendTarget = true;
#else
constexpr bool kAscendTarget = false;
#endif

inline TypeIds type_ids;

template <class Function>
Function* acl(const char* name) {
  using Find = void*(const char*);
  void* found = bridge::loaded_symbol<Find>(UO_RUNTIME_LIBRARY, "uo_acl_runtime_symbol")(name);
  if (!found) throw bridge::Failure(UO_RUNTIME_ERROR, std::string("CANN has no ") + name);
  return reinterpret_cast<Function*>(found);
}

inline void check_acl(const char* what, int status) {
  if (status == 0) return;
  const char* text = acl<const char*()>("aclGetRecentErrMsg")();
  throw bridge::Failure(UO_RUNTIME_ERROR, std::string(what) + " failed with status " +
                                              std::to_string(status) + ". " + (text ? text : ""));
}

// MindSpore gives no storage shape for a tiled tensor, and ACLNN cannot read one without it.
inline void require_plain(const UoOp& op, const std::string& format) {
  for (const char* plain : {"DefaultFormat", "ND", "NCHW", "NHWC", "NCDHW", "NC", "NCL"}) {
    if (format == plain) return;
  }
  throw bridge::Failure(UO_VALUE_ERROR, std::string(op.name) +
                                            ": a tensor has the private format " + format +
                                            ". In MindSpore, convert it to ND first");
}

// What MindSpore has on its target. It is set along with the graph primitives.
struct Resources {
  void* (*allocate)(size_t bytes, uint32_t stream_id);
  void (*free)(void* block);
  // Gives this thread the device, and the stream's limit on cores, which a first phase reads.
  void (*bind_thread)(uint32_t stream_id);
};
inline Resources resources;

// A call's launches, kept for their turn in MindSpore's launch queue.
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

// What one call of a kernel is lent.
class Launch {
 public:
  static UoDevice device(bool ascend) {
    if (!ascend) return {};
    return {UO_DEVICE_ASCEND, static_cast<int32_t>(setting(mindspore::MS_CTX_DEVICE_ID))};
  }

  // The room that a workspace takes. Ascend's pool aligns its blocks, but that of the CPU does not.
  static size_t padded(size_t bytes) {
    const size_t blocks = (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment;
    return (blocks + !kAscendTarget) * kAlignment;
  }

  Launch(UoDevice device, void* stream, uint32_t stream_id)
      : context(bridge::context_for(setting(mindspore::MS_CTX_RUNTIME_NUM_THREADS))),
        simulated_(!kAscendTarget && device.type == UO_DEVICE_ASCEND),
        stream_id_(stream_id) {
    if (device.type != UO_DEVICE_ASCEND) return;
    if (simulated_) check_acl("aclrtSetDevice", acl<int(int)>("aclrtSetDevice")(device.index));
    context.stream = simulated_ ? nullptr : stream;
    context.user = this;
    context.workspace = [](UoContext* context, size_t bytes) -> void* {
      try {
        return static_cast<Launch*>(context->user)->allocate(padded(bytes));
      } catch (const std::exception&) {
        return nullptr;
      }
    };
  }

  // The pool hands a block out again only for later work on the same stream.
  ~Launch() {
    // The CPU's ops know nothing of the simulator's stream, so each launch waits for it.
    if (simulated_) acl<int(void*)>("aclrtSynchronizeStream")(nullptr);
    for (void* block : borrowed_) resources.free(block);
  }

  void defer_to(Deferred& deferred) {
    deferred_ = &deferred;
    context.launch = [](UoContext* context, const UoLaunch* work) {
      return static_cast<Launch*>(context->user)->deferred_->add(*work);
    };
  }

  // Workspaces come from this memory while it lasts, and only then from the pool.
  void reserve(void* memory, size_t bytes) {
    reserved_ = static_cast<char*>(memory);
    bytes_left_ = bytes;
  }

  bool has_borrowed() const { return !borrowed_.empty(); }

  void copy(void* to, const void* from, size_t bytes) const {
    constexpr int kDeviceToDevice = 3;
    static const auto copy =
        acl<int(void*, size_t, const void*, size_t, int, void*)>("aclrtMemcpyAsync");
    check_acl("aclrtMemcpyAsync", copy(to, bytes, from, bytes, kDeviceToDevice, context.stream));
  }

  UoContext context;

 private:
  static constexpr size_t kAlignment = 512;

  static uint32_t setting(mindspore::MsCtxParam name) {
    return mindspore::MsContext::GetInstance()->get_param<uint32_t>(name);
  }

  void* allocate(size_t bytes) {
    char* block = reserved_;
    if (bytes <= bytes_left_) {
      reserve(reserved_ + bytes, bytes_left_ - bytes);
    } else {
      borrowed_.reserve(borrowed_.size() + 1);
      block = static_cast<char*>(resources.allocate(bytes, stream_id_));
      if (block) borrowed_.push_back(block);
    }
    return simulated_ ? block + -reinterpret_cast<uintptr_t>(block) % kAlignment : block;
  }

  const bool simulated_;
  const uint32_t stream_id_;
  Deferred* deferred_ = nullptr;
  char* reserved_ = nullptr;
  size_t bytes_left_ = 0;
  std::vector<void*> borrowed_;
};

// Defines the graph primitives of kernel_mod.cpp.
void register_kernel_mods();

// Whether the graph that is being compiled goes to the GE backend.
bool compiles_for_ge();

}  // namespace uo::mindspore_bridge

#endif  // UNIFIED_OPS_MINDSPORE_DEVICE_H_
