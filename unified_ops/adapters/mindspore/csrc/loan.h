// Lends MindSpore's stream, and workspaces from its memory pool, to a kernel on a device.
#pragma once

#include <algorithm>

#include "device.h"

namespace uo::mindspore_bridge {

// The library that includes this file defines these two.
void* allocate_block(size_t bytes, uint32_t stream_id);
void free_block(void* block);

// The stream and the workspaces of one call.
class Loan {
 public:
  static constexpr size_t kAlignment = 512;

  // The size of a workspace, rounded up to the alignment.
  static size_t padded(size_t bytes) {
    return (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  }

  Loan(void* stream, uint32_t stream_id) : context(plain_context()), stream_id_(stream_id) {
    context.stream = stream;
    context.user = this;
    context.workspace = [](UoContext* context, size_t bytes) -> void* {
      try {
        return static_cast<Loan*>(context->user)->allocate(padded(bytes));
      } catch (const std::exception&) {
        return nullptr;
      }
    };
  }

  // Freeing is safe before the kernel ends: the pool reuses a block only for later work on the same
  // stream.
  ~Loan() {
    for (void* block : borrowed_) free_block(block);
  }

  void defer_to(Deferred& deferred) {
    deferred_ = &deferred;
    context.launch = [](UoContext* context, const UoLaunch* work) {
      return static_cast<Loan*>(context->user)->deferred_->add(*work);
    };
  }

  // Workspaces are taken from this memory first. When it is used up, they come from the pool.
  void reserve(void* memory, size_t bytes) {
    reserved_ = static_cast<char*>(memory);
    bytes_left_ = bytes;
  }

  bool has_borrowed() const { return !borrowed_.empty(); }

  UoContext context;

 private:
  void* allocate(size_t bytes) {
    if (bytes <= bytes_left_) {
      bytes_left_ -= bytes;
      return std::exchange(reserved_, reserved_ + bytes);
    }
    borrowed_.reserve(borrowed_.size() + 1);
    void* block = allocate_block(bytes, stream_id_);
    return block ? borrowed_.emplace_back(block) : nullptr;
  }

  const uint32_t stream_id_;
  Deferred* deferred_ = nullptr;
  char* reserved_ = nullptr;
  size_t bytes_left_ = 0;
  std::vector<void*> borrowed_;
};

}  // namespace uo::mindspore_bridge
