// The fast path: an eager call as one PyboostRunner. On a device it is the only way to a kernel.
//
// A call waits for MindSpore's frontend thread and then does that thread's work itself, as
// MindSpore's view ops do. So a wrong argument is reported at the call. The kernel still runs
// later, in order with the other ops.
#include <bridge/python_arguments.h>
#include <pthread.h>

#include <atomic>
#include <mutex>

#include "device.h"
#include "formats.h"
#include "include/runtime/pipeline/pipeline.h"
#include "internals/cell_dtype.h"
#include "internals/two_phase_runner.h"
#include "profiler.h"

namespace uo::mindspore_bridge {
namespace {

namespace py = pybind11;

using mindspore::runtime::Pipeline;

std::atomic<RunOnDevice*> chosen_device{nullptr};  // Null on the CPU.
std::atomic<int32_t> chosen_type{UO_DEVICE_CPU};
PyObject* bump_version = nullptr;  // A Python function of a tensor. It is never released.

// One call. It keeps a copy of the arguments, because MindSpore launches it later, on another
// thread.
class Runner : public TwoPhaseRunner {
 public:
  explicit Runner(const UoOp& op)
      : TwoPhaseRunner(op.name),
        op_(op),
        on_device_(chosen_device),
        device_(on_device_ ? current_device(chosen_type) : UoDevice{}) {}

  // Reads the arguments and chooses a kernel. Returns false if Python must make this call.
  bool plan(PyObject* const* objects, Py_ssize_t count) {
    const auto read = [this](PyObject* object, UoValue& value) { return take(object, value); };
    arguments_ = bridge::PythonArguments(frame_, read).read(op_, objects, count);
    if (!arguments_) return false;
    keep_strings(arguments_, op_.num_parameters);
    if (on_device_) place();
    // Python may convert the tensors and call again. `uo.trace()` must record only that call.
    if (on_device_ && has_strides_or_formats()) {
      const bridge::Plan trial(op_, arguments_, bridge::Plan::Untraced());
      if (!trial.has_kernel() || !needs_no_conversion(trial)) return false;
    }
    return plan_.emplace(op_, arguments_).has_kernel();
  }

  const bridge::Plan& planned() const { return *plan_; }

