// Graph nodes on Ascend. All ops share one KernelMod and one primitive, which takes any number of
// tensors.
#pragma once

#include <algorithm>

#include "abstract/ops/primitive_infer_map.h"
#include "abstract/utils.h"
#include "formats.h"
#include "include/runtime/hardware_abstract/kernel_base/common_utils.h"
#include "include/runtime/utils/runtime_conf/runtime_conf.h"
#include "loan.h"

namespace uo::mindspore_bridge {

namespace kernel = mindspore::kernel;
namespace abstract = mindspore::abstract;
using Tensors = std::vector<kernel::KernelTensor*>;

template <class Function>
Function* acl(const char* name) {
  using Find = void*(const char*);
  void* found = bridge::loaded_symbol<Find>(UO_RUNTIME_LIBRARY, "uo_acl_runtime_symbol")(name);
  if (!found) throw bridge::Failure(UO_RUNTIME_ERROR, std::string("CANN has no ") + name);
  return reinterpret_cast<Function*>(found);
}

inline void check_acl(const char* what, int status) {
  if (status == 0) return;
  const char* text = acl<const char*()>("aclGetRecentErrMsg")();
  throw bridge::Failure(UO_RUNTIME_ERROR, std::string(what) + " failed with status " +
                                              std::to_string(status) + ". " + (text ? text : ""));
}

inline void copy_on(void* stream, void* to, const void* from, size_t bytes) {
  constexpr int kDeviceToDevice = 3;
  static const auto copy =
      acl<int(void*, size_t, const void*, size_t, int, void*)>("aclrtMemcpyAsync");
  check_acl("aclrtMemcpyAsync", copy(to, bytes, from, bytes, kDeviceToDevice, stream));
}

// Copies from the device to the host. It waits for the stream, so it fails during a capture.
inline void download(const UoOp& op, void* stream, void* host, const void* from, size_t bytes) {
  using Download = const char*(void*, const void*, size_t, void*);
  static Download* const copy =
      bridge::loaded_symbol<Download>(UO_RUNTIME_LIBRARY, "uo_ascend_download");
  if (const char* problem = bytes ? copy(host, from, bytes, stream) : nullptr) {
    throw bridge::Failure(UO_RUNTIME_ERROR, std::string(op.name) +
                                                ": reading a host tensor, a run-time number or the "
                                                "generator's state failed: " +
                                                problem);
  }
}

inline std::string text_of(const mindspore::PrimitivePtr& primitive) {
  return mindspore::GetValue<std::string>(primitive->GetAttr(kCallAttribute));
}

// The choice of kernel may depend on formats, which inference is not told. So it names no device.
inline UoDevice anywhere() { return {bridge::runtime().device_type(UO_ANY_DEVICE), 0}; }

// This older kind of inference allows any number of inputs. An OpDef would fix that number.
class Inference : public abstract::OpInferBase {
 public:
  using Inputs = abstract::AbstractBasePtrList;

  abstract::BaseShapePtr InferShape(const mindspore::PrimitivePtr& primitive,
                                    const Inputs& inputs) const override {
    const Node node(text_of(primitive));
    Buffers buffers;
    for (const auto& input : tensors_among(inputs)) {
      buffers.push_back({nullptr, input->GetShape()->GetShapeVector()});
    }
    abstract::BaseShapePtrList shapes;
    for (const auto& shape : node.infer(buffers, anywhere())) {
      shapes.push_back(std::make_shared<abstract::Shape>(shape));
    }
    return shapes.size() == 1 ? shapes[0] : std::make_shared<abstract::TupleShape>(shapes);
  }

  mindspore::TypePtr InferType(const mindspore::PrimitivePtr& primitive,
                               const Inputs& inputs) const override {
    std::vector<TypeId> given;
    for (const auto& input : tensors_among(inputs)) {
      given.push_back(input->GetType()->cast<mindspore::TensorTypePtr>()->element()->type_id());
    }
    mindspore::TypePtrList types;
    for (TypeId each : Node(text_of(primitive)).infer_types(given)) {
      types.push_back(std::make_shared<mindspore::TensorType>(mindspore::TypeIdToType(each)));
    }
    return types.size() == 1 ? types[0] : std::make_shared<mindspore::Tuple>(types);
  }

