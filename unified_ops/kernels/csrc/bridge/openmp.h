// Runs kernels in a framework's own OpenMP pool, so that two pools never spin against each other.
#ifndef UNIFIED_OPS_BRIDGE_OPENMP_H_
#define UNIFIED_OPS_BRIDGE_OPENMP_H_

#include <atomic>

#include "bridge.h"

namespace uo::bridge {

// The OpenMP runtime that `library` links to. -fopenmp could bring a second one into the process.
class OpenMp {
 public:
  explicit OpenMp(const char* library)
      : parallel_(loaded_symbol<Parallel>(library, "GOMP_parallel")),
        max_threads_(loaded_symbol<int()>(library, "omp_get_max_threads")) {}

  int32_t max_threads() const { return max_threads_ ? max_threads_() : 1; }

  // Where the library has no OpenMP, this leaves the context to the runtime's own pool.
  void lend(UoContext& context) const {
    if (!parallel_) return;
    context.user = const_cast<OpenMp*>(this);
    context.parallel = run;
  }

 private:
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  struct Job {
    UoTask task;
    void* closure;
    int32_t count;
    std::atomic<int32_t> next{0};
  };

  static void run(UoContext* context, int32_t count, UoTask task, void* closure) {
    Job job{task, closure, count};
    const auto work = [](void* data) {
      Job& job = *static_cast<Job*>(data);
      for (int32_t i; (i = job.next.fetch_add(1)) < job.count;) job.task(job.closure, i);
    };
    // A smaller team than usual would make GNU OpenMP end threads, and start them again later.
    static_cast<const OpenMp*>(context->user)->parallel_(work, &job, context->num_threads, 0);
  }

  Parallel* parallel_;
  int (*max_threads_)();
};

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_OPENMP_H_
