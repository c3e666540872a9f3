#include "npu.h"

#include <torch_npu/csrc/core/npu/NPUFormat.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

namespace uo::torch_bridge {
namespace {

constexpr int64_t kFormatNd = 2;

// torch_npu submits its ops from a queue on the host. A launch that did not join that queue could
// overtake the ops that write its inputs.
void launch(const UoLaunch& given) {
  const std::shared_ptr<const UoLaunch> work(new UoLaunch(given), [](const UoLaunch* owned) {
    owned->release(owned->closure);
    delete owned;
  });
  void* stream = c10_npu::getCurrentNPUStream().stream(/*need_empty=*/false);
  // The queue may keep a finished task for long, so running it gives up the descriptors.
  const auto pending = std::make_shared<std::shared_ptr<const UoLaunch>>(work);
  at_npu::native::OpCommand::RunOpApi(given.name, [pending, stream]() -> int {
    const std::shared_ptr<const UoLaunch> work = std::move(*pending);
    const char* problem = work ? work->run(work->closure, stream) : "an ACLNN launch ran twice";
    TORCH_CHECK(!problem, problem);
    return 0;
  });
}

int32_t format(const at::Tensor& tensor, std::vector<int64_t>& storage_shape) {
  const int64_t found = at_npu::native::get_npu_format(tensor);
  // NCHW, NHWC, ND and NCDHW only name the dimensions of ordinary memory.
  if (found <= kFormatNd || found == 30) return UO_FORMAT_PLAIN;
  storage_shape = at_npu::native::get_npu_storage_sizes(tensor);
  return static_cast<int32_t>(found);
}

at::Tensor to_plain(const at::Tensor& tensor) {
  return at_npu::native::npu_format_cast(tensor, kFormatNd);
}

}  // namespace
}  // namespace uo::torch_bridge

extern "C" UO_EXPORT const uo::torch_bridge::Npu* uo_torch_npu() {
  using namespace uo::torch_bridge;
  static const Npu table{launch, format, to_plain};
  return &table;
}
