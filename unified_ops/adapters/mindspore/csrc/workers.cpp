// What workers.py cannot do through ctypes alone.
#include <fcntl.h>
#include <pthread.h>
#include <unified_ops/abi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

namespace {

thread_local std::vector<pid_t> awaited;
thread_local bool all_slept = false;

bool is_running(pid_t thread) {
  char text[128] = {};
  std::snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  const char* name_end = size > 0 ? std::strrchr(text, ')') : nullptr;
  return name_end && name_end[2] != 'S';
}

// The forking thread holds the GIL by now, so a Python thread soon sleeps, and stays out of C++.
void let_awaited_sleep() {
  // A worker spins before it sleeps, which takes long on a busy machine.
  constexpr int kMostMilliseconds = 2000;
  for (int waited = 0; waited < kMostMilliseconds; ++waited, usleep(1000)) {
    if ((all_slept = std::none_of(awaited.begin(), awaited.end(), is_running))) break;
  }
  awaited.clear();
}

}  // namespace

// MindSpore's AsyncRQueue notes the wait level of each thread that has used it.
extern "C" UO_EXPORT bool uo_is_producer(const std::unordered_map<std::thread::id, int>* levels,
                                         std::mutex* mutex, pthread_t thread) {
  const std::lock_guard lock(*mutex);
  return levels->count(std::thread::id(thread));
}

extern "C" UO_EXPORT void uo_await_at_fork(pid_t thread) {
  [[maybe_unused]] static const int watching = pthread_atfork(let_awaited_sleep, nullptr, nullptr);
  awaited.push_back(thread);
}

extern "C" UO_EXPORT int uo_all_slept() { return all_slept; }
