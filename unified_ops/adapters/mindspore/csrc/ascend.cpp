// Our kernels on MindSpore's Ascend backend: its memory, its launch queue and its graphs.
#include "include/kernel/ascend/custom/kernel_mod_impl/custom_kernel_factory.h"
#include "kernel_mod.h"
#include "pool.h"

namespace uo::mindspore_bridge {

extern "C" bool uo_run(const Work& work, void* stream, uint32_t stream_id, Deferred& deferred) {
  // ACLNN's first phase reads this thread's device, and the stream's limit on cores.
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
