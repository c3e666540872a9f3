// An allocator for large results, which reuses a freed block for the next result of the same size.
//
// Frameworks use posix_memalign, which asks for more than the size that was just freed. It
// therefore cycles through several blocks, and they crowd the cache. Plain malloc reuses the block.
//
// For the largest blocks, malloc maps new pages every time, and zeroing them takes longer than most
// kernels. So a freed block stays mapped here for one second. The system may reclaim its pages
// meanwhile, but not its address range, so no block is kept if address space is limited.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime.h"

namespace uo::runtime {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kKept = std::chrono::seconds(1);
constexpr size_t kPage = 64 << 10;  // The largest ordinary page.

// The header of a mapped result. It is in the page before the data, which is never reclaimed.
struct Block {
  size_t bytes;
  Clock::time_point freed;
  Block* next;

  static Block* of(void* data) {
    return reinterpret_cast<Block*>(static_cast<char*>(data) - kPage);
  }
  char* data() { return reinterpret_cast<char*>(this) + kPage; }
};

Block* map(size_t bytes) {
  const size_t padded = kPage + bytes + kHugePage;
  void* mapped = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* begin = static_cast<char*>(mapped);
  const size_t before = -reinterpret_cast<uintptr_t>(begin + kPage) % kHugePage;
  if (before) munmap(begin, before);
  munmap(begin + before + kPage + bytes, kHugePage - before);
  Block* block = new (begin + before) Block{bytes, {}, nullptr};
  madvise(block->data(), bytes, MADV_HUGEPAGE);
  return block;
}

void unmap_all(Block* block) {
  while (Block* each = block) {
    block = each->next;
    munmap(each, kPage + each->bytes);
  }
}

bool forbids_overcommit() {
  FILE* file = std::fopen("/proc/sys/vm/overcommit_memory", "re");
  if (!file) return false;
  const bool forbids = std::fgetc(file) == '2';
  std::fclose(file);
  return forbids;
}

const bool is_overcommit_forbidden = forbids_overcommit();

// Whether a mapping counts against a limit even when it has no pages. A spare block could then make
// the framework's next allocation fail. Not cached, since a process may change its limits.
bool mappings_are_limited() {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return true;
  }
  return is_overcommit_forbidden;
}

class Spares {
 public:
  // Takes a spare block of exactly this size. If there is none, frees all spares, so that they
  // never raise the peak memory of our results.
  Block* take(size_t bytes) {
    std::unique_lock lock(mutex_);
    for (Block** link = &newest_; *link; link = &(*link)->next) {
      if ((*link)->bytes == bytes) return std::exchange(*link, (*link)->next);
    }
    lock.unlock();
    clear();
    return nullptr;
  }

  void clear() {
    std::unique_lock lock(mutex_);
    Block* all = std::exchange(newest_, nullptr);
    lock.unlock();
    unmap_all(all);
  }

  bool keep(Block* block) try {
    const std::lock_guard lock(mutex_);
    if (!is_swept_) std::thread([this] { sweep(); }).detach();
    is_swept_ = true;
    block->freed = Clock::now();
    block->next = std::exchange(newest_, block);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  void before_fork() { mutex_.lock(); }
  void in_parent() { mutex_.unlock(); }
  void in_child() {
    unmap_all(std::exchange(newest_, nullptr));
    is_swept_ = false;
    mutex_.unlock();
  }

 private:
  void sweep() {
    for (bool more = true; more;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      std::unique_lock lock(mutex_);
      Block** link = &newest_;
      while (*link && Clock::now() - (*link)->freed < kKept) link = &(*link)->next;
      Block* expired = std::exchange(*link, nullptr);
      more = is_swept_ = newest_ != nullptr;
      lock.unlock();
      unmap_all(expired);
    }
  }

  std::mutex mutex_;
  Block* newest_ = nullptr;
  bool is_swept_ = false;
};

// Never destroyed: a tensor may be freed after every destructor has run.
Spares& spares = *new Spares;
[[maybe_unused]] const int spares_watch_forks = pthread_atfork(
    [] { spares.before_fork(); }, [] { spares.in_parent(); }, [] { spares.in_child(); });

// The pointer that malloc returned, stored just before `data`. For a Block that word is zero.
void*& origin_of(void* data) { return static_cast<void**>(data)[-1]; }

void* from_malloc(size_t bytes) {
  // Start on a page boundary, to avoid 4K aliasing: a load waits for an earlier store whose address
  // has the same lowest twelve bits. A loop can take twice as long if its result's offset in a page
  // is just past an input's, as happens with neighbouring blocks. Offset zero is never past
  // another.
  constexpr size_t kAlignment = 4096;
  char* origin = static_cast<char*>(std::malloc(bytes + kAlignment));
  if (!origin) return nullptr;
  void* data = origin + kAlignment - reinterpret_cast<uintptr_t>(origin) % kAlignment;
  origin_of(data) = origin;
  return data;
}

}  // namespace

std::atomic<bool> tunes_large_results{true};

void* allocate_large(size_t bytes) noexcept {
  if (!tunes_large_results) return nullptr;
  if (bytes < kMappedAfresh) return from_malloc(bytes);
  if (bytes > SIZE_MAX / 2) return nullptr;
  bytes = (bytes + kPage - 1) / kPage * kPage;
  Block* block = spares.take(bytes);
  if (!block) block = map(bytes);
  return block ? block->data() : nullptr;
}

void free_large(void* data) noexcept {
  if (void* origin = origin_of(data)) return std::free(origin);
  Block* block = Block::of(data);
  block->next = nullptr;
  if (mappings_are_limited()) {
    spares.clear();
  } else if (madvise(data, block->bytes, MADV_FREE) == 0 && spares.keep(block)) {
    return;
  }
  unmap_all(block);
}

}  // namespace uo::runtime
