// One eager call of a kernel, which records no gradient.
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

  // If not, it is left to Python.
  bool is_usual() const { return arguments_ && !inputs_.empty(); }

  // What the facade returns, or null if the call is unusual or has no kernel.
  PyObject* run() {
    if (!is_usual()) return nullptr;
    const phi::Place place = place_among(inputs_);
    bridge::each_tensor(arguments_, op_.num_parameters, [&](const UoTensor& tensor) {
      if (!tensor.data) const_cast<UoTensor&>(tensor).device = device_of(place);
    });
    const bridge::Plan plan(op_, arguments_);
    if (!plan.has_kernel()) return nullptr;

    Launch launch(place);
    prepare_arguments(plan);
    std::vector<Tensor> results;
    const UoValue* values = plan.results(frame_, [&](UoTensor& result) {
      describe(results.emplace_back(launch.allocate(result.dtype, result.shape, result.ndim)),
               result);
    });
    {
      const bridge::WithoutGil released(plan.is_long());
      plan.run(arguments_, values, launch.context);
    }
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
    if (const auto* storage = private_format(stored)) {
      tensor.format = static_cast<int32_t>(storage->storage_format);
      tensor.storage_shape = storage->storage_dims.Get();
      tensor.storage_ndim = storage->storage_dims.size();
    }
  }

  void prepare_arguments(const bridge::Plan& plan) {
    Tensor* input = inputs_.data();
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool mutated = bridge::has_flag(op_, i, UO_PARAMETER_MUTATED);
      bridge::each_tensor(arguments_ + i, 1, [&](const UoTensor& described) {
        Tensor& tensor = *input++;
        if (mutated) tensor.bump_inplace_version();
        if (described.device.type == UO_DEVICE_CPU) return;
        if (described.format && (plan->plain_arguments >> i & 1)) {
          throw std::runtime_error(std::string(op_.name) + ": '" + op_.parameters[i]->name +
                                   "' has a private storage format that the kernel does not take");
        }
        // The runtime refuses a strided tensor that is written, and so no write is lost.
        if (mutated || !(plan->dense_arguments >> i & 1)) return;
        describe(kept_.emplace_back(tensor.contiguous()), const_cast<UoTensor&>(described));
      });
    }
  }

  const UoOp& op_;
  PyObject* const* objects_;
  bridge::Frame frame_;
  const UoValue* arguments_ = nullptr;
  std::vector<Tensor> inputs_, kept_;
};

}  // namespace uo::paddle_bridge

#endif  // UNIFIED_OPS_PADDLE_CALL_H_
