// torch_npu's task queue and streams. A task waits on the host until something drains the queue, so
// a launch that neither drains nor joins it overtakes the ops before it.
#ifndef ACLSIM_TORCH_QUEUE_H_
#define ACLSIM_TORCH_QUEUE_H_

#include <aclsim.h>
#include <c10/util/Exception.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>

namespace aclsim {

inline thread_local int current_device = 0;
inline thread_local std::map<int, aclrtStream> chosen_streams;

inline void check(aclError status) {
  const char* text = status ? aclGetRecentErrMsg() : nullptr;
  TORCH_CHECK(!status, "the simulated npu failed with status ", status, ": ", text ? text : "");
}

inline void set_device(int index) {
  check(aclrtSetDevice(index));
  current_device = index;
}

// Null is the device's default stream.
inline aclrtStream current_stream() { return chosen_streams[current_device]; }

class TaskQueue {
 public:
  static TaskQueue& get() {
    static TaskQueue& queue = *new TaskQueue;
    return queue;
  }

  void push(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back({current_device, std::move(task)});
  }

  // A task that fails is reported once the others have run.
  void drain() {
    const std::lock_guard lock(mutex_);
    std::exception_ptr failure;
    while (!tasks_.empty()) {
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      try {
        check(aclrtSetDevice(task.device));
        task.run();
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
    }
    check(aclrtSetDevice(current_device));
    if (failure) std::rethrow_exception(failure);
  }

 private:
  struct Task {
    int device;
    std::function<void()> run;
  };
  std::recursive_mutex mutex_;
  std::deque<Task> tasks_;
};

inline void synchronize(int device) {
  TaskQueue::get().drain();
  check(aclrtSetDevice(device));
  const aclError status = aclrtSynchronizeDevice();
  aclrtSetDevice(current_device);
  check(status);
}

}  // namespace aclsim

#endif  // ACLSIM_TORCH_QUEUE_H_
