// Our kernels on MindSpore's GPU backend, in PyNative mode. It needs no header of CUDA's.
#include "pool.h"

namespace uo::mindspore_bridge {

// MindSpore's own GPU kernels are launched from the backend thread, so nothing is deferred.
extern "C" bool uo_run(const Work& work, void* stream, uint32_t stream_id, Deferred&) {
  manager().BindDeviceToCurrentThread(false);
  Loan loan(stream, stream_id);
  work(loan.context);
  return false;
}

}  // namespace uo::mindspore_bridge
