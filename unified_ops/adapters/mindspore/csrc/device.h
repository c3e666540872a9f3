// The device that the extension runs ops on, and what it lends to a kernel.
#ifndef UNIFIED_OPS_MINDSPORE_DEVICE_H_
#define UNIFIED_OPS_MINDSPORE_DEVICE_H_

#include <atomic>

#include "node.h"
#include "utils/ms_context.h"

namespace uo::mindspore_bridge {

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

// MindSpore's memory on its target. It is set along with the graph primitives.
struct Pool {
  void* (*allocate)(size_t bytes, uint32_t stream_id);
  void (*free)(void* block);
};
inline Pool pool;

// One launch. Under the simulator it takes the Ascend path, with MindSpore's CPU target beneath it.
class Launch {
 public:
  static UoDevice device(bool ascend) {
    if (!ascend) return {};
    return {UO_DEVICE_ASCEND, static_cast<int32_t>(setting(mindspore::MS_CTX_DEVICE_ID))};
  }

  static const std::string& target() {
    return mindspore::MsContext::GetInstance()->get_param<std::string>(
        mindspore::MS_CTX_DEVICE_TARGET);
  }

  Launch(UoDevice device, void* stream, uint32_t stream_id)
      : context(bridge::context_for(setting(mindspore::MS_CTX_RUNTIME_NUM_THREADS))),
        stream_id_(stream_id) {
    if (device.type != UO_DEVICE_ASCEND) return;
    target_ = target();
    if (simulated()) check_acl("aclrtSetDevice", acl<int(int)>("aclrtSetDevice")(device.index));
    context.stream = simulated() ? nullptr : stream;
    context.user = this;
    context.workspace = [](UoContext* context, size_t bytes) -> void* {
      try {
        return static_cast<Launch*>(context->user)->allocate(bytes);
      } catch (const std::exception&) {
        return nullptr;
      }
    };
  }

  // The pool hands a block out again only for later work on the same stream.
  ~Launch() {
    if (simulated()) acl<int(void*)>("aclrtSynchronizeStream")(nullptr);
    for (void* block : blocks_) pool.free(block);
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (target_.empty()) return void(std::memcpy(to, from, bytes));
    constexpr int kDeviceToDevice = 3;
    static const auto copy =
        acl<int(void*, size_t, const void*, size_t, int, void*)>("aclrtMemcpyAsync");
    check_acl("aclrtMemcpyAsync", copy(to, bytes, from, bytes, kDeviceToDevice, context.stream));
  }

  UoContext context;

 private:
  static uint32_t setting(mindspore::MsCtxParam name) {
    return mindspore::MsContext::GetInstance()->get_param<uint32_t>(name);
  }

  // The CPU's ops know nothing of the simulator's stream, so each launch waits for it.
  bool simulated() const { return target_ == "CPU"; }

  void* allocate(size_t bytes) {
    blocks_.reserve(blocks_.size() + 1);
    // Ascend's pool aligns its blocks, but that of the CPU does not.
    constexpr size_t kAlignment = 64;
    char* block = static_cast<char*>(pool.allocate(bytes + kAlignment, stream_id_));
    if (block) blocks_.push_back(block);
    return block + -reinterpret_cast<uintptr_t>(block) % kAlignment;
  }

  uint32_t stream_id_;
  std::string target_;
  std::vector<void*> blocks_;
};

// Defines the graph primitives of kernel_mod.cpp, for MindSpore's CPU or its Ascend target.
void register_kernel_mods(bool on_ascend);

}  // namespace uo::mindspore_bridge

#endif  // UNIFIED_OPS_MINDSPORE_DEVICE_H_
