// What the runner uses from headers that take half a minute to compile, for MindSpore 2.10.0 alone.
#ifndef UNIFIED_OPS_MINDSPORE_RUNNER_DECLARATIONS_H_
#define UNIFIED_OPS_MINDSPORE_RUNNER_DECLARATIONS_H_

#include "include/utils/visible.h"
// It needs the macros above.
#include "include/pynative/utils/pyboost/custom/tensor.h"

#pragma GCC visibility push(default)

namespace mindspore::tensor {
bool IsPyObjectTensorPy(PyObject* object);
}

namespace ms::pynative {

// The order of the virtual functions and of the fields is that of the library's class.
class PyboostRunner : public std::enable_shared_from_this<PyboostRunner> {
 public:
  explicit PyboostRunner(const std::string& name);
  virtual ~PyboostRunner() = default;
  virtual size_t CalcWorkspace() { return 0; }
  virtual void ProcessWithWorkspace() {}
  virtual void LaunchKernel() = 0;

  void Run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

 protected:
  virtual void _Run();
  virtual void _PrepareStream();
  virtual void _PrepareDeviceAddress();
  virtual void _MallocDeviceAddress();
  virtual void _MallocWorkspace();
  virtual void _DispatchLaunchTask();

  std::string _op_name_;
  std::vector<Tensor> _inputs_, _outputs_;
  size_t _stream_id_;
  void *_stream_, *_device_context_, *_workspace_ptr_;
};

}  // namespace ms::pynative

#pragma GCC visibility pop

#endif  // UNIFIED_OPS_MINDSPORE_RUNNER_DECLARATIONS_H_
