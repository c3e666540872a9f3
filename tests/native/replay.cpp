// Runs the kernel library with no Python, for the sanitizers and for AArch64 under emulation.
//
// With no argument it reads calls from stdin as replay.py writes them, and answers each with its
// status and the bytes of its tensors. With "threads" it calls from several threads at once.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <thread>

#include "../../unified_ops/kernels/csrc/runtime/runtime.h"

extern "C" const UoLibrary* uo_library(void);

namespace {

namespace runtime = uo::runtime;
using uo::bridge::Frame;

struct Results {
  const UoValue* values;
  int32_t count;
  // Those of the first result whose size depends on the data. With any, the last gets its shape.
  uint32_t bounded_axes = 0;
};
thread_local Results expected;

// Stands in for the Python planner: the results are those that the caller has described.
UoStatus plan_call(const runtime::Op& op, const UoValue*, bool, const char*, runtime::Plan& plan) {
  plan.num_results = expected.count;
  plan.kernel_results = expected.count - (expected.bounded_axes != 0);
  if (expected.bounded_axes) plan.reported.push_back({0, expected.bounded_axes});
  plan.results = uo::bridge::map_tensors(
      plan.arena, expected.values, expected.count,
      [&](UoTensor& each) { each.shape = plan.arena.copy(each.shape, each.ndim); });
  for (int64_t i = 0; i < uo_library()->num_kernels; ++i) {
    const UoKernel& kernel = *uo_library()->kernels[i];
    if (op.full_name != kernel.name) continue;
    plan.kernel = kernel.run;
    plan.dense_arguments = kernel.flags & UO_KERNEL_STRIDED ? 0 : ~uint64_t{0};
  }
  return UO_OK;
}

UoStatus call(const UoOp& op, const UoValue* arguments, Results results) {
  const UoRuntime& table = *uo_runtime(UO_ABI_VERSION);
  const UoPlan* plan = nullptr;
  expected = results;
  if (const UoStatus status = table.plan(&op, arguments, &plan)) return status;
  UoContext context{sizeof context, 3, nullptr, nullptr, nullptr, nullptr, nullptr};
  const UoStatus status = table.run(plan, arguments, results.values, &context);
  table.release(plan);
  return status;
}

int64_t word() {
  int64_t read = 0;
  if (std::fread(&read, sizeof read, 1, stdin) != 1) std::exit(0);
  return read;
}

// Begins on a cache line, as a framework's tensor does.
template <class T>
struct Aligned {
  using value_type = T;
  T* allocate(size_t size) { return static_cast<T*>(operator new(size, std::align_val_t{64})); }
  void deallocate(T* block, size_t) { operator delete(block, std::align_val_t{64}); }
};
using Bytes = std::vector<char, Aligned<char>>;

class Reader {
 public:
  // Each is a heap block of exactly its size, so that the sanitizer sees any overrun.
  std::deque<Bytes> buffers;

  Bytes bytes() {
    Bytes read(word());
    if (!read.empty() && std::fread(read.data(), read.size(), 1, stdin) != 1) std::exit(1);
    return read;
  }

  UoValue* values(int64_t count) {
    UoValue* read = frame_.allocate<UoValue>(count);
    for (UoValue* value = read; value != read + count; ++value) {
      const int32_t kind = word();
      *value = uo::bridge::integer(word(), kind);
      if (kind == UO_STRING || kind == UO_INT_LIST) {
        value->size = value->i;
        value->ints = words();
      } else if (kind == UO_TENSOR) {
        const UoDType dtype = value->i;
        const int64_t ndim = word(), offset = word();
        UoTensor& tensor = frame_.tensor(*value, dtype, words(), ndim, nullptr);
        tensor.strides = words();
        tensor.data = buffers.emplace_back(bytes()).data() + offset;
      }
    }
    return read;
  }

 private:
  const int64_t* words() {
    const Bytes read = bytes();
    if (read.empty()) return nullptr;
    return frame_.copy(reinterpret_cast<const int64_t*>(read.data()), read.size() / 8);
  }

  Frame frame_;
};

[[noreturn]] void serve() {
  static std::map<std::string, const UoOp*> ops;
  while (true) {
    const int64_t count = word(), results = word(), mutated = word(), elementwise = word();
    const uint32_t bounded_axes = word();
    Reader reader;
    const Bytes spelled = reader.bytes();
    const std::string name(spelled.begin(), spelled.end());
    if (!ops[name]) {
      std::vector<runtime::Parameter> parameters(count);
      for (int64_t i = 0; i < count; ++i)
        parameters[i].flags = (mutated >> i & 1) * UO_PARAMETER_MUTATED;
      ops[name] = &runtime::define_op(name, parameters, {}, elementwise);
    }
    runtime::forget_plans();
    runtime::streaming_bytes = std::rand() % 2 ? 0 : INT64_MAX;
    const UoValue* arguments = reader.values(count);
    const Results described{reader.values(results), int32_t(results), bounded_axes};
    std::putchar(call(*ops[name], arguments, described));
    for (const Bytes& each : reader.buffers) {
      if (!each.empty()) std::fwrite(each.data(), each.size(), 1, stdout);
    }
    std::fflush(stdout);
  }
}

// More shapes than the plan cache holds, and now and then one that is long enough for the pool.
int from_many_threads() {
  const UoOp& abs = runtime::define_op("abs", {{"x", UO_TYPE_TENSOR, 0, 0, {}}}, {-1}, true);
  std::atomic<int> wrong{0};
  std::vector<std::thread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      for (int64_t i = 0; i < 10000; ++i) {
        const int64_t n = (i + seed * 100) % 10000;
        const int64_t shape[] = {n % 200 ? 0 : 1, n % 200 ? n : 300000 + n};
        std::vector<float> x(shape[0] * shape[1], -2), y(x.size());
        Frame frame;
        UoValue argument, result;
        frame.tensor(argument, UO_FLOAT32, shape, 2, x.data());
        frame.tensor(result, UO_FLOAT32, shape, 2, y.data());
        wrong += call(abs, &argument, {&result, 1}) || y != std::vector<float>(x.size(), 2);
        if (n % 200) continue;
        const UoRuntime& table = *uo_runtime(UO_ABI_VERSION);
        auto* large = static_cast<volatile int*>(table.allocate_large((16 << 20) << n % 3));
        *large = seed;
        std::this_thread::yield();
        wrong += *large != seed;
        table.free_large(const_cast<int*>(large));
      }
    });
  }
  for (std::thread& each : threads) each.join();
  return wrong != 0 || runtime::cached_plans() > 8192;
}

}  // namespace

int main(int count, char**) {
  static const runtime::Host host{plan_call, nullptr};
  runtime::set_host(&host);
  if (count > 1) return from_many_threads();
  serve();
}