 private:
  // Drops the extra inputs of a node with an effect, which only order it among other nodes.
  static Inputs tensors_among(Inputs inputs) {
    while (!inputs.empty() && !inputs.back()->GetType()->isa<mindspore::TensorType>()) {
      inputs.pop_back();
    }
    return inputs;
  }
};

// Measures a node's workspace. It runs the kernel on addresses with no memory, and drops every
// launch.
inline size_t workspace_of(const Node& node, Buffers inputs, Buffers outputs) {
  // The runtime refuses null data, and tensors that overlap. No process maps these addresses.
  uintptr_t address = uintptr_t{1} << 62;
  for (Buffers* buffers : {&inputs, &outputs}) {
    for (auto& each : *buffers) each.data = reinterpret_cast<void*>(address += uintptr_t{1} << 48);
  }
  UoContext context = plain_context();
  size_t total = 0;
  context.user = &total;
  context.workspace = [](UoContext* context, size_t bytes) {
    size_t& total = *static_cast<size_t*>(context->user);
    const size_t offset = std::exchange(total, total + Loan::padded(bytes));
    return reinterpret_cast<void*>((uintptr_t{1} << 62) + offset);
  };
  context.launch = [](UoContext*, const UoLaunch* work) -> const char* {
    work->release(work->closure);
    return nullptr;
  };
  try {
    node.run(inputs, outputs, ascend(), context, [](void*, const void*, size_t) {});
  } catch (const bridge::Failure&) {
    // It may fail only because the formats of the graph's arguments are not known yet. The launch
    // reports any real failure.
  }
  return total;
}

template <class Base>
class Kernel : public Base {
 public:
  std::vector<kernel::KernelAttr> GetOpSupport() override {
    return {kernel::KernelAttr().AddSkipCheckAttr(true)};
  }

  // The Ascend backend calls this, and the base class's version throws.
  void set_fullname(const std::string&) override {}

  bool Init(const Tensors&, const Tensors&) override {
    node_.emplace(text_of(this->primitive_));
    return true;
  }

  int Resize(const Tensors& inputs, const Tensors& outputs) override {
    const int status = kernel::KernelMod::Resize(inputs, outputs);
    if (status != kernel::KRET_OK || node_->refuses()) return status;
    const Buffers given = buffers(inputs);
    const auto alike = [](const auto& a, const auto& b) {
      return a.shape == b.shape && a.format == b.format;
    };
    const bool is_new =
        !std::equal(given.begin(), given.end(), measured_.begin(), measured_.end(), alike);
    if (is_new) formats_ = node_->call().result_formats(given);
    for (size_t index : label(outputs)) {
      kernel::KernelTensor& output = *outputs[index];
      const size_t bytes =
          bytes_of(tiles_of(output.GetShapeVector(), dtype_of(output.dtype_id())), output);
      output.set_size(this->output_size_list_[index] = bytes);
    }
    // MindSpore keeps a workspace for a captured launch only if the node declares it here. A node
    // that reads host values cannot be measured yet, but it is never captured.
    if (is_new && node_->call().host_inputs().empty()) {
      workspace_bytes_ = workspace_of(*node_, given, buffers(outputs));
    }
    measured_ = given;
    this->workspace_size_list_.assign(workspace_bytes_ > 0, workspace_bytes_);
    return status;
  }

  // The tensors' addresses are not final before this, so both ACLNN phases run here.
  bool Launch(const Tensors& inputs, const Tensors& workspaces, const Tensors& outputs,
              void* stream) override {
    const UoOp& op = node_->call().op();
    Loan loan(stream, outputs[0]->stream_id());
    if (!workspaces.empty()) loan.reserve(workspaces[0]->device_ptr(), workspaces[0]->size());
    refuse_views(op, inputs);
    label(outputs);
    Buffers given = buffers(inputs);
    bridge::Frame host;
    for (size_t index : node_->call().host_inputs()) {
      const size_t bytes = bytes_of(given[index].shape, *inputs[index]);
      void* const from = std::exchange(given[index].data, host.allocate<char>(bytes));
      download(op, stream, given[index].data, from, bytes);
    }
    node_->run(given, buffers(outputs), ascend(), loan.context,
               [&](void* to, const void* from, size_t bytes) { copy_on(stream, to, from, bytes); });
    if (loan.has_borrowed() &&
        mindspore::runtime::RuntimeConf::GetInstance()->GetEnableKernelLaunchCapture()) {
      throw bridge::Failure(UO_RUNTIME_ERROR,
                            std::string(op.name) +
                                ": the kernel took more workspace than it did before for the same "
                                "shapes, so it cannot be captured. Turn kernel launch capture off");
    }
    return true;
  }

