// One eager call of a kernel. It records no gradient.
#ifndef UNIFIED_OPS_PADDLE_CALL_H_
#define UNIFIED_OPS_PADDLE_CALL_H_

#include <bridge/python_arguments.h>

#include "device.h"

namespace uo::paddle_bridge {

class Call {
 public:
  Call(const UoOp& op, PyObject* const* objects, Py_ssize_t count) : op_(op), objects_(objects) {
    const auto read = [this](PyObject* object, UoValue& value) { return take(object, value); };
    arguments_ = bridge::PythonArguments(frame_, read).read(op_, objects, count);
  }

  // Whether C++ could read the arguments. If it could not, Python handles the call.
  bool is_usual() const { return arguments_ && !inputs_.empty(); }

  bool is_on_cpu() const { return place_among(inputs_) == phi::CPUPlace(); }

  // The dtype of all the floating-point inputs. It is 0 if they differ, or if there are none.
  UoDType floating_dtype() const {
    UoDType found = 0;
    for (const Tensor& each : inputs_) {
      if (!is_floating(each)) continue;
      if (found && found != our_dtype(each.dtype())) return 0;
      found = our_dtype(each.dtype());
    }
    return found;
  }

  // Returns the op's results, or null if Python must handle the call or if no kernel takes it.
  PyObject* run() {
    if (!is_usual()) return nullptr;
    const phi::Place place = place_among(inputs_);
    const Tensor* input = inputs_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& tensor) {
        const Tensor& given = *input++;
        if (tensor.format && !is_whole_or_transposed(dense(given), *tiled_base(given))) {
          refuse(i,
                 "is a view of a tensor in a private storage format. The only view that a kernel "
                 "can read "
                 "is the transpose of the last two dimensions");
        }
        if (tensor.data) return;
        const bool is_host = bridge::has_flag(op_, i, UO_PARAMETER_HOST);
        const_cast<UoTensor&>(tensor).device = is_host ? UoDevice{} : device_of(place);
      });
    }
    // `uo.trace()` records the plan's kernel, so make no plan where we can never run one.
    if (place.GetType() != phi::AllocationType::GPU && !runs_kernels(place)) return nullptr;
    const bridge::Plan plan(op_, arguments_);
    if (!plan.has_kernel() || !runs_kernels(place)) return nullptr;

    const ProfilerEvent event(op_.name);
    Launch launch(place);
    prepare_arguments(plan);
    std::vector<Tensor> results;
    const UoValue* values = plan.results(frame_, [&](UoTensor& result) {
      describe(results.emplace_back(launch.allocate(op_, result)), result);
    });
    {
      const bridge::WithoutGil released(plan.is_long());
      plan.run(arguments_, values, launch.context);
    }
    for (auto& [copy, target] : written_) paddle::experimental::assign_out_(copy, *target);
    auto next = results.begin();
    return bridge::python_returns(op_, plan, objects_,
                                  [&] { return object_of(*next++).release(); });
  }

 private:
  bool take(PyObject* object, UoValue& value) {
    if (!is_tensor(object)) return false;
    const Tensor& tensor = inputs_.emplace_back(tensor_of(object));
    if (!tensor.is_dense_tensor() || !dense(tensor).has_allocation()) return false;
    const phi::DDim& shape = dense(tensor).dims();
    const UoDType dtype = our_dtype(tensor.dtype());
    describe(tensor, frame_.tensor(value, dtype, shape.Get(), shape.size(), nullptr));
    return dtype != 0;
  }

  void describe(const Tensor& from, UoTensor& tensor) {
    const phi::DenseTensor& stored = dense(from);
    tensor.data = data_of(from);
    tensor.strides = stored.strides().size() == tensor.ndim ? stored.strides().Get() : nullptr;
    tensor.device = device_of(stored.place());
    if (tensor.device.type != UO_DEVICE_ASCEND) return;
    tensor.storage_offset = stored.meta().offset * 8 / UO_DTYPE_BITS(tensor.dtype);
    const phi::DenseTensor* base = tiled_base(from);
    const auto* storage = base ? private_format(*base) : nullptr;
    tensor.format = storage ? static_cast<int32_t>(storage->storage_format) : UO_FORMAT_PLAIN;
    tensor.storage_shape = storage ? storage->storage_dims.Get() : nullptr;
    tensor.storage_ndim = storage ? storage->storage_dims.size() : 0;
  }

  void prepare_arguments(const bridge::Plan& plan) {
    Tensor* input = inputs_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool mutated = bridge::has_flag(op_, i, UO_PARAMETER_MUTATED);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& described) {
        Tensor& tensor = *input++;
        if (mutated) tensor.bump_inplace_version();
        if (described.device.type == UO_DEVICE_CPU) return;
        const bool untiles = described.format && (plan->plain_arguments >> i & 1);
        if (untiles && mutated) {
          refuse(
              i,
              "has a private storage format, which the kernel cannot write. Pass a tensor in the "
              "plain format");
        }
        if (!untiles && (tensor.is_contiguous() || !(plan->dense_arguments >> i & 1))) return;
        const Tensor& copy = kept_.emplace_back(untiles ? in_rows(tensor) : tensor.contiguous());
        describe(copy, const_cast<UoTensor&>(described));
        if (mutated) written_.emplace_back(copy, &tensor);
      });
    }
  }

  [[noreturn]] void refuse(int32_t argument, const char* problem) const {
    throw std::runtime_error(std::string(op_.name) + ": '" + op_.parameters[argument]->name + "' " +
                             problem);
  }

  const UoOp& op_;
  PyObject* const* objects_;
  bridge::Frame frame_;
  const UoValue* arguments_ = nullptr;
  std::vector<Tensor> inputs_, kept_;
  // The dense copies that the kernel writes, each with the strided view to copy it back to.
  std::vector<std::pair<Tensor, Tensor*>> written_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_CALL_H_
