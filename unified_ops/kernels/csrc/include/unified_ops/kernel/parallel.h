// Sharing a range of work among the framework's threads.
#ifndef UNIFIED_OPS_KERNEL_PARALLEL_H_
#define UNIFIED_OPS_KERNEL_PARALLEL_H_

#include <unified_ops/kernel/context.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The number of threads worth waking for `count` items that each touch `cost` elements.
inline int32_t threads_for(const Context& context, int64_t count, int64_t cost) {
  constexpr double kElementsPerThread = 32768;
  const int64_t most = count < context.num_threads() ? count : context.num_threads();
  const double worthwhile = static_cast<double>(count) * cost / kElementsPerThread;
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

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_PARALLEL_H_
