#include "reports.h"

#include <dlfcn.h>
#include <unified_ops/kernel/context.h>

#include <cinttypes>

#include "../aclnn/transfers.h"

namespace uo::runtime {
namespace {

constexpr int64_t kNotGiven = -1;

// Calls a CUDA driver function. A framework with a tensor on a GPU has already loaded the driver.
template <class... Arguments>
void call_cuda(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto function = reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : 0);
  if (!function) uo::fail(UO_RUNTIME_ERROR, "the CUDA driver has no %s", name);
  if (const int code = function(arguments...)) {
    uo::fail(UO_RUNTIME_ERROR, "%s returned error %d", name, code);
  }
}

void require_live_stream(UoDevice device, void* stream) {
  int is_capturing = 0;
  if (device.type == UO_DEVICE_ASCEND) {
    is_capturing = cann::is_capturing(stream);
  } else if (device.type == UO_DEVICE_CUDA) {
    call_cuda("cuStreamIsCapturing", stream, &is_capturing);
  } else if (device.type != UO_DEVICE_CPU) {
    uo::fail(UO_NOT_IMPLEMENTED_ERROR, "a kernel on %s cannot give a number or a result's size",
             device_name(device.type).c_str());
  }
  if (is_capturing) {
    uo::fail(UO_RUNTIME_ERROR,
             "it gives a number or a result's size to the host, so a graph cannot capture it");
  }
}

void copy_to(UoDevice device, void* to, const void* from, size_t bytes, void* stream) {
  if (device.type == UO_DEVICE_CPU) return void(std::memcpy(to, from, bytes));
  // The copy is asynchronous, but the driver has read a pageable source by the time it returns.
  if (device.type == UO_DEVICE_CUDA)
    return call_cuda("cuMemcpyHtoDAsync_v2", to, from, bytes, stream);
  if (const char* problem = cann::upload(to, from, bytes, stream)) {
    uo::fail(UO_RUNTIME_ERROR, "%s", problem);
  }
}

}  // namespace

// The reported dimensions, one shape after another, and the reported numbers. Launched work shares
// ownership of them.
struct Reports::Words {
  struct Range {
    int64_t least, most;
  };
  struct Number {
    void* result;
    size_t bytes;
    alignas(8) char value[8];
  };

  UoDevice device;
  std::vector<int64_t> dims;
  std::vector<Range> ranges;
  void* shapes_result = nullptr;
  std::vector<Number> numbers;

  void write(void* stream) const {
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] == kNotGiven) {
        uo::fail(UO_RUNTIME_ERROR, "the kernel did not give the size of a result. Call uo::shrink");
      }
      if (dims[i] < ranges[i].least || dims[i] > ranges[i].most) {
        uo::fail(UO_RUNTIME_ERROR,
                 "the kernel gave a result the dimension %" PRId64
                 ", but inference gave %s%" PRId64,
                 dims[i], ranges[i].least ? "" : "at most ", ranges[i].most);
      }
    }
    if (!dims.empty()) copy_to(device, shapes_result, dims.data(), dims.size() * 8, stream);
    for (const Number& each : numbers) copy_to(device, each.result, each.value, each.bytes, stream);
  }
};

Reports::Reports(const Plan& plan, const UoValue* results, void* stream)
    : words_(std::make_shared<Words>()) {
  require_live_stream(plan.device, stream);
  Words& words = *words_;
  words.device = plan.device;
  // The kernel gets pointers into both vectors, so they must not reallocate.
  words.dims.reserve(plan.reported.size() * UO_MAX_RANK);
  words.numbers.reserve(plan.reported.size());
  auto next = plan.reported.begin();
  int32_t place = 0;
  results_ = bridge::map_tensors(arena_, results, plan.kernel_results, [&](UoTensor& tensor) {
    if (next == plan.reported.end() || next->place != place++) return;
    const uint32_t bounded = next++->bounded_axes;
    if (!bounded) {
      words.numbers.push_back({tensor.data, bridge::dense_bytes(tensor), {}});
      tensor.data = words.numbers.back().value;
      tensor.device = {};
      return;
    }
    shapes_.emplace_back(&tensor, words.dims.data() + words.dims.size());
    for (int32_t d = 0; d < tensor.ndim; ++d) {
      const int64_t size = tensor.shape[d];
      const bool varies = (bounded >> d & 1) && size > 0;
      words.dims.push_back(varies ? kNotGiven : size);
      words.ranges.push_back({varies ? 0 : size, size});
    }
  });
  if (!shapes_.empty()) words.shapes_result = results[plan.num_results - 1].tensor->data;
}

int64_t* Reports::final_shape(const UoTensor* result) const {
  for (const auto& [tensor, dims] : shapes_) {
    if (tensor == result) return dims;
  }
  return nullptr;
}

void Reports::deliver(const UoCall& call) const {
  if (words_->device.type == UO_DEVICE_CPU) return words_->write(nullptr);
  Context(&call).launch([words = words_](void* stream) { words->write(stream); });
}

void Reports::outlast_work(const UoCall& call) const {
  Context(&call).launch([words = words_](void*) {});
}

}  // namespace uo::runtime
