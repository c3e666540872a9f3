// Device memory: poisoned when fresh and when freed, with a guard behind each allocation.
#include <aclsim.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "runtime.h"

namespace aclsim {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kLargestAllocation = size_t{64} << 30;
// Freed blocks keep their addresses for a while, so that a stale pointer is recognised.
constexpr size_t kQuarantineBytes = size_t{32} << 20;
constexpr size_t kQuarantineBlocks = 4096;

struct Heap {
  std::mutex mutex;
  std::map<const char*, std::shared_ptr<Block>> blocks;
  std::deque<const char*> quarantine;
  size_t quarantined_bytes = 0;
  size_t live_bytes = 0;
};

size_t with_guard(size_t size) { return (size + 2 * kAlignment - 1) / kAlignment * kAlignment; }

void quarantine(Heap& heap, const Block& block) {
  heap.quarantine.push_back(block.base);
  heap.quarantined_bytes += block.size;
  while (heap.quarantine.size() > kQuarantineBlocks ||
         (heap.quarantined_bytes > kQuarantineBytes && heap.quarantine.size() > 1)) {
    auto oldest = heap.blocks.extract(heap.quarantine.front());
    heap.quarantined_bytes -= oldest.mapped()->size;
    heap.quarantine.pop_front();
  }
}

int release(const std::string& function, void* address) {
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  const auto found = heap.blocks.find(static_cast<char*>(address));
  if (found == heap.blocks.end() || found->second->freed.exchange(true)) {
    return violation(ACL_ERROR_RT_PARAM_INVALID,
                     function + ": the address was freed already, or is not one from aclrtMalloc");
  }
  Block& block = *found->second;
  if (std::any_of(block.base + block.size, block.base + with_guard(block.size),
                  [](unsigned char byte) { return byte != kPoison; })) {
    violation(0, function + ": something wrote past the end of an allocation of " +
                     std::to_string(block.size) + " bytes");
  }
  std::memset(block.base, kPoison, block.size);
  heap.live_bytes -= block.size;
  quarantine(heap, block);
  return 0;
}

int check_copy(const std::string& function, void* dst, size_t capacity, const void* src,
               size_t count) {
  if (int status = enter(function)) return status;
  if (count > capacity || (count > 0 && (!dst || !src))) {
    return refuse(ACL_ERROR_RT_PARAM_INVALID, function + ": a null pointer, or count > destMax");
  }
  return 0;
}

}  // namespace

Block::~Block() { std::free(base); }

std::shared_ptr<Block> find_block(const void* address) {
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  const auto* byte = static_cast<const char*>(address);
  auto after = heap.blocks.upper_bound(byte);
  if (after == heap.blocks.begin()) return nullptr;
  const auto& block = (--after)->second;
  return byte < block->base + with_guard(block->size) ? block : nullptr;
}

std::string misuse(const Block& block, const Access& access) {
  if (block.freed) return access.what + " is in memory that has been freed";
  const size_t start = static_cast<const char*>(access.address) - block.base;
  if (start <= block.size && access.bytes <= block.size - start) return {};
  return access.what + " spans " + std::to_string(access.bytes) + " bytes from byte " +
         std::to_string(start) + " of an allocation of " + std::to_string(block.size);
}

}  // namespace aclsim

using namespace aclsim;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy) {
  if (int status = enter("aclrtMalloc")) return status;
  if (current_device() < 0) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtMalloc: this thread has no device");
  }
  if (!devPtr || size == 0) {
    return refuse(ACL_ERROR_INVALID_PARAM, "aclrtMalloc: a null pointer, or a size of 0");
  }
  auto block = std::make_shared<Block>();
  if (size <= kLargestAllocation) {
    block->base = static_cast<char*>(std::aligned_alloc(kAlignment, with_guard(size)));
  }
  if (!block->base) {
    return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION,
                  "aclrtMalloc: out of memory for " + std::to_string(size) + " bytes");
  }
  block->size = size;
  block->device = current_device();
  *devPtr = std::memset(block->base, kPoison, with_guard(size));
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  heap.live_bytes += size;
  heap.blocks[block->base] = block;
  return 0;
}

aclError aclrtFree(void* devPtr) {
  if (int status = enter("aclrtFree")) return status;
  if (!devPtr) return refuse(ACL_ERROR_INVALID_PARAM, "aclrtFree: a null pointer");
  return release("aclrtFree", devPtr);
}

aclError aclsimFreeAsync(void* devPtr, aclrtStream stream) {
  if (int status = enter("aclsimFreeAsync")) return status;
  return when_passed("aclsimFreeAsync", stream, [=] { release("aclsimFreeAsync", devPtr); });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind) {
  if (int status = check_copy("aclrtMemcpy", dst, destMax, src, count)) return status;
  if (count == 0) return 0;
  for (const Access& access : {Access{"dst", dst, count}, Access{"src", src, count}}) {
    const auto block = find_block(access.address);
    const std::string problem = block ? misuse(*block, access) : "";
    if (!problem.empty()) return violation(ACL_ERROR_RT_PARAM_INVALID, "aclrtMemcpy: " + problem);
  }
  std::memmove(dst, src, count);
  return 0;
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind,
                          aclrtStream stream) {
  if (int status = check_copy("aclrtMemcpyAsync", dst, destMax, src, count)) return status;
  if (count == 0) return 0;
  return enqueue("aclrtMemcpyAsync", stream, {{"dst", dst, count}, {"src", src, count}},
                 [=] { std::memmove(dst, src, count); });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  if (int status = check_copy("aclrtMemsetAsync", devPtr, maxCount, devPtr, count)) return status;
  if (count == 0) return 0;
  return enqueue("aclrtMemsetAsync", stream, {{"devPtr", devPtr, count}},
                 [=] { std::memset(devPtr, value, count); });
}

ACLSIM_EXPORT uint64_t aclsimMemoryInUse() {
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  return heap.live_bytes;
}
