// Graph nodes on Ascend: one KernelMod, under a primitive for each number of inputs and outputs.
#include "device.h"
#include "include/kernel/ascend/custom/kernel_mod_impl/custom_kernel_factory.h"
#include "include/runtime/hardware_abstract/device_context/device_context_manager.h"
#include "kernel/cpu/cpu_kernel.h"
#include "ops/op_def.h"

namespace uo::mindspore_bridge {
namespace {

namespace kernel = mindspore::kernel;
namespace ops = mindspore::ops;
using Tensors = std::vector<kernel::KernelTensor*>;

// primitives.py has the same limits.
constexpr int kMostInputs = 32, kMostOutputs = 12;

mindspore::device::DeviceResManager& resources() {
  namespace device = mindspore::device;
  const device::DeviceContextKey key{device::GetDeviceTypeByName(Launch::target()),
                                     static_cast<uint32_t>(Launch::device(true).index)};
  return *device::DeviceContextManager::GetInstance()
              .GetOrCreateDeviceContext(key)
              ->device_res_manager_;
}

std::string text_of(const mindspore::PrimitivePtr& primitive) {
  return mindspore::GetValue<std::string>(primitive->GetAttr(kCallAttribute));
}

class Inference : public ops::OpFuncImpl {
 public:
  bool GeneralInferRegistered() const override { return true; }

  ShapeArray InferShape(const mindspore::PrimitivePtr& primitive,
                        const ops::InferInfoPtrList& inputs) const override {
    Buffers buffers;
    for (const auto& input : inputs) buffers.push_back({nullptr, input->GetShape()});
    return Node(text_of(primitive)).infer(buffers, Launch::device(true));
  }

  ops::TypeIdList InferType(const mindspore::PrimitivePtr& primitive,
                            const ops::InferInfoPtrList& inputs) const override {
    const Node node(text_of(primitive));
    if (node.refuses()) return {inputs[0]->GetType()};
    for (size_t i = 0; i < inputs.size(); ++i) {
      node.call().check_input(i, type_ids.dtype(inputs[i]->GetType()));
    }
    ops::TypeIdList types;
    for (UoDType dtype : node.output_dtypes()) {
      types.push_back(static_cast<mindspore::TypeId>(type_ids.of(dtype)));
    }
    return types;
  }
};

// `Base` is KernelMod on Ascend. The CPU target, which the simulator drives, needs a subclass of
// it.
template <class Base>
class Kernel : public Base {
 public:
  std::vector<kernel::KernelAttr> GetOpSupport() override {
    return {kernel::KernelAttr().AddSkipCheckAttr(true)};
  }

  bool Init(const Tensors&, const Tensors&) override {
    node_.emplace(text_of(this->primitive_));
    return true;
  }

  // Addresses are not final before this, so both phases run here.
  bool Launch(const Tensors& inputs, const Tensors&, const Tensors& outputs,
              void* stream) override {
    const GraphCall& call = node_->call();
    const UoDevice device = mindspore_bridge::Launch::device(true);
    mindspore_bridge::Launch launch(device, stream, outputs[0]->stream_id());
    node_->run(buffers(call.op(), inputs), buffers(call.op(), outputs), device, launch.context,
               [&](void* to, const void* from, size_t bytes) { launch.copy(to, from, bytes); });
    return true;
  }

 private:
  static Buffers buffers(const UoOp& op, const Tensors& tensors) {
    Buffers found;
    for (const kernel::KernelTensor* tensor : tensors) {
      require_plain(op, tensor->GetStringFormat());
      const auto& view = tensor->tensor_storage_info();
      if (view && (!view->is_contiguous || view->storage_offset)) {
        throw bridge::Failure(
            UO_VALUE_ERROR,
            std::string(op.name) + ": in a graph, call contiguous() on a view first");
      }
      found.push_back({tensor->device_ptr(), tensor->GetShapeVector()});
    }
    return found;
  }

  std::optional<Node> node_;
};

void define(const std::string& name, int inputs, int outputs) {
  static Inference inference;
  auto* definition = new ops::OpDef{name, {}, {}, {}, {}, inference, false, false, false};
  for (int i = 0; i < inputs; ++i) {
    const std::string argument = "input" + std::to_string(i);
    definition->args_.push_back({argument, ops::DT_TENSOR, false, "", {}, false});
    definition->indexes_[argument] = i;
  }
  for (int i = 0; i < outputs; ++i) {
    definition->returns_.push_back({"output" + std::to_string(i), ops::DT_TENSOR, -1});
  }
  ops::AddOpDef(name, definition);
}

// The factory is in MindSpore's Ascend plug-in, which cannot be loaded without CANN.
void register_on_ascend([[maybe_unused]] const std::string& name) {
#ifdef UO_ASCEND_TARGET
  kernel::CustomKernelFactory::Instance().Register(
      name, [] { return std::make_shared<Kernel<kernel::KernelMod>>(); });
#endif
}

}  // namespace

void register_kernel_mods(bool on_ascend) {
  pool = {[](size_t bytes, uint32_t stream) { return resources().AllocateMemory(bytes, stream); },
          [](void* block) { resources().FreeMemory(block); }};
  for (int inputs = 1; inputs <= kMostInputs; ++inputs) {
    for (int outputs = 1; outputs <= kMostOutputs; ++outputs) {
      const std::string name =
          "Custom_unified_ops_" + std::to_string(inputs) + "_" + std::to_string(outputs);
      define(name, inputs, outputs);
      if (on_ascend) {
        register_on_ascend(name);
        continue;
      }
      kernel::Factory<kernel::NativeCpuKernelMod>::Instance().Register(
          name, [] { return std::make_shared<Kernel<kernel::NativeCpuKernelMod>>(); });
    }
  }
}

}  // namespace uo::mindspore_bridge
