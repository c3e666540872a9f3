// The runtime's own thread pool, used when the framework provides none.
#ifndef UNIFIED_OPS_RUNTIME_THREADS_H_
#define UNIFIED_OPS_RUNTIME_THREADS_H_

#include <unified_ops/abi.h>

namespace uo::runtime {

// Runs the tasks on up to `threads` threads, the calling one included, and waits for them.
void run_in_pool(int32_t threads, int32_t count, UoTask task, void* closure) noexcept;

// Whether this process was forked. A framework's pool has no threads after a fork, and would hang.
bool is_forked() noexcept;

}  // namespace uo::runtime

#endif  // UNIFIED_OPS_RUNTIME_THREADS_H_
