// What the adapter's ascend.cpp supplies, but on MindSpore's CPU target and over the simulator.
#include <cstdlib>

#include "kernel/cpu/cpu_kernel.h"
#include "kernel_mod.h"

namespace uo::mindspore_bridge {
namespace {

// The CPU's ops know nothing of the simulator's stream, so each of our calls waits for it.
void synchronize() { acl<int(void*)>("aclrtSynchronizeStream")(nullptr); }

struct OnDevice {
  OnDevice() { check_acl("aclrtSetDevice", acl<int(int)>("aclrtSetDevice")(ascend().index)); }
  ~OnDevice() { synchronize(); }
};

struct StandIn : Kernel<kernel::NativeCpuKernelMod> {
  // The CPU's pool does not align a workspace as CANN needs, so the node declares none.
  int Resize(const Tensors& inputs, const Tensors& outputs) override {
    const OnDevice on_device;
    const int status = Kernel::Resize(inputs, outputs);
    workspace_size_list_.clear();
    return status;
  }

  bool Launch(const Tensors& inputs, const Tensors&, const Tensors& outputs, void*) override {
    const OnDevice on_device;
    return Kernel::Launch(inputs, {}, outputs, nullptr);
  }
};

}  // namespace

void* allocate_block(size_t bytes, uint32_t) { return std::aligned_alloc(Loan::kAlignment, bytes); }

void free_block(void* block) {
  synchronize();
  std::free(block);
}

// On this target MindSpore's own kernels skip the launch queue, so nothing is deferred to it.
extern "C" bool uo_run(const Work& work, void*, uint32_t stream_id, Deferred&) {
  const OnDevice on_device;
  Loan loan(nullptr, stream_id);
  work(loan.context);
  return false;
}

extern "C" void uo_define_primitives() {
  define_primitives<StandIn>(kernel::Factory<kernel::NativeCpuKernelMod>::Instance());
}

extern "C" int uo_compiles_for_ge() { return false; }

}  // namespace uo::mindspore_bridge
