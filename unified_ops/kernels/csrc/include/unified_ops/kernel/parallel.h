// Sharing a range of work among the framework's threads.
#ifndef UNIFIED_OPS_KERNEL_PARALLEL_H_
#define UNIFIED_OPS_KERNEL_PARALLEL_H_

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/memory.h>

#include <new>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

namespace detail {

// With fewer elements than this, another thread costs more than it saves.
constexpr int64_t kElementsPerThread = 32768;

}  // namespace detail

// The number of threads worth waking for `count` items that each touch `cost` elements.
inline int32_t threads_for(const Context& context, int64_t count, int64_t cost) {
  const int64_t most = count < context.num_threads() ? count : context.num_threads();
  const double worthwhile = static_cast<double>(count) * cost / detail::kElementsPerThread;
  return static_cast<int32_t>(worthwhile >= most ? most : worthwhile >= 1 ? worthwhile : 1);
}

// Calls `body(begin, end)` on ranges that together cover 0 to `count`, at most one for each thread.
template <class Body>
void parallel_for(const Context& context, int64_t count, int64_t cost, const Body& body) {
  const int32_t threads = threads_for(context, count, cost);
  context.parallel(threads, [&](int32_t thread) {
    body(count * thread / threads, count * (thread + 1) / threads);
  });
}

namespace detail {

// What is left of one thread's range. Any thread may take from it.
struct alignas(64) Share {
  // Takes half of what is left, but at least `least` items. Returns an empty range at the end.
  std::pair<int64_t, int64_t> take(int64_t least) {
    for (int64_t begin = __atomic_load_n(&next, __ATOMIC_RELAXED); begin < end;) {
      const int64_t stop = end - begin < 2 * least ? end : begin + (end - begin) / 2;
      if (__atomic_compare_exchange_n(&next, &begin, stop, /*weak=*/true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
        return {begin, stop};
      }
    }
    return {end, end};
  }

  int64_t next, end;
};

// Like parallel_for, but a thread that finishes its own range takes work from the others, so `body`
// is called more often. This helps when cores differ in speed, either by design or because a core's
// execution units are shared with another thread.
template <class Body>
void balanced_for(const Context& context, int64_t count, int64_t cost, const Body& body) {
  const int32_t threads = threads_for(context, count, cost);
  if (threads <= 1) return threads ? body(0, count) : void();
  const int64_t least = ceil_div(kElementsPerThread, cost);
  const Buffer<Share> shares(threads);
  for (int32_t i = 0; i < threads; ++i) {
    new (shares.data() + i) Share{count * i / threads, count * (i + 1) / threads};
  }
  // Ranges too small to split are not stolen: the owner's cache may already hold their data.
  const int32_t reach = count / threads < 2 * least ? 1 : threads;
  context.parallel(threads, [&](int32_t thread) {
    for (int32_t owner = thread; owner < thread + reach;) {
      const auto [begin, end] = shares.data()[owner % threads].take(least);
      begin < end ? body(begin, end) : void(++owner);
    }
  });
}

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_PARALLEL_H_
