// Device memory and pinned host memory. A block is poisoned when it is allocated and when it is
// freed, and is followed by guard bytes.
#include <aclsim.h>
#include <sys/mman.h>
#include <unistd.h>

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
constexpr size_t kDeviceBytes = size_t{32} << 30;
// Freed blocks keep their addresses for a while, so that a stale pointer is recognised.
constexpr size_t kQuarantineBytes = size_t{32} << 20;
constexpr size_t kQuarantineBlocks = 4096;
// From this size on, memory is poisoned by mapping a file of poison over it, copy on write. So a
// framework's pool of gigabytes, or a workspace of 16 MiB, costs only the pages that are written.
constexpr size_t kMappedBytes = size_t{1} << 20;
constexpr size_t kPoisonFileBytes = size_t{16} << 20;

struct Heap {
  std::mutex mutex;
  std::map<const char*, std::shared_ptr<Block>> blocks;
  std::deque<const char*> quarantine;
  size_t quarantined_bytes = 0;
  std::map<int, size_t> live_bytes;  // by device
};

size_t with_guard(size_t size) { return (size + 2 * kAlignment - 1) / kAlignment * kAlignment; }

int poison_file() {
  static const int file = [] {
    const int made = memfd_create("aclsim-poison", MFD_CLOEXEC);
    const std::vector<unsigned char> bytes(kPoisonFileBytes, kPoison);
    return write(made, bytes.data(), bytes.size()) == ssize_t{kPoisonFileBytes} ? made : -1;
  }();
  return file;
}

// The range must be inside a mapping that this file made.
void poison_pages(char* start, size_t bytes) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  char* const end = start + bytes;
  char* at = start + -reinterpret_cast<uintptr_t>(start) % page;
  std::memset(start, kPoison, at - start);
  while (static_cast<size_t>(end - at) >= page) {
    // The file offset follows from the address, so that Linux can merge adjacent mappings again.
    const size_t offset = reinterpret_cast<uintptr_t>(at) % kPoisonFileBytes;
    const size_t length = std::min<size_t>((end - at) / page * page, kPoisonFileBytes - offset);
    const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (mmap(at, length, PROT_READ | PROT_WRITE, flags, poison_file(), offset) == MAP_FAILED) break;
    at += length;
  }
  std::memset(at, kPoison, end - at);
}

char* poisoned_memory(size_t bytes) {
  if (bytes < kMappedBytes) {
    void* base = std::aligned_alloc(kAlignment, bytes);
    return base ? static_cast<char*>(std::memset(base, kPoison, bytes)) : nullptr;
  }
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  poison_pages(static_cast<char*>(base), bytes);
  return static_cast<char*>(base);
}

int allocate(const std::string& function, void** address, size_t size, int device) {
  if (!address || size == 0) {
    return refuse(ACL_ERROR_INVALID_PARAM, function + ": a null pointer, or a size of 0");
  }
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  const bool fits = size <= kDeviceBytes - heap.live_bytes[device];
  char* base = fits ? poisoned_memory(with_guard(size)) : nullptr;
  if (!base) {
    return refuse(ACL_ERROR_RT_MEMORY_ALLOCATION,
                  function + ": out of memory for " + std::to_string(size) + " bytes");
  }
  heap.blocks[base] = std::make_shared<Block>(base, size, device);
  heap.live_bytes[device] += size;
  *address = base;
  return 0;
}

void quarantine(Heap& heap, const Block& block) {
  heap.quarantine.push_back(block.base);
  // A mapped block holds no pages once it is poisoned.
  const auto weight = [](const Block& each) { return std::min(each.size, kMappedBytes); };
  heap.quarantined_bytes += weight(block);
  while (heap.quarantine.size() > kQuarantineBlocks || heap.quarantined_bytes > kQuarantineBytes) {
    auto oldest = heap.blocks.extract(heap.quarantine.front());
    heap.quarantined_bytes -= weight(*oldest.mapped());
    heap.quarantine.pop_front();
  }
}

int release(const std::string& function, void* address, bool on_device) {
  const std::shared_ptr<Block> block = find_block(address);
  if (!block || block->base != address || block->on_device() != on_device ||
      block->freed.exchange(true)) {
    return violation(ACL_ERROR_RT_PARAM_INVALID,
                     function + ": the address was freed already, or is not one from aclrtMalloc" +
                         (on_device ? "" : "Host"));
  }
  if (std::any_of(block->base + block->size, block->base + with_guard(block->size),
                  [](unsigned char byte) { return byte != kPoison; })) {
    violation(0, function + ": something wrote past the end of an allocation of " +
                     std::to_string(block->size) + " bytes");
  }
  poison(block->base, block->size);
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  heap.live_bytes[block->device] -= block->size;
  quarantine(heap, *block);
  return 0;
}

}  // namespace

Block::~Block() {
  with_guard(size) < kMappedBytes ? std::free(base) : void(munmap(base, with_guard(size)));
}

std::shared_ptr<Block> find_block(const void* address) {
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  const auto* byte = static_cast<const char*>(address);
  auto after = heap.blocks.upper_bound(byte);
  if (after == heap.blocks.begin()) return nullptr;
  const auto& block = (--after)->second;
  return byte < block->base + with_guard(block->size) ? block : nullptr;
}

void poison(void* address, size_t bytes) {
  if (bytes >= kMappedBytes && find_block(address)) {
    poison_pages(static_cast<char*>(address), bytes);
  } else {
    std::memset(address, kPoison, bytes);
  }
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
  if (int status = enter(__func__)) return status;
  if (current_device() < 0) {
    return refuse(ACL_ERROR_RT_CONTEXT_NULL, "aclrtMalloc: this thread has no device");
  }
  return allocate(__func__, devPtr, size, current_device());
}

aclError aclrtMallocAlign32(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return aclrtMalloc(devPtr, size, policy);
}

aclError aclrtFree(void* devPtr) {
  if (int status = enter(__func__)) return status;
  if (!devPtr) return refuse(ACL_ERROR_INVALID_PARAM, "aclrtFree: a null pointer");
  return release(__func__, devPtr, true);
}

aclError aclsimFreeAsync(void* devPtr, aclrtStream stream) {
  if (int status = enter(__func__)) return status;
  return when_passed(__func__, stream, [=] { release("aclsimFreeAsync", devPtr, true); });
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  if (int status = enter(__func__)) return status;
  return allocate(__func__, hostPtr, size, Block::kPinned);
}

aclError aclrtFreeHost(void* hostPtr) {
  if (int status = enter(__func__)) return status;
  return release(__func__, hostPtr, false);
}

ACLSIM_EXPORT aclError aclrtGetMemInfo(int, size_t* free, size_t* total) {
  if (int status = need_device(__func__)) return status;
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  *total = kDeviceBytes;
  *free = kDeviceBytes - heap.live_bytes[current_device()];
  return 0;
}

ACLSIM_EXPORT uint64_t aclsimMemoryInUse() {
  auto& heap = immortal<Heap>();
  std::lock_guard lock(heap.mutex);
  uint64_t bytes = 0;
  for (const auto& [device, live] : heap.live_bytes) bytes += device == Block::kPinned ? 0 : live;
  return bytes;
}
