// The queues and threads of MindSpore 2.10.0, for forking.py. It reads their private members.
#include <pthread.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "include/runtime/pipeline/pipeline.h"

using mindspore::runtime::AsyncRQueue;
using mindspore::runtime::Pipeline;

namespace {

// During a fork: the other threads that use MindSpore, for which the fork waits.
thread_local std::optional<std::set<pid_t>> users;
thread_local bool all_slept = false;

// Whether MindSpore's queue threads and all `users` are asleep. It adds their CPU time to `ticks`.
bool are_asleep(long& ticks) {
  bool asleep = true;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    const size_t end =
        std::getline(std::ifstream(task.path() / "stat"), line) ? line.rfind(')') : 0;
    // Read each name again every time: a thread that a queue thread starts has that thread's name
    // at first.
    if (!end || (line.find("_queue) ") == line.npos && !users->count(std::stoi(line)))) continue;
    long own = 0, kernel = 0;
    std::sscanf(&line[end], ") %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %ld", &own, &kernel);
    ticks += own + kernel;
    asleep &= line[end + 2] != 'R' && line[end + 2] != 'D';
  }
  return asleep;
}

// Waits for those threads to sleep. The forking thread holds the GIL, so a Python thread soon
// sleeps and cannot enter C++ again. It gives up after one second of their CPU time, because a
// limit on the clock would also be reached on a busy machine.
void let_them_sleep() try {
  for (long first = -1, ticks = 0; users && !(all_slept = are_asleep(ticks = 0)); usleep(1000)) {
    if (first < 0) first = ticks;
    if (ticks - first > sysconf(_SC_CLK_TCK)) break;
  }
  users.reset();
} catch (const std::exception&) {  // There is no /proc, or no file descriptor is free.
  users.reset();
}

}  // namespace

extern "C" int uo_are_idle() {
  const Pipeline& all = Pipeline::Get();
  return all.frontend_stage()->Empty() && all.bprop_stage()->Empty() &&
         all.backend_stage()->Empty() && all.launch_stage()->Empty() &&
         all.stress_detect()->Empty();
}

// Whether that thread has run an op or read a result.
extern "C" int uo_is_user(pthread_t thread) {
  const std::lock_guard lock(AsyncRQueue::level_mutex_);
  return AsyncRQueue::thread_id_to_wait_level_.count(std::thread::id(thread));
}

extern "C" void uo_await_at_fork(const pid_t* threads, int count) {
  [[maybe_unused]] static const int watching = pthread_atfork(let_them_sleep, nullptr, nullptr);
  users.emplace(threads, threads + count);
  all_slept = false;
}

// In a child: whether no op was half done at the fork, so that no lock is held.
extern "C" int uo_were_at_rest() { return all_slept && uo_are_idle(); }

// Destroying the old queues would wait for threads that a child does not have.
extern "C" void uo_abandon_queues() { new (&Pipeline::Get()) Pipeline; }
