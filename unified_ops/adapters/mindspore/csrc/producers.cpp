// Which threads have put work in MindSpore's queues. Its AsyncRQueue notes each one's wait level.
#include <pthread.h>
#include <unified_ops/abi.h>

#include <mutex>
#include <thread>
#include <unordered_map>

extern "C" UO_EXPORT bool uo_is_producer(const std::unordered_map<std::thread::id, int>* levels,
                                         std::mutex* mutex, pthread_t thread) {
  const std::lock_guard lock(*mutex);
  return levels->count(std::thread::id(thread));
}
