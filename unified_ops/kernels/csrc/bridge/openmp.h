// Runs kernels in a framework's own OpenMP pool, so that two pools never spin against each other.
#ifndef UNIFIED_OPS_BRIDGE_OPENMP_H_
#define UNIFIED_OPS_BRIDGE_OPENMP_H_

#include "bridge.h"

namespace uo::bridge {

// The OpenMP runtime that `library` links to. Building with -fopenmp could load a second runtime.
class OpenMp {
 public:
  explicit OpenMp(const char* library)
      : parallel_(loaded_symbol<Parallel>(library, "GOMP_parallel")),
        max_threads_(loaded_symbol<int()>(library, "omp_get_max_threads")),
        team_size_(loaded_symbol<int()>(library, "omp_get_num_threads")),
        member_(loaded_symbol<int()>(library, "omp_get_thread_num")) {}

  int32_t max_threads() const { return max_threads_ ? max_threads_() : 1; }

  // If the library has no OpenMP, the context is unchanged, and the runtime uses its own pool.
  void lend(UoContext& context) const {
    if (!parallel_ || !team_size_ || !member_) return;
    context.user = const_cast<OpenMp*>(this);
    context.parallel = run;
  }

 private:
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  struct Job {
    const OpenMp& pool;
    UoTask task;
    void* closure;
    int32_t count;
  };

  static void run(UoContext* context, int32_t count, UoTask task, void* closure) {
    Job job{*static_cast<const OpenMp*>(context->user), task, closure, count};
    // Each thread gets the same part of the data as in the framework's own ops, so that part is
    // still in its cache.
    const auto work = [](void* data) {
      const Job& job = *static_cast<Job*>(data);
      for (int64_t i = job.pool.member_(); i < job.count; i += job.pool.team_size_()) {
        job.task(job.closure, static_cast<int32_t>(i));
      }
    };
    // Always use the full team. With a smaller one, GNU OpenMP ends threads and restarts them
    // later.
    job.pool.parallel_(work, &job, context->num_threads, 0);
  }

  Parallel* parallel_;
  int (*max_threads_)();
  int (*team_size_)();
  int (*member_)();
};

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_OPENMP_H_
