// A CANN whose one operator does nothing, and two ways to call it. Each gives 0 if all calls ran.
#include <dlfcn.h>
#include <unified_ops/runtime.h>

#define CANN extern "C" __attribute__((noipa))

namespace {

int launches = 0;
alignas(64) float x[8], out[8];
const int64_t kShape[] = {8}, kStrides[] = {1};

}  // namespace

CANN void* aclCreateTensor(const int64_t*, uint64_t, int, const int64_t*, int64_t, int,
                           const int64_t*, uint64_t, void* data) {
  return data;
}
#define UNUSED_DESCRIPTOR(kind)  \
  CANN void aclCreate##kind() {} \
  CANN void aclDestroy##kind() {}
UNUSED_DESCRIPTOR(Scalar)
UNUSED_DESCRIPTOR(IntArray)
UNUSED_DESCRIPTOR(FloatArray)
UNUSED_DESCRIPTOR(BoolArray)
UNUSED_DESCRIPTOR(TensorList)
CANN int aclDestroyTensor(const void*) { return 0; }
CANN int aclnnAbsGetWorkspaceSize(void*, void* result, uint64_t* size, void** executor) {
  return *size = 0, *executor = result, 0;
}
CANN int aclnnAbs(void*, uint64_t, void*, void*) { return ++launches, 0; }

// For npu_call.py. With `cache_hits`, torch_npu makes no descriptor and skips phase 1.
bool cache_hits = false;
CANN bool CanUsePTACache(const char*) { return cache_hits; }
CANN void* PTAGetExecCache(uint64_t, uint64_t* size) { return *size = 0, out; }
CANN void* PTAFindExecCache(uint8_t*, size_t, uint64_t* size) { return *size = 0, out; }
CANN void InitPTACacheThreadLocal() {}
CANN void UnInitPTACacheThreadLocal() {}
CANN void SetPTAHashKey(uint64_t) {}
CANN void SetPTACacheHashKey(uint8_t*, size_t) {}
CANN void AddTensorAddrToCachedList(void*) {}
CANN int InitHugeMemThreadLocal(void*, bool) { return 0; }
CANN void UnInitHugeMemThreadLocal(void*, bool) {}
CANN void ReleaseHugeMem(void*, bool) {}

extern "C" int by_hand(int count) {
  launches = 0;
  for (int i = 0; i < count; ++i) {
    void* from = aclCreateTensor(kShape, 1, 0, kStrides, 0, 2, kShape, 1, x);
    void* to = aclCreateTensor(kShape, 1, 0, kStrides, 0, 2, kShape, 1, out);
    uint64_t size;
    void* executor;
    if (!aclnnAbsGetWorkspaceSize(from, to, &size, &executor))
      aclnnAbs(nullptr, 0, executor, nullptr);
    aclDestroyTensor(from);
    aclDestroyTensor(to);
  }
  return launches != count;
}

// All that a bridge asks of the runtime for one call: the plan, the launch and the release.
extern "C" int through_the_runtime(int count) {
  static const auto get = dlsym(dlopen(UO_RUNTIME_LIBRARY, RTLD_LAZY | RTLD_NOLOAD), "uo_runtime");
  const UoRuntime& runtime = *reinterpret_cast<decltype(&uo_runtime)>(get)(UO_ABI_VERSION);
  const UoOp* op = nullptr;
  if (runtime.find_op("abs", &op)) return 1;
  launches = 0;
  for (int i = 0; i < count; ++i) {
    const UoTensor from{sizeof from, UO_FLOAT32, x, {UO_DEVICE_ASCEND, 0}, 1, 0, kShape, nullptr,
                        0,           nullptr,    0};
    UoTensor to = from;
    to.data = out;
    UoValue argument{UO_TENSOR, 0, {}}, result = argument;
    argument.tensor = &from;
    result.tensor = &to;
    UoContext context{sizeof context, 1, nullptr, nullptr, nullptr, nullptr, nullptr};
    const UoPlan* plan = nullptr;
    if (runtime.plan(op, &argument, &plan)) return 1;
    runtime.run(plan, &argument, &result, &context);
    runtime.release(plan);
  }
  return launches != count;
}
