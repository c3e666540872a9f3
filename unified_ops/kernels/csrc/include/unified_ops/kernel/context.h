// What the calling framework lends to a kernel: its threads, its memory and its device queue.
#ifndef UNIFIED_OPS_KERNEL_CONTEXT_H_
#define UNIFIED_OPS_KERNEL_CONTEXT_H_

#include <unified_ops/kernel/error.h>

#include <exception>
#include <string>
#include <type_traits>
#include <utility>

#if defined(__CUDACC__)
#include <unified_ops/kernel/cuda/launch.h>
#endif

namespace uo {
inline namespace UO_ISA_NAMESPACE {

namespace detail {

#if !defined(__CUDACC__)
template <class Work>
Work on_device(UoDevice, Work work) {
  return work;
}
#endif

// Work that waits in a device's queue, and so outlives the call that made it.
template <class Work>
struct Queued {
  Work work;
  std::string name;
  char message[512];

  static const char* run(void* closure, void* stream) noexcept {
    Queued& self = *static_cast<Queued*>(closure);
    try {
      if constexpr (std::is_void_v<decltype(self.work(stream))>) {
        self.work(stream);
      } else if (const long long code = self.work(stream)) {
        fail(UO_RUNTIME_ERROR, "the launch returned error %lld", code);
      }
      return nullptr;
    } catch (const std::exception& error) {
      std::snprintf(self.message, sizeof self.message, "%s", error.what());
      return self.message;
    } catch (...) {
      return "the launch threw what is not a std::exception";
    }
  }
  static void release(void* closure) noexcept { delete static_cast<Queued*>(closure); }
};

}  // namespace detail

class Context {
 public:
  explicit Context(const UoCall* call) : call_(call) {}

  const UoCall* call() const { return call_; }
  UoDevice device() const { return call_->device; }
  int32_t num_threads() const { return call_->num_threads; }

  // Whether a kernel that touches `bytes` bytes should use stores that bypass the cache.
  bool should_stream(int64_t bytes) const {
    const bool is_told = call_->struct_size > offsetof(UoCall, streaming_bytes);
    return is_told && bytes >= call_->streaming_bytes;
  }

  // Runs task(0) to task(count - 1) in parallel and waits. Keep `count` at most num_threads(). If
  // tasks throw, one of their exceptions is rethrown here.
  template <class Task>
  void parallel(int32_t count, const Task& task) const {
    run_tasks(count, &task,
              [](const void* task, int32_t index) { (*static_cast<const Task*>(task))(index); });
  }

  // Memory on the call's device, valid until the call's work is done. Do not call this in a task.
  void* workspace(size_t bytes) const {
    if (bytes == 0) return nullptr;
    void* memory = call_->workspace(call_, bytes);
    if (!memory) fail(UO_MEMORY_ERROR, "there is no memory for a workspace of %zu bytes", bytes);
    return memory;
  }

  // Adds `work(void* stream)` to the framework's queue, in order with the framework's own work.
  // `work` may run after the kernel has returned, so it must capture pointers and numbers by value,
  // and must not capture a uo::Tensor. To fail, it throws or returns a nonzero code. Under nvcc the
  // stream is a cudaStream_t, and a `<<<...>>>` launch that CUDA rejects is also a failure.
  template <class Work>
  void launch(Work work) const {
    using Queued = detail::Queued<decltype(detail::on_device(device(), std::move(work)))>;
    auto* queued = new Queued{detail::on_device(device(), std::move(work)), call_->op_name, {}};
    const UoLaunch launch{sizeof launch, queued->name.c_str(), queued, Queued::run,
                          Queued::release};
    check(call_->launch(call_, &launch));
  }

  // Ends the kernel if a function that reports through UoCall::fail has failed.
  void check(UoStatus status) const {
    if (status != UO_OK) throw detail::Reported{status};
  }

 private:
  void run_tasks(int32_t count, const void* task, void (*run)(const void*, int32_t)) const {
    if (count <= 1) return count == 1 ? run(task, 0) : void();
    struct Job {
      const void* task;
      void (*run)(const void*, int32_t);
      bool failed;
      std::exception_ptr error;
    } job{task, run, false, nullptr};
    const UoTask guarded = [](void* closure, int32_t index) {
      Job& job = *static_cast<Job*>(closure);
      try {
        job.run(job.task, index);
      } catch (...) {
        if (!__atomic_test_and_set(&job.failed, __ATOMIC_RELAXED)) {
          job.error = std::current_exception();
        }
      }
    };
    call_->parallel(call_, count, guarded, &job);
    if (job.error) std::rethrow_exception(job.error);
  }

  const UoCall* call_;
};

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_CONTEXT_H_
