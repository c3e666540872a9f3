#include "threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace uo::runtime {
namespace {

// How long an idle worker spins. Long enough to catch the next of several consecutive calls, and
// short enough to leave the cores to the framework's own pool between calls.
constexpr std::chrono::microseconds kSpin{50};

template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

class Pool {
 public:
  // Returns false if another call is using the pool.
  bool try_run(int32_t threads, int32_t count, UoTask task, void* closure) {
    if (busy_.exchange(true)) return false;
    grow(threads - 1);
    Job job{task, closure, count};
    {
      const std::lock_guard lock(mutex_);
      job_ = &job;
      openings_ = threads - 1;
    }
    for (int32_t i = 1; i < threads; ++i) work_.notify_one();
    job.work();
    {
      const std::lock_guard lock(mutex_);
      openings_ = 0;
    }
    const auto finished = [&] { return helpers_ == 0; };
    if (!spin_until(finished)) {
      std::unique_lock lock(mutex_);
      done_.wait(lock, finished);
    }
    busy_ = false;
    return true;
  }

 private:
  struct Job {
    UoTask task;
    void* closure;
    int32_t count;
    std::atomic<int32_t> next{0};

    void work() {
      for (int32_t i; (i = next++) < count;) task(closure, i);
    }
  };

  void grow(int32_t workers) try {
    for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
  } catch (const std::system_error&) {
    // If a thread cannot be started, the existing threads run its tasks.
  }

  [[noreturn]] void serve() {
    const auto wanted = [&] { return openings_ > 0; };
    while (true) {
      spin_until(wanted);
      std::unique_lock lock(mutex_);
      work_.wait(lock, wanted);
      --openings_;
      ++helpers_;
      Job* job = job_;
      lock.unlock();
      job->work();
      lock.lock();
      if (--helpers_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  int32_t workers_ = 0;
  std::mutex mutex_;
  std::condition_variable work_, done_;
  // Written under the mutex, and read without it while spinning.
  std::atomic<int32_t> openings_{0}, helpers_{0};
  Job* job_ = nullptr;
};

// Never destroyed: its threads outlive every destructor. A fork starts a new one.
Pool* pool = new Pool;
bool forked = false;
[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] {
  forked = true;
  pool = new (pool) Pool;
});

}  // namespace

void run_in_pool(int32_t threads, int32_t count, UoTask task, void* closure) noexcept {
  threads = std::min(threads, count);
  if (threads > 1 && pool->try_run(threads, count, task, closure)) return;
  for (int32_t i = 0; i < count; ++i) task(closure, i);
}

bool is_forked() noexcept { return forked; }

}  // namespace uo::runtime
