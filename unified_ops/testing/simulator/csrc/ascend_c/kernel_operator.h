// Part of Ascend C's vector API, for the host's compiler. The cores of a launch run one after
// another, in reverse order, and each instruction is complete when it returns. This checks tiling,
// tails and the use of buffers. It does not check the synchronisation of a core's pipelines.
#pragma once

#include <aclsim.h>
#include <unified_ops/kernel/dtype.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define __global__
#define __aicore__
#define __vector__
#define __gm__
#define GM_ADDR uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(type) static_cast<void>(0)

using half = uo::Float16;
using bfloat16_t = uo::BFloat16;
enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace aclsim::ascend_c {

constexpr size_t kBlock = 32, kUnifiedBuffer = 192 << 10;  // Bytes, as on Atlas A2.

inline thread_local int64_t core = 0, cores = 0;

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::logic_error(problem);
}

// What `kernel<<<cores, nullptr, stream>>>` becomes.
template <class... Parameters>
auto launch(const char* name, void (*kernel)(Parameters...), uint32_t count, void*, void* stream) {
  return [=](Parameters... arguments) {
    using Work = std::function<void()>;
    // It is never freed, since a captured graph may run it again.
    auto* work = new Work([=] {
      try {
        require(count >= 1 && count <= 65535, "a launch needs 1 to 65535 cores");
        for (cores = count, core = cores - 1; core >= 0; --core) kernel(arguments...);
      } catch (const std::logic_error& error) {
        aclsimViolation(
            (name + (", on core " + std::to_string(core)) + ": " + error.what()).c_str());
      }
    });
    aclsimLaunch([](void* each) { (*static_cast<Work*>(each))(); }, work, stream);
  };
}

// The elements from some position to the end of their buffer.
template <class T>
class Span {
 public:
  // The next `count` elements.
  T* take(uint64_t count, const char* problem) const {
    require(count <= size_, problem);
    return data_;
  }
  T GetValue(uint64_t index) const { return take(index + 1, "GetValue is out of range")[index]; }
  void SetValue(uint64_t index, T value) const {
    take(index + 1, "SetValue is out of range")[index] = value;
  }
  uint64_t GetSize() const { return size_; }

 protected:
  template <class Tensor>
  Tensor from(uint64_t offset) const {
    Tensor rest;
    rest.data_ = take(offset, "an offset is beyond the end of its tensor") + offset;
    rest.size_ = size_ - offset;
    return rest;
  }

  T* data_ = nullptr;
  uint64_t size_ = 0;
};

// A buffer in a core's own memory. All bits set is a NaN in every floating-point dtype.
struct Buffer {
  struct alignas(kBlock) Block {
    uint8_t bytes[kBlock];
  };
  std::vector<Block> blocks;
  bool in_use = false;

  void poison() { std::memset(blocks.data(), 0xFF, blocks.size() * kBlock); }
};

}  // namespace aclsim::ascend_c

namespace AscendC {

namespace detail = aclsim::ascend_c;

enum class TPosition { VECIN, VECOUT, VECCALC };
using QuePosition = TPosition;
enum class RoundMode { CAST_NONE, CAST_RINT };

inline int64_t GetBlockIdx() { return detail::core; }
inline int64_t GetBlockNum() { return detail::cores; }
template <pipe_t>
void PipeBarrier() {}

// An out-of-bounds access is detected only if SetGlobalBuffer was given a size.
template <class T>
struct GlobalTensor : detail::Span<T> {
  void SetGlobalBuffer(T* data, uint64_t size = UINT64_MAX) {
    this->data_ = data, this->size_ = size;
  }
  GlobalTensor operator[](uint64_t offset) const {
    return this->template from<GlobalTensor>(offset);
  }
};

template <class T>
struct LocalTensor : detail::Span<T> {
  LocalTensor() = default;
  explicit LocalTensor(detail::Buffer& buffer) {
    this->data_ = reinterpret_cast<T*>(buffer.blocks.data());
    this->size_ = buffer.blocks.size() * detail::kBlock / sizeof(T);
  }
  LocalTensor operator[](uint64_t offset) const { return this->template from<LocalTensor>(offset); }

  // The operand of an instruction.
  T* operand(uint64_t count) const {
    T* data = this->take(count, "an instruction reaches beyond the end of a local tensor");
    detail::require(reinterpret_cast<uintptr_t>(data) % detail::kBlock == 0,
                    "a local tensor does not start on a block of 32 bytes");
    return data;
  }
};

template <TPosition, int32_t kDepth>
class TQue {
 public:
  template <class T>
  LocalTensor<T> AllocTensor() {
    const auto is_free = [](const detail::Buffer& each) { return !each.in_use; };
    const auto found = std::find_if(buffers_.begin(), buffers_.end(), is_free);
    detail::require(found != buffers_.end(), "AllocTensor finds no free buffer in its queue");
    found->in_use = true;
    found->poison();
    return LocalTensor<T>(*found);
  }
  template <class T>
  void EnQue(const LocalTensor<T>& tensor) {
    detail::require(waiting_.size() < kDepth, "EnQue finds its queue full");
    waiting_.push_back(&buffer_of(tensor));
  }
  template <class T>
  LocalTensor<T> DeQue() {
    detail::require(!waiting_.empty(), "DeQue finds its queue empty");
    const LocalTensor<T> tensor(*waiting_.front());
    waiting_.pop_front();
    return tensor;
  }
  template <class T>
  void FreeTensor(LocalTensor<T>& tensor) {
    detail::Buffer& buffer = buffer_of(tensor);
    buffer.in_use = false;
    buffer.poison();
  }

 private:
  friend class TPipe;

  template <class T>
  detail::Buffer& buffer_of(const LocalTensor<T>& tensor) {
    for (detail::Buffer& each : buffers_) {
      if (each.in_use && static_cast<void*>(each.blocks.data()) == tensor.operand(0)) return each;
    }
    throw std::logic_error("a queue is given a tensor that it has not allocated");
  }

  std::vector<detail::Buffer> buffers_;
  std::deque<detail::Buffer*> waiting_;
};

template <TPosition>
class TBuf {
 public:
  template <class T>
  LocalTensor<T> Get() {
    return LocalTensor<T>(buffer_);
  }

 private:
  friend class TPipe;
  detail::Buffer buffer_;
};

class TPipe {
 public:
  template <TPosition kPosition, int32_t kDepth>
  void InitBuffer(TQue<kPosition, kDepth>& queue, uint8_t count, uint32_t bytes) {
    queue.buffers_.resize(count);
    for (detail::Buffer& each : queue.buffers_) reserve(each, bytes);
  }
  template <TPosition kPosition>
  void InitBuffer(TBuf<kPosition>& scratch, uint32_t bytes) {
    reserve(scratch.buffer_, bytes);
  }

 private:
  void reserve(detail::Buffer& buffer, size_t bytes) {
    const size_t blocks = (bytes + detail::kBlock - 1) / detail::kBlock;
    detail::require(blocks > 0, "InitBuffer is given no bytes");
    used_ += blocks * detail::kBlock;
    detail::require(used_ <= detail::kUnifiedBuffer, "the buffers exceed a core's 192 KiB");
    buffer.blocks.resize(blocks);
    buffer.poison();
  }

  size_t used_ = 0;
};

}  // namespace AscendC

#include "instructions.h"
