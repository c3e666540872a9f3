// Runs a plan's kernel, and gives it access to the framework's threads, memory and queue.
#include <sys/mman.h>
#include <unified_ops/aclnn_abi.h>
#include <unified_ops/kernel/error.h>

#include <cstdlib>

#include "reports.h"
#include "staging.h"
#include "threads.h"

namespace uo::runtime {
namespace {

class Call : public UoCall {
 public:
  Call(const Plan& plan, const UoValue* outputs, UoContext& context) : UoCall{}, context_(context) {
    struct_size = sizeof(UoCall);
    num_threads = context.num_threads > 1 ? context.num_threads : 1;
    op_name = plan.op->name;
    device = plan.device;
    num_results = plan.kernel_results;
    results = outputs;
    state = plan.state.empty() ? nullptr : plan.state.data();
    fail = record_failure;
    parallel = run_tasks;
    workspace = allocate;
    launch = submit;
    final_shape = shape_of;
    backend = device.type == UO_DEVICE_ASCEND ? uo_aclnn() : nullptr;
    streaming_bytes = runtime::streaming_bytes.load(std::memory_order_relaxed);
    // With several threads, start streaming later: cache bandwidth grows with the number of
    // threads, but memory bandwidth is shared.
    if (num_threads > 1 && streaming_bytes < INT64_MAX / 2) streaming_bytes += streaming_bytes / 3;
  }

  ~Call() {
    for (void* block : blocks_) std::free(block);
  }

  const Reports* reports = nullptr;

 private:
  static const Call& of(const UoCall* call) { return *static_cast<const Call*>(call); }

  static int64_t* shape_of(const UoCall* call, const UoTensor* result) {
    return of(call).reports ? of(call).reports->final_shape(result) : nullptr;
  }

  static UoStatus record_failure(const UoCall* call, UoStatus status, const char* message) try {
    return runtime::fail(status, std::string(call->op_name) + ": " + message);
  } catch (const std::bad_alloc&) {
    return runtime::fail(status, "out of memory");
  }

  static void run_tasks(const UoCall* call, int32_t count, UoTask task, void* closure) {
    UoContext& context = of(call).context_;
    if (context.parallel && call->num_threads > 1 && !is_forked()) {
      return context.parallel(&context, count, task, closure);
    }
    run_in_pool(call->num_threads, count, task, closure);
  }

  static void* allocate(const UoCall* call, size_t bytes) try {
    UoContext& context = of(call).context_;
    if (context.workspace) return context.workspace(&context, bytes);
    if (call->device.type != UO_DEVICE_CPU) return nullptr;
    void*& block = of(call).blocks_.emplace_back();
    return posix_memalign(&block, 64, bytes) == 0 ? block : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  static UoStatus submit(const UoCall* call, const UoLaunch* work) {
    UoContext& context = of(call).context_;
    const char* problem =
        context.launch ? context.launch(&context, work) : work->run(work->closure, context.stream);
    const UoStatus status = problem ? record_failure(call, UO_RUNTIME_ERROR, problem) : UO_OK;
    if (!context.launch) work->release(work->closure);
    return status;
  }

  UoContext& context_;
  mutable std::vector<void*> blocks_;
};

// An allocator may map new pages for a large result. Faulting them in 4 KiB at a time takes several
// times as long as a kernel. Smaller blocks are reused, so they are already mapped.
void ask_for_huge_pages(const UoTensor& result) {
  const size_t bytes = bridge::dense_bytes(result);
  if (bytes < kMappedAfresh || !tunes_large_results) return;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(result.data);
  const uintptr_t first = (begin + kHugePage - 1) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), (begin + bytes - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

UoStatus run_with_reports(const Plan& plan, Call& call, void* stream) {
  const Reports reports(plan, call.results, stream);
  call.results = reports.results();
  call.reports = &reports;
  const UoStatus status = plan.kernel(&call);
  call.reports = nullptr;
  if (status != UO_OK && plan.device.type != UO_DEVICE_CPU) reports.outlast_work(call);
  if (status == UO_OK) reports.deliver(call);
  return status;
}

}  // namespace

UoStatus run(const UoPlan* exposed, const UoValue* arguments, const UoValue* results,
             UoContext* context) noexcept {
  const Plan& plan = *static_cast<const Plan*>(exposed);
  Call call(plan, results, *context);
  try {
    if (!plan.kernel) uo::fail(UO_NOT_IMPLEMENTED_ERROR, "there is no kernel for this call");
    const Staging staging(plan, arguments);
    call.arguments = staging.arguments();
    call.num_arguments = staging.count();
    if ((plan.flags & UO_PLAN_LONG) && plan.device.type == UO_DEVICE_CPU) {
      bridge::each_tensor(results, plan.num_results, ask_for_huge_pages);
    }
    const UoStatus status =
        plan.reported.empty() ? plan.kernel(&call) : run_with_reports(plan, call, context->stream);
    if (status == UO_OK) staging.write_back();
    return status;
  } catch (...) {
    return detail::report_exception(&call);
  }
}

}  // namespace uo::runtime
