// Graph nodes on Ascend: one KernelMod, under a primitive for each number of inputs and outputs.
#include "device.h"
#include "include/kernel/ascend/custom/kernel_mod_impl/custom_kernel_factory.h"
#include "include/runtime/hardware_abstract/device_context/device_context_manager.h"
#include "include/runtime/utils/runtime_conf/runtime_conf.h"
#include "kernel/cpu/cpu_kernel.h"
#include "ops/op_def.h"

namespace uo::mindspore_bridge {
namespace {

namespace kernel = mindspore::kernel;
namespace ops = mindspore::ops;
using Tensors = std::vector<kernel::KernelTensor*>;

// primitives.py has the same limits.
constexpr int kMostInputs = 32, kMostOutputs = 12;

mindspore::device::DeviceResManager& manager() {
  namespace device = mindspore::device;
  const device::DeviceContextKey key{device::GetDeviceTypeByName(kAscendTarget ? "Ascend" : "CPU"),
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

// Learns how much workspace a node takes, by a run that has no memory and launches nothing.
size_t workspace_of(const Node& node, Buffers inputs, Buffers outputs) {
  // The runtime refuses null data, and tensors that overlap. No process maps these addresses.
  uintptr_t address = uintptr_t{1} << 62;
  for (Buffers* buffers : {&inputs, &outputs}) {
    for (auto& each : *buffers) each.data = reinterpret_cast<void*>(address += uintptr_t{1} << 48);
  }
  const UoDevice device = Launch::device(true);
  const Launch launch(device, nullptr, 0);
  UoContext context = launch.context;
  size_t total = 0;
  context.user = &total;
  context.workspace = [](UoContext* context, size_t bytes) {
    size_t& total = *static_cast<size_t*>(context->user);
    const size_t offset = std::exchange(total, total + Launch::padded(bytes));
    return reinterpret_cast<void*>((uintptr_t{1} << 62) + offset);
  };
  context.launch = [](UoContext*, const UoLaunch* work) -> const char* {
    work->release(work->closure);
    return nullptr;
  };
  node.run(inputs, outputs, device, context, [](void*, const void*, size_t) {});
  return total;
}

class Kernel
    : public std::conditional_t<kAscendTarget, kernel::KernelMod, kernel::NativeCpuKernelMod> {
 public:
  std::vector<kernel::KernelAttr> GetOpSupport() override {
    return {kernel::KernelAttr().AddSkipCheckAttr(true)};
  }

  // The Ascend backend calls this, and the base class throws.
  void set_fullname(const std::string&) override {}

  bool Init(const Tensors&, const Tensors&) override {
    node_.emplace(text_of(primitive_));
    return true;
  }

  // MindSpore keeps memory for a captured launch only if the node has declared it here.
  int Resize(const Tensors& inputs, const Tensors& outputs) override {
    const int status = KernelMod::Resize(inputs, outputs);
    if (status != kernel::KRET_OK || node_->refuses()) return status;
    const Buffers given = shapes(inputs);
    const auto alike = [](const auto& a, const auto& b) { return a.shape == b.shape; };
    if (!std::equal(given.begin(), given.end(), measured_.begin(), measured_.end(), alike)) {
      workspace_bytes_ = workspace_of(*node_, given, shapes(outputs));
      measured_ = given;
    }
    workspace_size_list_.assign(workspace_bytes_ > 0, workspace_bytes_);
    return status;
  }

  // Addresses are not final before this, so both phases run here.
  bool Launch(const Tensors& inputs, const Tensors& workspaces, const Tensors& outputs,
              void* stream) override {
    const UoOp& op = node_->call().op();
    const UoDevice device = mindspore_bridge::Launch::device(true);
    mindspore_bridge::Launch launch(device, stream, outputs[0]->stream_id());
    if (!workspaces.empty()) launch.reserve(workspaces[0]->device_ptr(), workspaces[0]->size());
    node_->run(buffers(op, inputs), buffers(op, outputs), device, launch.context,
               [&](void* to, const void* from, size_t bytes) { launch.copy(to, from, bytes); });
    if (launch.has_borrowed() &&
        mindspore::runtime::RuntimeConf::GetInstance()->GetEnableKernelLaunchCapture()) {
      throw bridge::Failure(UO_RUNTIME_ERROR,
                            std::string(op.name) +
                                ": the kernel took more workspace than it did before for the same "
                                "shapes, so it cannot be captured. Turn kernel launch capture off");
    }
    return true;
  }

 private:
  static Buffers shapes(const Tensors& tensors) {
    Buffers found;
    for (const auto* tensor : tensors) found.push_back({nullptr, tensor->GetShapeVector()});
    return found;
  }

  static Buffers buffers(const UoOp& op, const Tensors& tensors) {
    Buffers found;
    for (const kernel::KernelTensor* tensor : tensors) {
      require_plain(op, tensor->GetStringFormat());
      const auto& view = tensor->tensor_storage_info();
      // MindSpore makes a dense copy of a view that a node reads, so this one is written.
      if (view && (!view->is_contiguous || view->storage_offset)) {
        throw bridge::Failure(UO_VALUE_ERROR,
                              std::string(op.name) +
                                  ": in a graph on Ascend, only MindSpore's own ops can write to a "
                                  "view. Pass a whole tensor, or write outside the graph");
      }
      found.push_back({tensor->device_ptr(), tensor->GetShapeVector()});
    }
    return found;
  }

  std::optional<Node> node_;
  Buffers measured_;
  size_t workspace_bytes_ = 0;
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

void register_kernel(const std::string& name) {
  const auto create = [] { return std::make_shared<Kernel>(); };
// Ascend's factory is in a plug-in that cannot be loaded without CANN.
#ifdef UO_ASCEND_TARGET
  kernel::CustomKernelFactory::Instance().Register(name, create);
#else
  kernel::Factory<kernel::NativeCpuKernelMod>::Instance().Register(name, create);
#endif
}

}  // namespace

void register_kernel_mods() {
  resources = {
      [](size_t bytes, uint32_t stream) { return manager().AllocateMemory(bytes, stream); },
      [](void* block) { manager().FreeMemory(block); },
      [](uint32_t stream) {
        auto& found = manager();
        found.BindDeviceToCurrentThread(false);
        found.UseStreamResInCurrentThread(stream);
      }};
  for (int inputs = 1; inputs <= kMostInputs; ++inputs) {
    for (int outputs = 1; outputs <= kMostOutputs; ++outputs) {
      const std::string name =
          "Custom_unified_ops_" + std::to_string(inputs) + "_" + std::to_string(outputs);
      define(name, inputs, outputs);
      register_kernel(name);
    }
  }
}

bool compiles_for_ge() {
  return kAscendTarget && mindspore::MsContext::GetInstance()->GetBackend() == "GE";
}

}  // namespace uo::mindspore_bridge
