// Eager calls through one PyboostRunner: the fast path on the CPU, and the only one on Ascend.
#include <bridge/python_arguments.h>

#include <mutex>

#include "device.h"
#include "include/pynative/utils/pyboost/custom/pyboost_extension.h"
#include "include/runtime/pipeline/pipeline.h"

namespace uo::mindspore_bridge {
namespace {

namespace py = pybind11;

std::atomic<bool> on_ascend{false};

// It owns a copy of the call, since MindSpore launches it later and on another thread.
class Runner : public ms::pynative::PyboostRunner {
 public:
  explicit Runner(const UoOp& op)
      : PyboostRunner(op.name), op_(op), device_(Launch::device(on_ascend)) {}

  // False for a call that is left to Python.
  bool plan(PyObject* const* objects, Py_ssize_t count) {
    const auto read = [this](PyObject* object, UoValue& value) { return take(object, value); };
    arguments_ = bridge::PythonArguments(frame_, read).read(op_, objects, count);
    if (!arguments_) return false;
    keep_strings(arguments_, op_.num_parameters);
    return plan_.emplace(op_, arguments_).has_kernel();
  }

  const bridge::Plan& planned() const { return *plan_; }

  // On MindSpore's frontend thread, in order with its own ops.
  std::vector<mindspore::tensor::TensorPtr> submit() {
    ms::Tensor* input = tensors_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool mutated = bridge::has_flag(op_, i, UO_PARAMETER_MUTATED);
      // On the CPU the runtime makes any copy. A copy of what is written would lose the write.
      const bool copied = on_device() && !mutated && (planned()->dense_arguments >> i & 1);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor&) {
        input->SetNeedContiguous(false);
        input->ConvertStubNodeToTensor();
        if (mutated) bump_version(*input);
        if (copied) *input = input->contiguous();
        ++input;
      });
    }
    std::vector<ms::Tensor> results;
    std::vector<mindspore::tensor::TensorPtr> values;
    bridge::each_tensor(planned()->results, planned()->num_results, [&](const UoTensor& each) {
      results.emplace_back(static_cast<ms::TypeId>(type_ids.of(each.dtype)),
                           ShapeVector(each.shape, each.shape + each.ndim));
      values.push_back(results.back().tensor());
    });
    Run(tensors_, results);
    return values;
  }

  // Both phases run here, since an op may need any number of workspaces.
  void LaunchKernel() override {
    const ms::Tensor* input = inputs().data();
    const ms::Tensor* output = outputs().data();
    const UoValue* arguments = bridge::map_tensors(frame_, arguments_, op_.num_parameters,
                                                   [&](UoTensor& each) { locate(*input++, each); });
    const UoValue* results =
        planned().results(frame_, [&](UoTensor& each) { locate(*output++, each); });
    Launch launch(device_, stream(), stream_id());
    planned().run(arguments, results, launch.context);
  }

 private:
  // On the CPU target MindSpore's own kernels skip the launch queue, and would overtake ours in it.
  void _DispatchLaunchTask() override {
    const bool on_cpu = _device_context_->GetDeviceType() == mindspore::device::DeviceType::kCPU;
    on_cpu ? LaunchKernel() : PyboostRunner::_DispatchLaunchTask();
  }

  static void bump_version(const ms::Tensor& tensor) {
    // Earlier ops note the versions of what they save on that stage's thread.
    mindspore::runtime::Pipeline::Get().WaitBpropStage();
    tensor.tensor()->BumpVersion();
  }

  bool on_device() const { return device_.type != UO_DEVICE_CPU; }

  bool take(PyObject* object, UoValue& value) {
    if (!mindspore::tensor::IsPyObjectTensorPy(object)) return false;
    const auto borrowed = py::reinterpret_borrow<py::object>(object);
    const auto& python = mindspore::tensor::ConvertPyObject2TensorPyType(borrowed)->value;
    const ShapeVector& shape = python.GetShape();
    const UoDType dtype = type_ids.dtype(python.GetDataType());
    frame_.tensor(value, dtype, frame_.copy(shape.data(), shape.size()), shape.size(), nullptr)
        .device = device_;
    tensors_.push_back(py::handle(object).cast<ms::Tensor>());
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
    if (!on_device()) return;
    tensor.storage_offset = from.storage_offset();
    require_plain(op_, from.format());
  }

  const UoOp& op_;
  const UoDevice device_;
  bridge::Frame frame_;
  const UoValue* arguments_ = nullptr;
  std::optional<bridge::Plan> plan_;
  std::vector<ms::Tensor> tensors_;
};

// MindSpore's queue takes one producer at a time, yet DispatchOp lets go of the GIL.
void dispatch(const std::shared_ptr<mindspore::runtime::AsyncTask>& task) {
  static std::mutex mutex;
  const bridge::WithoutGil released;
  const std::lock_guard lock(mutex);
  mindspore::pynative::DispatchOp(task);
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) {
  namespace tensor = mindspore::tensor;
  const auto runner = std::make_shared<Runner>(op);
  if (!runner->plan(objects, count)) return nullptr;
  const bridge::Plan& plan = runner->planned();
  std::vector<tensor::TensorWrapper> futures;
  bridge::each_tensor(plan->results, plan->num_results,
                      [&](const UoTensor&) { futures.emplace_back(false); });
  const auto promises = tensor::TransformVectorPromise(futures);
  dispatch(std::make_shared<mindspore::pynative::PassthroughFrontendTask>(
      [runner, promises] { tensor::SetPromise(promises, runner->submit()); },
      [promises] { tensor::SetException(promises); }));
  auto next = futures.begin();
  return bridge::python_returns(op, plan, objects, [&] { return next++->value(); });
}

}  // namespace
}  // namespace uo::mindspore_bridge

PYBIND11_MODULE(extension, module) {
  using namespace uo::mindspore_bridge;
  module.def("function", [](const char* name) {
    return py::reinterpret_steal<py::object>(uo::bridge::python_function<call>(name));
  });
  module.def("add_dtype", [](UoDType dtype, int type_id) { type_ids.add(dtype, type_id); });
  module.def("use_ascend", [](bool chosen) { on_ascend = chosen; });
  module.def("register_kernel_mods", register_kernel_mods);
}
