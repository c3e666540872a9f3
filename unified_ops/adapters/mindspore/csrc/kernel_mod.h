// Graph nodes on Ascend: one KernelMod, under one primitive that takes any number of tensors.
#pragma once

#include <algorithm>

#include "abstract/ops/primitive_infer_map.h"
#include "abstract/utils.h"
#include "device.h"
#include "include/runtime/hardware_abstract/kernel_base/common_utils.h"
#include "include/runtime/utils/runtime_conf/runtime_conf.h"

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

// The library that includes this file defines these two.
void* allocate_block(size_t bytes, uint32_t stream_id);
void free_block(void* block);

// What one call of a kernel is lent.
class Loan {
 public:
  static constexpr size_t kAlignment = 512;

  // The room that a workspace takes.
  static size_t padded(size_t bytes) {
    return (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
  }

  Loan(void* stream, uint32_t stream_id) : context(plain_context()), stream_id_(stream_id) {
    context.stream = stream;
    context.user = this;
    context.workspace = [](UoContext* context, size_t bytes) -> void* {
      try {
        return static_cast<Loan*>(context->user)->allocate(padded(bytes));
      } catch (const std::exception&) {
        return nullptr;
      }
    };
  }

  // The pool hands a block out again only for later work on the same stream.
  ~Loan() {
    for (void* block : borrowed_) free_block(block);
  }

  void defer_to(Deferred& deferred) {
    deferred_ = &deferred;
    context.launch = [](UoContext* context, const UoLaunch* work) {
      return static_cast<Loan*>(context->user)->deferred_->add(*work);
    };
  }

  // Workspaces come from this memory while it lasts, and only then from the pool.
  void reserve(void* memory, size_t bytes) {
    reserved_ = static_cast<char*>(memory);
    bytes_left_ = bytes;
  }

  bool has_borrowed() const { return !borrowed_.empty(); }

  UoContext context;

 private:
  void* allocate(size_t bytes) {
    if (bytes <= bytes_left_) {
      bytes_left_ -= bytes;
      return std::exchange(reserved_, reserved_ + bytes);
    }
    borrowed_.reserve(borrowed_.size() + 1);
    void* block = allocate_block(bytes, stream_id_);
    return block ? borrowed_.emplace_back(block) : nullptr;
  }

  const uint32_t stream_id_;
  Deferred* deferred_ = nullptr;
  char* reserved_ = nullptr;
  size_t bytes_left_ = 0;
  std::vector<void*> borrowed_;
};

inline std::string text_of(const mindspore::PrimitivePtr& primitive) {
  return mindspore::GetValue<std::string>(primitive->GetAttr(kCallAttribute));
}

// An OpDef would fix the number of inputs, and this older kind of inference does not.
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
    for (const auto& shape : node.infer(buffers, ascend())) {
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
  // A node with an effect also gets the states that order it.
  static Inputs tensors_among(Inputs inputs) {
    while (!inputs.empty() && !inputs.back()->GetType()->isa<mindspore::TensorType>()) {
      inputs.pop_back();
    }
    return inputs;
  }
};

// Learns how much workspace a node takes, by a run that has no memory and launches nothing.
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
  node.run(inputs, outputs, ascend(), context, [](void*, const void*, size_t) {});
  return total;
}

template <class Base>
class Kernel : public Base {
 public:
  std::vector<kernel::KernelAttr> GetOpSupport() override {
    return {kernel::KernelAttr().AddSkipCheckAttr(true)};
  }

  // The Ascend backend calls this, and the base class throws.
  void set_fullname(const std::string&) override {}

  bool Init(const Tensors&, const Tensors&) override {
    node_.emplace(text_of(this->primitive_));
    return true;
  }

  // MindSpore keeps memory for a captured launch only if the node has declared it here.
  int Resize(const Tensors& inputs, const Tensors& outputs) override {
    const int status = kernel::KernelMod::Resize(inputs, outputs);
    if (status != kernel::KRET_OK || node_->refuses()) return status;
    const Buffers given = shapes(inputs);
    const auto alike = [](const auto& a, const auto& b) { return a.shape == b.shape; };
    if (!std::equal(given.begin(), given.end(), measured_.begin(), measured_.end(), alike)) {
      workspace_bytes_ = workspace_of(*node_, given, shapes(outputs));
      measured_ = given;
    }
    this->workspace_size_list_.assign(workspace_bytes_ > 0, workspace_bytes_);
    return status;
  }

  // Addresses are not final before this, so both phases run here.
  bool Launch(const Tensors& inputs, const Tensors& workspaces, const Tensors& outputs,
              void* stream) override {
    const UoOp& op = node_->call().op();
    Loan loan(stream, outputs[0]->stream_id());
    if (!workspaces.empty()) loan.reserve(workspaces[0]->device_ptr(), workspaces[0]->size());
    node_->run(buffers(op, inputs), buffers(op, outputs), ascend(), loan.context,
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
  // Graphs that an earlier release saved have a name for each number of inputs and outputs.
  for (int inputs = 1; inputs <= 32; ++inputs) {
    for (int outputs = 1; outputs <= 12; ++outputs) {
      define(name + "_" + std::to_string(inputs) + "_" + std::to_string(outputs));
    }
  }
}

}  // namespace uo::mindspore_bridge