  void bump_versions() const {
    PyObject* const* object = objects_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor&) {
        PyObject* tensor = *object++;
        if (!bridge::has_flag(op_, i, UO_PARAMETER_MUTATED)) return;
        // These two threads record the versions of the tensors that earlier ops save.
        Pipeline::Get().WaitFrontendAndBprop();
        bridge::Object::borrowed(bump_version)(tensor);
      });
    }
  }

  // Queues the launch, and gives its results. The frontend thread must be idle.
  std::vector<ms::Tensor> submit() {
    ms::Tensor* input = tensors_.data();
    // On a device, copy each strided input that the kernel needs dense. On the CPU the runtime does
    // that itself.
    for (int32_t i = 0; on_device_ && i < op_.num_parameters; ++i) {
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& each) {
        // Skip a dense tensor: `contiguous` would detach it from its gradient.
        if (each.strides && (planned()->dense_arguments >> i & 1)) *input = input->contiguous();
        ++input;
      });
    }
    std::vector<ms::Tensor> results;
    bridge::each_tensor(planned()->results, planned()->num_results, [&](const UoTensor& each) {
      const Shape shape(each.shape, each.shape + each.ndim);
      if (each.format) {
        tiled_.emplace_back(results.size(),
                            tiled_storage(op_.name, each.format, shape, each.dtype));
      }
      results.emplace_back(type_id_of(each.dtype),
                           each.format ? tiles_of(shape, each.dtype) : shape);
    });
    Run(tensors_, results);
    return results;
  }

 private:
  // Adds each tensor's strides and format. On a device, the choice of kernel depends on them.
  void place() {
    ms::Tensor* tensor = tensors_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool is_host = bridge::has_flag(op_, i, UO_PARAMETER_HOST);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& given) {
        UoTensor& each = const_cast<UoTensor&>(given);
        is_host ? keep_on_host(*tensor++, each) : describe(*tensor++, each);
      });
    }
  }

  // Copies a host tensor's data now. Otherwise MindSpore would move it to the device, and the
  // caller could change it before the launch.
  void keep_on_host(ms::Tensor& from, UoTensor& tensor) {
    const mindspore::tensor::TensorPtr host = from.tensor()->cpu();
    const size_t bytes = bridge::dense_bytes(tensor);
    tensor.data = bytes ? frame_.copy(static_cast<const char*>(host->data_c()), bytes) : nullptr;
    tensor.device = {};
    from = ms::Tensor();
  }

  bool has_strides_or_formats() const {
    bool found = false;
    bridge::each_tensor(arguments_, op_.num_parameters,
                        [&](const UoTensor& each) { found |= each.strides || each.format; });
    return found;
  }

  // Only Python can convert a format, or copy a written view that the kernel cannot take.
  bool needs_no_conversion(const bridge::Plan& plan) const {
    bool fits = true;
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool plain = plan->plain_arguments >> i & 1;
      const bool dense = plan->dense_arguments >> i & 1;
      const bool written = bridge::has_flag(op_, i, UO_PARAMETER_MUTATED);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& each) {
        fits &= !(plain && each.format) && !(dense && each.strides && (written || each.format));
      });
    }
    return fits;
  }

  void label_outputs() override {
    for (const auto& [index, storage] : tiled_) {
      mindspore::tensor::Tensor& output = *outputs()[index].tensor();
      output.set_shape(storage->shape);
      output.set_format(Format::FRACTAL_NZ);
      output.set_storage_info(storage);
    }
  }

  bool prepare() override {
    const ms::Tensor* input = inputs().data();
    const ms::Tensor* output = outputs().data();
    const UoValue* arguments = bridge::map_tensors(frame_, arguments_, op_.num_parameters,
                                                   [&](UoTensor& each) { locate(*input++, each); });
    const UoValue* results =
        planned().results(frame_, [&](UoTensor& each) { locate(*output++, each); });
    const auto work = [&](UoContext& context) { planned().run(arguments, results, context); };
    if (on_device_) return on_device_(work, stream(), stream_id(), deferred_);
    // On the CPU, run the kernel now. MindSpore's own kernels skip the launch queue there, so they
    // would run before one that waited in it.
    const CpuEvent event(op_.name);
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

  void describe(const ms::Tensor& from, UoTensor& tensor) {
    tensor.strides =
        from.is_contiguous() ? nullptr : frame_.copy(from.stride().data(), tensor.ndim);
    if (!on_device_) return;
    tensor.storage_offset = from.storage_offset();
    tensor.format = format_of(op_.name, from.tensor()->format(), from.tensor()->storage_info());
    if (!tensor.format) return;
    const Shape tiles =
        tiles_of(op_.name, from.shape(), tensor.dtype, from.tensor()->storage_info());
    tensor.storage_shape = frame_.copy(tiles.data(), tiles.size());
    tensor.storage_ndim = tiles.size();
  }

  void locate(const ms::Tensor& from, UoTensor& tensor) {
    if (!from.is_defined()) return;  // It stays on the host.
    const int32_t planned_format = tensor.format;
    tensor.data = from.numel() ? from.GetDataPtr() : nullptr;
    tensor.device = device_;
    describe(from, tensor);
    if (tensor.format == planned_format) return;
    throw bridge::Failure(UO_RUNTIME_ERROR,
                          std::string(op_.name) + ": a tensor's format changed after the call");
  }

  const UoOp& op_;
  RunOnDevice* const on_device_;
  const UoDevice device_;
  bridge::Frame frame_;
  const UoValue* arguments_ = nullptr;
  std::optional<bridge::Plan> plan_;
  std::vector<ms::Tensor> tensors_;
  std::vector<PyObject*> objects_;  // The tensors in Python. Valid until the call returns.
  std::vector<std::pair<size_t, TensorStorageInfoPtr>> tiled_;  // By the index of the result.
  Deferred deferred_;
};

