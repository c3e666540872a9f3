// Registers generic kernels with torch's dispatcher. Each does the usual case itself, and leaves
// the rest to Python.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/library.h>

#include "run.h"

namespace uo::torch_bridge {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::OperatorHandle;

struct Tracking {
  explicit Tracking(Values arguments) {
    each_tensor(arguments, [this](const at::Tensor& tensor) {
      backward |= tensor.requires_grad();
      forward |= internals::has_tangent(tensor);
    });
    backward = backward && at::GradMode::is_enabled();
  }
  bool backward = false, forward = false;
};

struct Kernel : c10::OperatorKernel {
  explicit Kernel(const Binding& binding) : binding(binding) {}
  const Binding& binding;
};

struct Run : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle&, DispatchKeySet, Stack* stack) { run(binding, *stack); }
};

struct Autograd : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    const Tracking tracking(binding.arguments(*stack));
    if (tracking.forward) return binding.leave_to_python("with_tangents", *stack);
    const auto forward = [&] {
      const at::AutoDispatchBelowAutograd guard;
      handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    };
    if (!tracking.backward) return forward();
    // Looked up on first use, since it depends on ops that may be registered after this one.
    if (!needs) needs = find_needs(binding);
    record(binding, *needs, *stack, handle.schema().returns().size(), forward);
  }
  std::atomic<const Needs*> needs{nullptr};
};

// Whether a mutating op must run on copies. torch.func.functionalize supports no custom op that
// writes, and torch.func.grad may hide that functionalize is active. torch.compile, whose
// functional tensors are Python subclasses, supports most such ops, and then writes in place.
bool needs_copies(const Binding& binding, Values arguments) {
  bool found = false;
  each_tensor(arguments, [&](const at::Tensor& tensor) {
    const DispatchKeySet keys = tensor.key_set();
    found |= keys.has(DispatchKey::FuncTorchGradWrapper) ||
             (keys.has(DispatchKey::Python) ? !binding.traces_in_place
                                            : keys.has(DispatchKey::Functionalize));
  });
  return found;
}

// The public form of a mutating op. It calls `write` and returns the aliased arguments itself,
// because compilers do not support a custom op that returns an alias.
struct Mutation : Kernel {
  Mutation(const Binding& binding, OperatorHandle write) : Kernel(binding), write(write) {}
  void operator()(const OperatorHandle&, DispatchKeySet, Stack* stack) {
    const Values given = binding.arguments(*stack);
    const Tracking tracking(given);
    if (tracking.backward || tracking.forward) {
      return binding.leave_to_python("mutate_with_gradient", *stack);
    }
    if (needs_copies(binding, given)) {
      return binding.leave_to_python("mutate_by_copy", *stack);
    }
    const c10::ArrayRef aliases(binding.op.return_aliases, binding.op.num_returns);
    c10::SmallVector<c10::IValue, 4> returns;
    for (int32_t alias : aliases) returns.push_back(alias < 0 ? c10::IValue() : given[alias]);
    write.callBoxed(*stack);
    for (size_t i = aliases.size(); i-- > 0;) {
      if (aliases[i] < 0) returns[i] = torch::jit::pop(*stack);
    }
    for (c10::IValue& each : returns) stack->push_back(std::move(each));
  }
  OperatorHandle write;
};

struct BumpVersions : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    c10::SmallVector<at::Tensor, 4> written;
    for (int32_t i = 0; i < binding.op.num_parameters; ++i) {
      if (!bridge::has_flag(binding.op, i, UO_PARAMETER_MUTATED)) continue;
      each_tensor(binding.arguments(*stack).slice(i, 1),
                  [&](const at::Tensor& tensor) { written.push_back(tensor); });
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
    // Bump only after success. A refused call must not invalidate a backward that saved the tensor.
    for (const at::Tensor& tensor : written) internals::bump_version(tensor);
  }
};

