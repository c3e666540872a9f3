// Eager calls through one PyboostRunner: the fast path on the CPU, and the only one on Ascend.
//
// As MindSpore's views do, a call waits for the frontend thread and then does that thread's work
// itself. So a mistake is reported at once, and the kernel still runs later, in its turn.
#include <bridge/python_arguments.h>
#include <pthread.h>

#include <atomic>
#include <mutex>

#include "device.h"
#include "include/runtime/pipeline/pipeline.h"
#include "internals/two_phase_runner.h"

namespace uo::mindspore_bridge {
namespace {

namespace py = pybind11;

using mindspore::runtime::Pipeline;

std::atomic<RunOnDevice*> chosen_device{nullptr};  // None for the CPU.
PyObject* bump_version = nullptr;  // A Python function of a tensor. It is never released.

// It owns a copy of the call, since MindSpore launches it later and on another thread.
class Runner : public TwoPhaseRunner {
 public:
  explicit Runner(const UoOp& op)
      : TwoPhaseRunner(op.name),
        op_(op),
        on_device_(chosen_device),
        device_(on_device_ ? ascend() : UoDevice{}) {}

  // False for a call that is left to Python.
  bool plan(PyObject* const* objects, Py_ssize_t count) {
    const auto read = [this](PyObject* object, UoValue& value) { return take(object, value); };
    arguments_ = bridge::PythonArguments(frame_, read).read(op_, objects, count);
    if (!arguments_) return false;
    keep_strings(arguments_, op_.num_parameters);
    return plan_.emplace(op_, arguments_).has_kernel();
  }

  const bridge::Plan& planned() const { return *plan_; }

  void bump_versions() const {
    PyObject* const* object = objects_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor&) {
        PyObject* tensor = *object++;
        if (!bridge::has_flag(op_, i, UO_PARAMETER_MUTATED)) return;
        // Earlier ops note the versions of what they save on these stages' threads.
        Pipeline::Get().WaitFrontendAndBprop();
        bridge::Object::borrowed(bump_version)(tensor);
      });
    }
  }

  // Queues the launch, and gives its results. The frontend thread must be idle.
  std::vector<ms::Tensor> submit() {
    ms::Tensor* input = tensors_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      // On the CPU the runtime makes any copy. A copy of what is written would lose the write.
      const bool copied = on_device_ && !bridge::has_flag(op_, i, UO_PARAMETER_MUTATED) &&
                          (planned()->dense_arguments >> i & 1);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor&) {
        // Given a dense tensor, `contiguous` would cut that very tensor off from its gradient.
        if (copied && !input->is_contiguous()) *input = input->contiguous();
        ++input;
      });
    }
    std::vector<ms::Tensor> results;
    bridge::each_tensor(planned()->results, planned()->num_results, [&](const UoTensor& each) {
      results.emplace_back(type_id_of(each.dtype), ShapeVector(each.shape, each.shape + each.ndim));
    });
    Run(tensors_, results);
    return results;
  }

 private:
  bool prepare() override {
    const ms::Tensor* input = inputs().data();
    const ms::Tensor* output = outputs().data();
    const UoValue* arguments = bridge::map_tensors(frame_, arguments_, op_.num_parameters,
                                                   [&](UoTensor& each) { locate(*input++, each); });
    const UoValue* results =
        planned().results(frame_, [&](UoTensor& each) { locate(*output++, each); });
    const auto work = [&](UoContext& context) { planned().run(arguments, results, context); };
    if (on_device_) return on_device_(work, stream(), stream_id(), deferred_);
    // On the CPU MindSpore's own kernels skip the launch queue, and would overtake ours.
    UoContext context = plain_context();
    work(context);
    return false;
  }

  void launch() override { deferred_.run(op_, stream()); }

  bool take(PyObject* object, UoValue& value) {
    if (!mindspore::tensor::IsPyObjectTensorPy(object)) return false;
    const ms::Tensor& tensor = tensors_.emplace_back(py::handle(object).cast<ms::Tensor>());
    objects_.push_back(object);
    tensor.SetNeedContiguous(false);
    tensor.ConvertStubNodeToTensor();
    const ShapeVector& shape = tensor.shape();
    const UoDType dtype = dtype_of(tensor.data_type());
    frame_.tensor(value, dtype, frame_.copy(shape.data(), shape.size()), shape.size(), nullptr)
        .device = device_;
    return dtype != 0;
  }

  void keep_strings(const UoValue* values, int32_t count) {
    for (UoValue* each = const_cast<UoValue*>(values); count-- > 0; ++each) {
      if (each->kind == UO_STRING) each->text = frame_.copy(each->text, each->size + 1);
      if (each->kind == UO_LIST) keep_strings(each->items, each->size);
    }
  }

  void locate(const ms::Tensor& from, UoTensor& tensor) {
    tensor.data = from.numel() ? from.GetDataPtr() : nullptr;
    tensor.device = device_;
    if (!from.is_contiguous()) tensor.strides = frame_.copy(from.stride().data(), tensor.ndim);
    if (!on_device_) return;
    tensor.storage_offset = from.storage_offset();
    require_plain(op_, from.format());
  }

  const UoOp& op_;
  RunOnDevice* const on_device_;
  const UoDevice device_;
  bridge::Frame frame_;
  const UoValue* arguments_ = nullptr;
  std::optional<bridge::Plan> plan_;
  std::vector<ms::Tensor> tensors_;
  std::vector<PyObject*> objects_;  // Of the tensors, and good only until the call returns.
  Deferred deferred_;
};

// MindSpore's queues take one producer at a time, yet it lets go of the GIL while it fills them.
std::unique_lock<std::mutex> take_turn() {
  static std::mutex mutex;
  [[maybe_unused]] static const int watching_forks =
      pthread_atfork(nullptr, nullptr, [] { new (&mutex) std::mutex; });
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) {
    const bridge::WithoutGil released;
    lock.lock();
  }
  Pipeline::Get().WaitFrontend();
  return lock;
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) {
  const auto runner = std::make_shared<Runner>(op);
  if (!runner->plan(objects, count)) return nullptr;
  runner->bump_versions();
  const std::vector<ms::Tensor> results = (take_turn(), runner->submit());
  auto next = results.begin();
  return bridge::python_returns(op, runner->planned(), objects,
                                [&] { return py::cast(*next++).release().ptr(); });
}

}  // namespace
}  // namespace uo::mindspore_bridge

PYBIND11_MODULE(runner, module) {
  using namespace uo::mindspore_bridge;
  module.def("function", [](const char* name) {
    return py::reinterpret_steal<py::object>(uo::bridge::python_function<call>(name));
  });
  module.def("set_up", [](py::object bump, uintptr_t run_on_device) {
    bump_version = bump.release().ptr();
    chosen_device = reinterpret_cast<RunOnDevice*>(run_on_device);
  });
  module.def("wait_for_frontend", [] { Pipeline::Get().WaitFrontend(); });
}
