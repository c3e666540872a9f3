// A PyboostRunner that does part of its work on the backend thread. It is proven on MindSpore
// 2.10.0.
#pragma once

#include "include/pynative/utils/pyboost/custom/pyboost_extension.h"

namespace uo::mindspore_bridge {

class TwoPhaseRunner : public ms::pynative::PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;

 private:
  // Runs on the backend thread, and returns true if `launch` has work left to do.
  //
  // Allocate workspaces here, where MindSpore allocates and frees in the program's order. The
  // launch thread runs later, so a block that is free by then may still have a reader in the queue.
  virtual bool prepare() = 0;
  virtual void launch() = 0;

  // Runs on the calling thread, before any other thread can see the outputs. Until now each output
  // has had the shape of its memory. This gives it its true shape and format.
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