// Lets one thread at a time submit a call. MindSpore's queues allow only one producer, but it
// releases the GIL while it adds to them.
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

const mindspore::tensor::Tensor& settled(const ms::Tensor& tensor) {
  tensor.SetNeedContiguous(false);
  tensor.ConvertStubNodeToTensor();
  return *tensor.tensor();
}

bool is_tiled(const ms::Tensor& given) {
  const auto& tensor = settled(given);
  return tensor.format() == Format::FRACTAL_NZ || has_tiles(tensor.storage_info());
}

// Returns a tensor on the memory of `given` that MindSpore's FormatCast accepts, and whether
// `given` is the transpose of that tensor.
std::pair<ms::Tensor, bool> whole_of(const char* op, const ms::Tensor& given) {
  const auto& tensor = settled(given);
  Shape shape = tensor.shape();
  tiles_of(op, shape, dtype_of(tensor.data_type()), tensor.storage_info());
  const bool is_transposed = !given.is_contiguous();
  if (is_transposed) std::swap(shape.back(), shape.end()[-2]);
  const auto whole = std::make_shared<mindspore::tensor::Tensor>(tensor.data_type(), shape,
                                                                 tensor.device_address());
  whole->set_format(Format::FRACTAL_NZ);
  return {ms::Tensor(whole), is_transposed};
}

PyObject* call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) try {
  const auto runner = std::make_shared<Runner>(op);
  if (!runner->plan(objects, count)) return nullptr;
  const HostRange range(runner->op_name());
  runner->bump_versions();
  const std::vector<ms::Tensor> results = (take_turn(), runner->submit());
  auto next = results.begin();
  return bridge::python_returns(op, runner->planned(), objects,
                                [&] { return py::cast(*next++).release().ptr(); });
} catch (const bridge::Failure& failure) {
  if (std::strcmp(failure.what(), bridge::runtime().last_error()) == 0) throw;
  // The runtime does not know of a failure from this bridge or from another thread, so the Python
  // error is set here.
  const UoStatus status = failure.status();
  PyErr_SetString(status == UO_VALUE_ERROR             ? PyExc_ValueError
                  : status == UO_NOT_IMPLEMENTED_ERROR ? PyExc_NotImplementedError
                                                       : PyExc_RuntimeError,
                  failure.what());
  return nullptr;
}

}  // namespace
}  // namespace uo::mindspore_bridge

PYBIND11_MODULE(runner, module) {
  using namespace uo::mindspore_bridge;
  module.def("function", [](const char* name) {
    return py::reinterpret_steal<py::object>(uo::bridge::python_function<call>(name));
  });
  module.def("set_up", [](py::object bump, uintptr_t run_on_device, const char* device) {
    chosen_type = uo::bridge::runtime().device_type(device);
    bump_version = bump.release().ptr();
    chosen_device = reinterpret_cast<RunOnDevice*>(run_on_device);
  });
  module.def("cell_dtype", cell_dtype);
  module.def("is_profiling", [] { return CpuEvent::is_profiling() || HostRange::is_profiling(); });
  module.def("profiled", [](const std::string& name, const py::function& function) {
    const HostRange range(name);
    std::optional<CpuEvent> event;
    if (!chosen_device) event.emplace(name.c_str());
    return function();
  });
  module.def("is_tiled", is_tiled);
  module.def("whole_of", whole_of);
  module.def("wait_for_backend",
             [] { Pipeline::Get().WaitFrontend(), Pipeline::Get().WaitBackend(); });
  module.def("wait_for_frontend", [] { Pipeline::Get().WaitFrontend(); });
}
