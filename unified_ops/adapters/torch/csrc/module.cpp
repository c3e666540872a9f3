// Registers generic kernels with torch's dispatcher. Each does the usual case itself, and leaves
// the rest to Python.
#include <torch/library.h>

#include "autograd.h"
#include "direct_call.h"

namespace uo::torch_bridge {

void Binding::leave_to_python(const char* method, const c10::OperatorHandle& handle,
                              Stack& stack) const {
  const py::gil_scoped_acquire gil;
  py::list values;
  for (const c10::IValue& each : arguments(stack)) {
    values.append(to_python(*op.parameters[values.size()], each));
  }
  const py::list returned = py::handle(python).attr(method)(values);
  torch::jit::drop(stack, op.num_parameters);
  size_t index = 0;
  for (const c10::Argument& each : handle.schema().returns()) {
    stack.push_back(from_python(returned[index++], each.type()));
  }
}

uint64_t Binding::ask_python(const char* method) const {
  const py::gil_scoped_acquire gil;
  return py::handle(python).attr(method)().cast<uint64_t>();
}

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::OperatorHandle;

struct Tracking {
  explicit Tracking(Values arguments) {
    each_tensor(arguments, [this](const at::Tensor& tensor) {
      backward |= tensor.requires_grad();
      forward |= tensor._fw_grad(/*level=*/0).defined();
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
  void operator()(const OperatorHandle& handle, DispatchKeySet, Stack* stack) {
    run(binding, handle, *stack);
  }
};

struct Autograd : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    const Tracking tracking(binding.arguments(*stack));
    if (tracking.forward) return binding.leave_to_python("with_tangents", handle, *stack);
    const auto forward = [&] {
      const at::AutoDispatchBelowAutograd guard;
      handle.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    };
    if (!tracking.backward) return forward();
    // Asked late, since it depends on ops that may be registered after this one.
    if (!needs) needs = new Needs(binding);
    Backward::record(binding, *needs, *stack, handle.schema().returns().size(), forward);
  }
  std::atomic<const Needs*> needs{nullptr};
};

// The op that users call, if it mutates: compilers take no custom op that returns an alias.
struct Mutation : Kernel {
  Mutation(const Binding& binding, OperatorHandle write) : Kernel(binding), write(write) {}
  void operator()(const OperatorHandle& handle, DispatchKeySet, Stack* stack) {
    const Values given = binding.arguments(*stack);
    const Tracking tracking(given);
    if (tracking.backward || tracking.forward) {
      return binding.leave_to_python("mutate_with_gradient", handle, *stack);
    }
    Stack results(given.begin(), given.end()), returns;
    write.callBoxed(results);
    auto next = results.begin();
    for (int32_t alias : c10::ArrayRef(binding.op.return_aliases, binding.op.num_returns)) {
      returns.push_back(alias < 0 ? std::move(*next++) : given[alias]);
    }
    torch::jit::drop(*stack, given.size());
    for (c10::IValue& each : returns) stack->push_back(std::move(each));
  }
  OperatorHandle write;
};

struct BumpVersions : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet keys, Stack* stack) {
    for (int32_t i = 0; i < binding.op.num_parameters; ++i) {
      if (!bridge::has_flag(binding.op, i, UO_PARAMETER_MUTATED)) continue;
      each_tensor(binding.arguments(*stack).slice(i, 1),
                  [](const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); });
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    handle.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
};

struct Autocast : Kernel {
  using Kernel::Kernel;
  void operator()(const OperatorHandle& handle, DispatchKeySet, Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard guard(c10::autocast_dispatch_keyset);
    std::optional<c10::ScalarType> seen;
    bool mixed = false;
    each_tensor(binding.arguments(*stack), [&](const at::Tensor& tensor) {
      if (!tensor.is_floating_point()) return;
      mixed |= seen && seen != tensor.scalar_type();
      seen = tensor.scalar_type();
    });
    mixed ? binding.leave_to_python("with_mixed_dtypes", handle, *stack) : handle.callBoxed(stack);
  }
};

template <class Functor, class... Extra>
void add(const std::string& name, DispatchKey key, const Binding& binding, Extra... extra) {
  // Never destroyed, which would take the kernel away again.
  auto* library = new torch::Library(torch::Library::IMPL, name.substr(0, name.find("::")), key,
                                     __FILE__, __LINE__);
  library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                  std::make_unique<Functor>(binding, extra...)));
}

OperatorHandle find(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(),
                                                        overload.c_str());
}

// The op `kernel` runs it, and `functional` has its gradient. Both are `name` unless it mutates.
// Gives the direct call of `name`.
py::object bind(const char* op_name, py::object python, const std::string& name,
                const std::string& kernel, const std::string& functional) {
  const Binding& binding =
      *new Binding{bridge::find_op(op_name), python.release().ptr(), kernel != name};
  add<Run>(kernel, DispatchKey::CompositeExplicitAutograd, binding);
  add<Autograd>(functional, DispatchKey::Autograd, binding);
  for (DispatchKey key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA,
                          DispatchKey::AutocastXPU, DispatchKey::AutocastPrivateUse1}) {
    add<Autocast>(name, key, binding);
  }
  if (binding.mutates) {
    add<BumpVersions>(kernel, DispatchKey::ADInplaceOrView, binding);
    add<Mutation>(name, DispatchKey::CompositeImplicitAutograd, binding, find(kernel));
  }
  return DirectCall::function(binding.op, find(name));
}

// Tells the bridge our code for a torch.dtype, and gives the number that stands for it in a call.
int64_t add_dtype(py::handle dtype, UoDType code) {
  const int64_t number = from_python(dtype, c10::IntType::get()).toInt();
  dtype_codes[number & 255] = code;
  return number;
}

}  // namespace
}  // namespace uo::torch_bridge

PYBIND11_MODULE(bridge, module) {
  module.def("bind", uo::torch_bridge::bind);
  module.def("add_dtype", uo::torch_bridge::add_dtype);
}
