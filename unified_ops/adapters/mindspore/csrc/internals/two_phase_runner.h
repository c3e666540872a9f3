// A PyboostRunner that also works on the backend thread. It is proven on MindSpore 2.10.0.
#pragma once

#include "include/pynative/utils/pyboost/custom/pyboost_extension.h"

namespace uo::mindspore_bridge {

class TwoPhaseRunner : public ms::pynative::PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;

 private:
  // This is the backend thread, where MindSpore allocates and frees in the program's order. The
  // launch thread lags behind it, so a block that is free by then may have a reader in the queue.
  // True if anything is left for `launch`.
  virtual bool prepare() = 0;
  virtual void launch() = 0;

  // This is the calling thread. The outputs have the size of their memory, and no other sees them.
  virtual void label_outputs() = 0;

  void _PrepareDeviceAddress() final {
    PyboostRunner::_PrepareDeviceAddress();
    label_outputs();
  }

  void _DispatchLaunchTask() final {
    if ((prepared_ = prepare())) PyboostRunner::_DispatchLaunchTask();
  }

  void LaunchKernel() final {
    if (!prepared_) throw std::logic_error(op_name() + ": this MindSpore launches in another way");
    launch();
  }

  bool prepared_ = false;
};

}  // namespace uo::mindspore_bridge