 private:
  static size_t bytes_of(const Shape& shape, const kernel::KernelTensor& tensor) {
    return product(shape) * (UO_DTYPE_BITS(dtype_of(tensor.dtype_id())) / 8);
  }

  // MindSpore makes a dense copy of each view that a node only reads. So a view that arrives here
  // is a written one.
  static void refuse_views(const UoOp& op, const Tensors& inputs) {
    for (const kernel::KernelTensor* tensor : inputs) {
      const TensorStorageInfoPtr view = tensor->tensor_storage_info();
      if (!view || (view->is_contiguous && !view->storage_offset)) continue;
      throw bridge::Failure(UO_VALUE_ERROR,
                            std::string(op.name) +
                                ": in a graph on Ascend, only MindSpore's own ops can write to a "
                                "view. Pass a whole tensor, or write outside the graph");
    }
  }

  // MindSpore marks every result of a custom node as plain. This marks those in FRACTAL_NZ, and
  // returns their indices.
  std::vector<size_t> label(const Tensors& outputs) const {
    std::vector<size_t> tiled;
    for (size_t i = 0; i < formats_.size(); ++i) {
      if (formats_[i] == UO_FORMAT_PLAIN) continue;
      kernel::KernelTensor& output = *outputs[tiled.emplace_back(i)];
      output.set_format(Format::FRACTAL_NZ);
      output.set_tensor_storage_info(tiled_storage(node_->call().op().name, formats_[i],
                                                   output.GetShapeVector(),
                                                   dtype_of(output.dtype_id())));
    }
    return tiled;
  }

  Buffers buffers(const Tensors& tensors) const {
    const UoOp& op = node_->call().op();
    Buffers found;
    for (const kernel::KernelTensor* tensor : tensors) {
      const Shape& shape = tensor->GetShapeVector();
      const TensorStorageInfoPtr view = tensor->tensor_storage_info();
      found.push_back({tensor->device_ptr(), shape, format_of(op.name, tensor->format(), view)});
      GraphCall::Buffer& buffer = found.back();
      if (buffer.format)
        buffer.storage_shape = tiles_of(op.name, shape, dtype_of(tensor->dtype_id()), view);
      if (buffer.format && buffer.data &&
          tensor->size() < bytes_of(buffer.storage_shape, *tensor)) {
        throw bridge::Failure(UO_VALUE_ERROR,
                              std::string(op.name) +
                                  ": this graph has no room for a tensor's tiles in FRACTAL_NZ. "
                                  "Use whole tiles, or call the op outside the graph");
      }
    }
    return found;
  }

  std::optional<Node> node_;
  Buffers measured_;
  std::vector<int32_t> formats_;
  size_t workspace_bytes_ = 0;
};

template <class Made, class Factory>
void define_primitives(Factory& factory) {
  const auto inference = std::make_shared<Inference>();
  const auto define = [&](const std::string& name) {
    abstract::GetPrimitiveInferMapPtr()->emplace(
        std::make_shared<mindspore::Primitive>(name),
        abstract::StandardPrimitiveImplReg(inference, false));
    factory.Register(name, [] { return std::make_shared<Made>(); });
  };
  const std::string name = "Custom_unified_ops";
  define(name);
  // Graphs that release 0.1 saved use one name for each number of inputs and outputs.
  for (int inputs = 1; inputs <= 32; ++inputs) {
    for (int outputs = 1; outputs <= 12; ++outputs) {
      define(name + "_" + std::to_string(inputs) + "_" + std::to_string(outputs));
    }
  }
}

}  // namespace uo::mindspore_bridge
