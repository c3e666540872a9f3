// Our kernels on MindSpore's Ascend backend: its memory, its launch queue and its graphs.
#include "include/kernel/ascend/custom/kernel_mod_impl/custom_kernel_factory.h"
#include "include/runtime/hardware_abstract/device_context/device_context_manager.h"
#include "kernel_mod.h"

namespace uo::mindspore_bridge {

static mindspore::device::DeviceResManager& manager() {
  namespace device = mindspore::device;
  const device::DeviceContextKey key{device::GetDeviceTypeByName("Ascend"),
                                     static_cast<uint32_t>(ascend().index)};
  return *device::DeviceContextManager::GetInstance()
              .GetOrCreateDeviceContext(key)
              ->device_res_manager_;
}

void* allocate_block(size_t bytes, uint32_t stream_id) {
  return manager().AllocateMemory(bytes, stream_id);
}

void free_block(void* block) { manager().FreeMemory(block); }

extern "C" bool uo_run(const Work& work, void* stream, uint32_t stream_id, Deferred& deferred) {
  // A first phase reads this thread's device, and the stream's limit on cores.
  manager().BindDeviceToCurrentThread(false);
  manager().UseStreamResInCurrentThread(stream_id);
  Loan loan(stream, stream_id);
  loan.defer_to(deferred);
  work(loan.context);
  return true;
}

extern "C" void uo_define_primitives() {
  define_primitives<Kernel<kernel::KernelMod>>(kernel::CustomKernelFactory::Instance());
}

extern "C" int uo_compiles_for_ge() {
  return mindspore::MsContext::GetInstance()->GetBackend() == "GE";
}

}  // namespace uo::mindspore_bridge
