// State that all threads share, and that survives a fork and the process's exit.
#ifndef UNIFIED_OPS_RUNTIME_SHARED_H_
#define UNIFIED_OPS_RUNTIME_SHARED_H_

#include <pthread.h>

#include <mutex>

namespace uo::runtime {

// Holds the lock on the single, global T while this object lives. The T is never destroyed, because
// a framework's threads may still call us during exit. A fork waits for the lock, so the child
// starts with it unlocked.
template <class T>
class Shared {
 public:
  Shared() : lock_(state_->mutex) {}
  T* operator->() const { return &state_->value; }

 private:
  struct State {
    State() {
      const auto unlock = [] { state_->mutex.unlock(); };
      pthread_atfork([] { state_->mutex.lock(); }, unlock, unlock);
    }
    std::mutex mutex;
    T value;
  };

  static inline State* const state_ = new State;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_SHARED_H_
