// torch's `npu` device in the simulator's memory: allocator, guard, and the stand-in for torch_npu.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch_npu/stand_in.h>

#include "torch_queue.h"
#include "torch_tiles.h"

namespace aclsim {
namespace {

constexpr auto kNpu = c10::DeviceType::PrivateUse1;
constexpr int64_t kFormatNd = 2, kFractalNz = 29;

struct Allocation {
  void* data;
  int device;
  aclrtStream stream;
};

// As in a caching allocator, a block stays valid for the work already queued on its stream.
void release(void* context) {
  const std::shared_ptr<Allocation> block(static_cast<Allocation*>(context));
  const int device = std::exchange(current_device, block->device);
  if (block->data) TaskQueue::get().push([block] { aclsimFreeAsync(block->data, block->stream); });
  current_device = device;
}

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = nullptr;
    set_device(current_device);
    if (bytes) check(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    return {data, new Allocation{data, current_device, current_stream()}, release,
            c10::Device(kNpu, current_device)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    synchronize(current_device);
    default_copy_data(to, from, bytes);
  }
};

struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kNpu; }
  c10::Device getDevice() const override { return c10::Device(kNpu, current_device); }
  void setDevice(c10::Device device) const override { set_device(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (aclrtSetDevice(device.index()) == 0) current_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device.has_index() ? device : previous);
    return previous;
  }
  c10::Stream getStream(c10::Device device) const noexcept override {
    const auto id = reinterpret_cast<c10::StreamId>(chosen_streams[device.index()]);
    return c10::Stream(c10::Stream::UNSAFE, device, id);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    const c10::Stream previous = getStream(stream.device());
    chosen_streams[stream.device_index()] = reinterpret_cast<aclrtStream>(stream.id());
    return previous;
  }
  c10::DeviceIndex deviceCount() const noexcept override {
    uint32_t count = 0;
    return aclrtGetDeviceCount(&count) ? 0 : count;
  }
  // Waiting for an event synchronises the whole device, which is slow but correct.
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream& stream) const override { synchronizeStream(stream); }
  bool queryEvent(void*) const override { return synchronize(current_device), true; }
  void destroyEvent(void*, c10::DeviceIndex) const noexcept override {}
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronize(stream.device_index());
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

}  // namespace
}  // namespace aclsim

using namespace aclsim;

void* c10_npu::NPUStream::stream(bool need_empty) const {
  if (need_empty) TaskQueue::get().drain();
  return handle;
}

c10_npu::NPUStream c10_npu::getCurrentNPUStream() { return {current_stream()}; }

namespace at_npu::native {

void OpCommand::RunOpApiV2(const std::string& name, const std::function<int()>& task) {
  TaskQueue::get().push([name, task] { TORCH_CHECK(task() == 0, name, " failed"); });
}

int64_t get_npu_format(const at::Tensor& tensor) {
  return get_npu_storage_sizes(tensor).empty() ? kFormatNd : kFractalNz;
}

std::vector<int64_t> get_npu_storage_sizes(const at::Tensor& tensor) {
  const auto* tiled = TiledStorage::of(tensor);
  return tiled ? tiled->shape : std::vector<int64_t>();
}

at::Tensor empty_with_format(at::IntArrayRef shape, const at::TensorOptions& options,
                             int64_t format, bool) {
  TORCH_CHECK(format == kFormatNd || (format == kFractalNz && shape.size() >= 2),
              "the simulated npu has the formats ND (2) and, for matrices, FRACTAL_NZ (29)");
  return format == kFormatNd ? at::empty(shape, options) : empty_in_tiles(shape, options);
}

at::Tensor npu_format_cast(const at::Tensor& tensor, int64_t format) {
  if (format == get_npu_format(tensor)) return tensor;
  return empty_with_format(tensor.sizes(), tensor.options(), format).copy_(tensor);
}

}  // namespace at_npu::native

// For Python. Each gives a message for a failure, or else null.
template <class Body>
static const char* reported(Body body) try {
  return body(), nullptr;
} catch (const c10::Error& error) {
  thread_local std::string message;
  return (message = error.what_without_backtrace()).c_str();
}

extern "C" {

void aclsimTorchInstall() {
  c10::SetAllocator(kNpu, new Allocator);
  static const c10::impl::DeviceGuardImplRegistrar guard(kNpu, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

int aclsimTorchDevice() { return current_device; }

const char* aclsimTorchSetDevice(int index) {
  return reported([=] { set_device(index); });
}

const char* aclsimTorchSynchronize(int index) {
  return reported([=] { synchronize(index); });
}

const char* aclsimTorchDrain() {
  return reported([] { TaskQueue::get().drain(); });
}

aclrtStream aclsimTorchExchangeStream(aclrtStream stream) {
  return std::exchange(chosen_streams[current_device], stream);
}

}  // extern "C"
