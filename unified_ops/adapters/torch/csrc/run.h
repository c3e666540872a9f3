// The kernel of every op: describes torch's values to the runtime, and lends it memory and threads.
#ifndef UNIFIED_OPS_TORCH_RUN_H_
#define UNIFIED_OPS_TORCH_RUN_H_

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <bridge/openmp.h>
#include <bridge/python_arguments.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "bridge.h"
#include "internals.h"
#include "npu.h"

namespace uo::torch_bridge {

inline c10::ScalarType scalar_type(const UoOp& op, UoDType dtype) {
  for (int type = 0; type < 256; ++type) {
    if (dtypes[type].code == dtype) return static_cast<c10::ScalarType>(type);
  }
  C10_THROW_ERROR(NotImplementedError, c10::str(op.name, ": torch lacks the dtype of a result"));
}

template <class Stream>
auto native_handle(const UoOp&, const Stream& stream, int) -> decltype(stream.native_handle()) {
  return stream.native_handle();
}

// Older releases give only CUDA's stream, through the stable C interface of their CUDA library.
inline void* native_handle(const UoOp& op, const c10::Stream& stream, long) {
  static const auto current = bridge::loaded_symbol<int32_t(int32_t, void**)>(
      "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  void* handle = nullptr;
  TORCH_CHECK_NOT_IMPLEMENTED(
      stream.device().is_cuda() && current && current(stream.device_index(), &handle) == 0, op.name,
      ": its kernel on ", stream.device(), " needs a newer version of torch");
  return handle;
}

// The DataPtr's context is the block's own address, which torch requires to clone or share it.
inline at::Tensor empty_on_cpu(at::IntArrayRef shape, c10::ScalarType type, size_t bytes) {
  c10::Allocator* usual = c10::GetCPUAllocator();
  // The profiler, and any allocator that the user has installed, must see every block.
  const bool is_ours = bytes >= UO_LARGE_BYTES && usual == c10::GetDefaultCPUAllocator() &&
                       !c10::memoryProfilingEnabled();
  void* data = is_ours ? bridge::runtime().allocate_large(bytes) : nullptr;
  if (!data) return internals::empty(shape, type);
  c10::DataPtr block(data, data, bridge::runtime().free_large, at::kCPU);
  c10::Storage storage({}, bytes, std::move(block), usual, /*resizable=*/true);
  return internals::over(std::move(storage), shape, type);
}

// The UoDevice.type of a device other than the CPU. It is safe to cache, because a device type
// cannot be renamed once it has a tensor.
inline int32_t device_type_of(c10::DeviceType kind) {
  static std::atomic<int32_t> known[c10::COMPILE_TIME_MAX_DEVICE_TYPES];
  std::atomic<int32_t>& type = known[static_cast<size_t>(kind)];
  if (!type) type = bridge::runtime().device_type(c10::DeviceTypeName(kind, true).c_str());
  return type;
}

class Call {
 public:
  Call(const Binding& binding, Values given) : binding_(binding), op_(binding.op), given_(given) {
    arguments_ = frame_.allocate<UoValue>(given.size());
    for (size_t i = 0; i < given.size(); ++i) read(*op_.parameters[i], given[i], arguments_[i]);
  }

  const UoValue* arguments() const { return arguments_; }

  std::optional<c10::Device> accelerator() const {
    return device_.is_cpu() ? std::nullopt : std::optional(device_);
  }

  // The format of each input, or nothing if all are plain.
  std::vector<int32_t> private_formats() const {
    std::vector<int32_t> formats;
    bridge::each_tensor(arguments_, op_.num_parameters,
                        [&](const UoTensor& tensor) { formats.push_back(tensor.format); });
    const auto is_private = [](int32_t format) { return format != UO_FORMAT_PLAIN; };
    if (std::none_of(formats.begin(), formats.end(), is_private)) formats.clear();
    return formats;
  }

  void run(const bridge::Plan& plan) {
    UoContext context = bridge::context_for(plan.is_long() ? at::get_num_threads() : 1);
    if (device_.is_cpu()) {
      static const bridge::OpenMp pool("libtorch_cpu.so");
      pool.lend(context);
      const UoValue* results = allocate(plan);
      const bridge::WithoutGil released(plan.is_long() && PyGILState_Check());
      return plan.run(arguments_, results, context);
    }
    const c10::DeviceGuard guard(device_);
    lend_device(context);
    convert_arguments(plan);
    plan.run(arguments_, allocate(plan), context);
    for (auto& [original, converted] : written_) original.copy_(converted);
  }

  void push_results(const bridge::Plan& plan, Stack& stack) {
    at::Tensor* next = results_.begin();
    for (const UoValue& result : c10::ArrayRef(plan->results, plan->num_results)) {
      if (result.kind == UO_LIST) {
        stack.emplace_back(c10::List<at::Tensor>(at::TensorList(next, result.size)));
        next += result.size;
      } else {
        stack.push_back(result.kind == UO_NONE ? c10::IValue() : c10::IValue(std::move(*next++)));
      }
    }
  }

  // A Python kernel may return plain tensors. This converts each result on the stack to the private
  // format that the plan gives it, if any.
  void give_formats(const bridge::Plan& plan, Stack& stack) const {
    if (!is_npu()) return;
    const auto formatted = [&](const UoValue& planned, const at::Tensor& computed) {
      const int32_t format = planned.tensor->format;
      if (!format || format_of(computed) == format) return computed;
      TORCH_CHECK_VALUE(!npu().is_capturing(), op_.name, ": a plain result cannot be moved into ",
                        "the private format ", format, " while a graph is captured");
      return empty_on_device(computed.sizes(), computed.scalar_type(), format).copy_(computed);
    };
    c10::IValue* result = stack.data() + stack.size() - plan->num_results;
    for (const UoValue& planned : c10::ArrayRef(plan->results, plan->num_results)) {
      if (planned.kind == UO_TENSOR) *result = formatted(planned, result->toTensor());
      for (int32_t i = 0; planned.kind == UO_LIST && i < planned.size; ++i) {
        result->toTensorList().set(i, formatted(planned.items[i], result->toTensorList().get(i)));
      }
      ++result;
    }
  }

 private:
  void read(const UoParameter& parameter, const c10::IValue& from, UoValue& value) {
    if (from.isTensor()) return read(parameter, from.toTensor(), value);
    if (from.isList()) {
      const Values items = from.toListRef();
      UoValue* each = frame_.list(value, items.size());
      for (const c10::IValue& item : items) read(parameter, item, *each++);
      return bridge::pack_numbers(frame_, parameter, value);
    }
    if (from.isNone()) {
      value = bridge::none();
    } else if (from.isString()) {
      value = bridge::text(from.toStringRef().c_str(), from.toStringRef().size());
    } else if (from.isBool()) {
      value = bridge::integer(from.toBool(), UO_BOOLEAN);
    } else if (parameter.type == UO_TYPE_SCALAR_TYPE) {
      value = bridge::integer(dtypes[from.toInt() & 255].code, UO_DTYPE);
    } else if (from.isInt() || from.isSymInt()) {
      value = bridge::integer(from.toSymInt().expect_int());
    } else {
      TORCH_CHECK_TYPE(from.isDouble(), op_.name, ": '", parameter.name, "' must be a real number");
      value = bridge::real(from.toDouble());
    }
  }

  void read(const UoParameter& parameter, const at::Tensor& from, UoValue& value) {
    if (!from.defined()) return void(value = bridge::none());
    const UoDType dtype = dtypes[static_cast<uint8_t>(from.scalar_type())].code;
    TORCH_CHECK_TYPE(dtype, op_.name, ": '", parameter.name, "' has the unsupported dtype ",
                     from.scalar_type());
    TORCH_CHECK_TYPE(from.layout() == at::kStrided && !from.is_nested() && from.has_storage(),
                     op_.name, ": '", parameter.name, "' must be an ordinary strided tensor");
    describe(from, frame_.tensor(value, dtype, from.sizes().data(), from.dim(), nullptr));
  }

  void describe(const at::Tensor& from, UoTensor& tensor, bool is_plain = false) {
    // Use the const pointer unless the op writes, so that a copy-on-write clone is not
    // materialised.
    const bool has_memory = from.storage().data() != nullptr;
    tensor.data = has_memory ? const_cast<void*>(from.const_data_ptr()) : nullptr;
    if (has_memory && writes_) tensor.data = from.mutable_data_ptr();
    tensor.strides = from.strides().data();
    if (from.is_cpu()) return;
    device_ = from.device();
    device_type_ = device_type_of(device_.type());
    tensor.device = {device_type_, device_.index()};
    tensor.storage_offset = from.storage_offset();
    std::vector<int64_t> tiled;
    if (is_npu() && !is_plain) tensor.format = npu().format(from, tiled);
    const int64_t elements = from.storage().nbytes() / from.element_size();
    const at::IntArrayRef storage = tiled.empty() ? at::IntArrayRef(elements) : tiled;
    tensor.storage_shape = frame_.copy(storage.data(), storage.size());
    tensor.storage_ndim = static_cast<int32_t>(storage.size());
  }

  bool is_npu() const { return device_type_ == UO_DEVICE_ASCEND; }

  const UoValue* allocate(const bridge::Plan& plan) {
    return plan.results(frame_, [&](UoTensor& result) {
      const at::IntArrayRef shape(result.shape, result.ndim);
      const c10::ScalarType type = scalar_type(op_, result.dtype);
      results_.push_back(device_.is_cpu() ? empty_on_cpu(shape, type, bridge::dense_bytes(result))
                                          : empty_on_device(shape, type, result.format));
      describe(results_.back(), result, /*is_plain=*/!result.format);
    });
  }

  at::Tensor empty_on_device(at::IntArrayRef shape, c10::ScalarType type,
                             int32_t format = UO_FORMAT_PLAIN) const {
    const auto options = at::device(device_).dtype(type);
    at::Tensor tensor = is_npu() ? npu().empty(shape, options, format) : at::empty(shape, options);
    TORCH_CHECK_VALUE(!format || format_of(tensor) == format, op_.name, ": ", device_,
                      " cannot hold a result of shape ", shape, " in the format ", format);
    return tensor;
  }

  int32_t format_of(const at::Tensor& tensor) const {
    std::vector<int64_t> storage_shape;
    return is_npu() ? npu().format(tensor, storage_shape) : int32_t{UO_FORMAT_PLAIN};
  }

  // Makes the dense or plain copies that the kernel needs. On a device only the framework can copy.
  void convert_arguments(const bridge::Plan& plan) {
    for (int32_t i = 0; i < op_.num_parameters; ++i) {
      const bool dense = plan->dense_arguments >> i & 1, plain = plan->plain_arguments >> i & 1;
      if (!dense && !plain) continue;
      c10::SmallVector<at::Tensor, 4> originals;
      each_tensor(given_.slice(i, 1), [&](const at::Tensor& each) { originals.push_back(each); });
      const at::Tensor* original = originals.begin();
      arguments_[i] = *bridge::map_tensors(frame_, arguments_ + i, 1, [&](UoTensor& tensor) {
        const bool casts = plain && tensor.format;
        // A dense copy would be plain, and the plan is for the private format.
        TORCH_CHECK_VALUE(plain || !tensor.format || original->is_contiguous(), op_.name, ": '",
                          op_.parameters[i]->name, "' is a strided view in the private format ",
                          tensor.format, ", but its kernel takes only a dense tensor there");
        // torch_npu may cast with a legacy operator, which a graph cannot capture.
        TORCH_CHECK_VALUE(!casts || !npu().is_capturing(), op_.name, ": '", op_.parameters[i]->name,
                          "' has the private format ", tensor.format, ", which its kernel does ",
                          "not take. Before the capture, call torch_npu.npu_format_cast(it, 2)");
        at::Tensor converted = casts ? npu().to_plain(*original) : *original;
        if (dense) converted = converted.contiguous();
        if (!converted.is_same(*original) && bridge::has_flag(op_, i, UO_PARAMETER_MUTATED)) {
          written_.emplace_back(*original, converted);
        }
        describe(kept_.emplace_back(std::move(converted)), tensor);
        ++original;
      });
    }
  }

  void lend_device(UoContext& context) {
    context.user = this;
    context.workspace = [](UoContext* context, size_t bytes) -> void* {
      Call& call = *static_cast<Call*>(context->user);
      try {
        return call.kept_.emplace_back(call.empty_on_device({int64_t(bytes)}, at::kByte))
            .data_ptr();
      } catch (const std::exception&) {
        return nullptr;
      }
    };
    if (device_.is_cuda() || device_.is_xpu()) {
      const auto* guard = c10::impl::getDeviceGuardImpl(device_.type());
      context.stream = native_handle(op_, guard->getStream(device_), 0);
    }
    if (!is_npu()) return;
    context.stream = npu().begin();
    context.launch = [](UoContext* context, const UoLaunch* work) -> const char* {
      Call& call = *static_cast<Call*>(context->user);
      try {
        return call.npu().launch(*work, context->stream), nullptr;
      } catch (const std::exception& error) {
        return (call.problem_ = error.what()).c_str();
      }
    };
  }

  const Npu& npu() const {
    // An atomic, because a static initialiser would hold its lock while waiting for the GIL.
    static std::atomic<const Npu*> table{nullptr};
    if (!table) table = reinterpret_cast<const Npu*>(binding_.ask_python("npu_table"));
    return *table;
  }

  const Binding& binding_;
  const UoOp& op_;
  const Values given_;
  const bool writes_ = binding_.mutates;
  bridge::Frame frame_;
  UoValue* arguments_;
  c10::Device device_ = at::kCPU;
  int32_t device_type_ = UO_DEVICE_CPU;
  c10::SmallVector<at::Tensor, 4> results_;
  std::vector<at::Tensor> kept_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
  std::string problem_;
};

[[noreturn]] inline void raise(const bridge::Failure& failure) {
  // clang-format off
  switch (failure.status()) {
    case UO_VALUE_ERROR: C10_THROW_ERROR(ValueError, failure.what());
    case UO_TYPE_ERROR: C10_THROW_ERROR(TypeError, failure.what());
    case UO_INDEX_ERROR: C10_THROW_ERROR(IndexError, failure.what());
    case UO_NOT_IMPLEMENTED_ERROR: C10_THROW_ERROR(NotImplementedError, failure.what());
    default: C10_THROW_ERROR(Error, failure.what());
  }
  // clang-format on
}

// Plans and runs a call on any device. Leaves the results that alias no argument on the stack.
inline void run(const Binding& binding, Stack& stack) try {
  Call call(binding, binding.arguments(stack));
  const bridge::Plan plan(binding.op, call.arguments());
  if (!plan.has_kernel()) {
    // A kernel in Python, such as Triton's, launches on the current device.
    const c10::OptionalDeviceGuard guard(call.accelerator());
    binding.leave_to_python("without_kernel", stack, call.private_formats());
    return call.give_formats(plan, stack);
  }
  call.run(plan);
  torch::jit::drop(stack, binding.op.num_parameters);
  call.push_results(plan, stack);
} catch (const bridge::Failure& failure) {
  raise(failure);
}

}  // namespace uo::torch_bridge

#endif  // UNIFIED_OPS_TORCH_RUN_H_