// Leaves a call to Python only if some input may need a cast.
struct Autocast : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet, Stack* stack) {
    c10::DeviceType kind = at::kCPU;
    std::optional<c10::ScalarType> seen;
    bool mixed = false;
    each_tensor(binding.arguments(*stack), [&](const at::Tensor& tensor) {
      if (!tensor.is_cpu()) kind = tensor.device().type();
      if (!tensor.is_floating_point()) return;
      mixed |= seen && seen != tensor.scalar_type();
      seen = tensor.scalar_type();
    });
    const std::optional<c10::ScalarType> low = internals::autocast_dtype(kind);
    const bool is_due =
        (binding.casts_low && seen != low) || (binding.casts_float32 && seen != at::kFloat);
    const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
    if (!mixed && !(is_due && low && seen)) return handle.callBoxed(stack);
    const int32_t code = low ? dtypes[static_cast<uint8_t>(*low)].code : 0;
    binding.leave_to_python("under_autocast", *stack, {code});
  }
};

// The kernels of each op, by our name for the op. Destroying a torch::Library unregisters its
// kernels, so this map is never destroyed. It is guarded by the GIL.
auto& libraries = *new std::unordered_multimap<std::string, std::unique_ptr<torch::Library>>;

std::unique_ptr<torch::Library> library_for(const std::string& name, DispatchKey key) {
  return std::make_unique<torch::Library>(torch::Library::IMPL, name.substr(0, name.find("::")),
                                          key, __FILE__, __LINE__);
}

template <class Functor, class... Extra>
void add(const std::string& name, DispatchKey key, const Binding& binding, Extra... extra) {
  auto& library = libraries.emplace(binding.op.name, library_for(name, key))->second;
  library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                  std::make_unique<Functor>(binding, extra...)));
}

OperatorHandle find(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(),
                                                        overload.c_str());
}

// Registers an op's kernels. The arguments are our name for the op, its Python binding, three names
// in torch (`name`, `kernel`, `functional`), and the last three fields of `Binding`. `kernel` is
// the op that computes, and `functional` is the op that has the gradient. Both equal `name` unless
// the op mutates.
Object bind(PyObject* const* objects, Py_ssize_t) {
  const auto text = [&](int index) { return Object::borrowed(objects[index]).text(); };
  const std::string name = text(2), kernel = text(3), functional = text(4);
  const Binding& binding =
      *new Binding{bridge::find_op(text(0)), Py_NewRef(objects[1]), kernel != name,
                   objects[5] == Py_True,    objects[6] == Py_True, objects[7] == Py_True};
  add<Run>(kernel, DispatchKey::CompositeExplicitAutograd, binding);
  add<Autograd>(functional, DispatchKey::Autograd, binding);
  for (DispatchKey key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA,
                          DispatchKey::AutocastXPU, DispatchKey::AutocastPrivateUse1}) {
    add<Autocast>(name, key, binding);
  }
  if (binding.mutates) {
    add<BumpVersions>(kernel, DispatchKey::ADInplaceOrView, binding);
    for (DispatchKey key : {DispatchKey::CompositeImplicitAutograd, DispatchKey::Functionalize}) {
      add<Mutation>(name, key, binding, find(kernel));
    }
  }
  return Object::borrowed(Py_None);
}

// Takes our name of an op, and removes every kernel that `bind` gave it.
Object unbind(PyObject* const* objects, Py_ssize_t) {
  libraries.erase(Object::borrowed(objects[0]).text());
  return Object::borrowed(Py_None);
}

// Takes a torch.dtype and the matching dtype of ours.
Object add_dtype(PyObject* const* objects, Py_ssize_t) {
  const c10::ScalarType type = reinterpret_cast<THPDtype*>(objects[0])->scalar_type;
  const UoDType code = PyLong_AsUnsignedLong(Object::borrowed(objects[1]).attribute("code"));
  dtypes[static_cast<uint8_t>(type)] = {code, Py_NewRef(objects[1])};
  return Object::borrowed(Py_None);
}

}  // namespace
}  // namespace uo::torch_bridge

PyMODINIT_FUNC PyInit_bridge() {
  using namespace uo::torch_bridge;
  using uo::bridge::method;
  static PyMethodDef methods[] = {method<uo::torch_bridge::bind>("bind"),
                                  method<unbind>("unbind"),
                                  method<add_dtype>("add_dtype"),
                                  {}};
  static PyModuleDef module{
      PyModuleDef_HEAD_INIT, "bridge", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
  return PyModule_Create(&module);
}
