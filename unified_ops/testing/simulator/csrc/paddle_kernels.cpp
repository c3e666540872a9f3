// Registers each of Paddle's CPU kernels for the simulated device too.
//
// The device's memory is host memory, so once its streams are idle, a CPU kernel can run on it with
// no copy. If the CPU has no half-precision version of a kernel, the float32 one runs and its
// results are rounded, as on a real device.
#include <algorithm>
#include <any>
#include <array>
#include <cstdarg>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/api/include/tensor.h"
#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"
#include "paddle_tiles.h"

namespace {

using phi::DataType;
using phi::DenseTensor;
using Holder = std::shared_ptr<phi::Allocation>;
using Inputs = std::vector<const DenseTensor*>;
using AnyInputs = std::vector<const phi::TensorBase*>;
using Outputs = std::vector<DenseTensor*>;

// These kernels move tensors between devices, so they must see where each tensor really is.
const std::set<std::string> kMovers = {"memcpy", "memcpy_d2h", "memcpy_h2d", "memcpy_d2h_multi_io"};
// In these kernels the first input and the first output are the parameter. The last output is its
// master copy in float32.
const std::set<std::string> kOptimizers = {"adadelta", "adagrad",  "adam",    "adamax", "adamw",
                                           "lamb",     "momentum", "rmsprop", "sgd"};

struct Borrowed {
  phi::Kernel kernel;
  bool widens, has_master;
};

// Never freed, because graphs point at these until the process ends.
std::deque<Borrowed>& borrowed = *new std::deque<Borrowed>;

bool is_half(DataType dtype) { return dtype == DataType::FLOAT16 || dtype == DataType::BFLOAT16; }

phi::DeviceContext* host_context() {
  return paddle::experimental::DeviceContextPool::Instance().GetMutable(phi::CPUPlace());
}

// A host context that uses the device's generator, because recomputation restores that generator.
phi::DeviceContext* host_context_for(const phi::DeviceContext& device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<phi::Generator*, phi::CPUContext>;
  const std::lock_guard lock(mutex);
  const auto [found, is_new] = contexts.try_emplace(device.GetGenerator(), phi::CPUPlace());
  phi::CPUContext& context = found->second;
  if (is_new) {
    const phi::DeviceContext& host = *host_context();
    context.SetAllocator(&host.GetAllocator());
    context.SetHostAllocator(&host.GetHostAllocator());
    context.SetZeroAllocator(&host.GetZeroAllocator());
    context.SetHostZeroAllocator(&host.GetHostZeroAllocator());
    context.SetGenerator(device.GetGenerator());
    context.SetHostGenerator(host.GetHostGenerator());
  }
  return &context;
}

DenseTensor converted(const DenseTensor& tensor, DataType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const paddle::Tensor result = paddle::Tensor(std::make_shared<DenseTensor>(tensor)).cast(dtype);
  return static_cast<const DenseTensor&>(*result.impl());
}

// Points `tensor` at other memory. Unlike an assignment, this keeps its version counter.
void point(DenseTensor& tensor, Holder holder, DataType dtype, size_t offset) {
  tensor.MoveMemoryHolder();  // With no holder, Paddle does not check the size of the next one.
  tensor.ResetHolder(holder);
  tensor.set_type(dtype);
  tensor.set_offset(offset);
}

void point(DenseTensor& tensor, const DenseTensor& at) {
  point(tensor, at.Holder(), at.dtype(), at.meta().offset);
}

// The tensors of one call, as the CPU's kernel sees them. Add every input before any output.
class HostCall {
 public:
  HostCall(const Borrowed& source, const phi::DeviceContext& device)
      : source_(source), device_(device) {
    device_.Wait();
  }

  // Restores the outputs if the kernel failed.
  ~HostCall() {
    for (auto& [output, before] : outputs_) point(*output, before);
  }

  const phi::TensorBase* input(const phi::TensorBase* given) {
    if (!given || !DenseTensor::classof(given)) return given;
    const DenseTensor& tensor = *static_cast<const DenseTensor*>(given);
    if (aclsim::is_tiled(tensor)) {  // On a real device, most would misread the tiles as rows.
      PADDLE_THROW(common::errors::InvalidArgument("Paddle's own ops do not read FRACTAL_NZ"));
    }
    return &inputs_.emplace_back(readable(tensor));
  }

  void output(DenseTensor* given) {
    last_output_ = given;
    if (!given) return;
    const DenseTensor& before = outputs_.emplace_back(given, *given).second;
    const bool is_fresh = is_widened(before) && !widened_.count(key_of(before));
    is_fresh ? point(*given, nullptr, DataType::FLOAT32, 0) : point(*given, on_host(before));
  }

  template <class Kernel>
  void run(Kernel kernel) {
    // The CPU's optimisers ignore the master copy, so pass it to them as the parameter.
    if (source_.has_master && last_output_ && last_output_->has_allocation()) {
      point(inputs_.front(), *last_output_);
      point(*outputs_.front().first, *last_output_);
    }
    kernel();
    for (; !outputs_.empty(); outputs_.pop_front()) {
      deliver(*outputs_.front().first, outputs_.front().second);
    }
  }

 private:
  using Key = std::pair<const phi::Allocation*, size_t>;

  static Key key_of(const DenseTensor& tensor) {
    return {tensor.Holder().get(), tensor.meta().offset};
  }

  bool is_widened(const DenseTensor& tensor) const {
    return source_.widens && is_half(tensor.dtype());
  }

  // A host view of `given`. Tensors that share memory on the device share it here too, because that
  // is how a kernel detects that it works in place.
  DenseTensor on_host(const DenseTensor& given) {
    DenseTensor tensor = given;
    if (const Holder& memory = given.Holder(); memory && memory->place() != phi::CPUPlace()) {
      Holder& alias = aliases_[memory];
      if (!alias) {
        alias = std::make_shared<phi::Allocation>(memory->ptr(), memory->size(), phi::CPUPlace());
      }
      point(tensor, alias, given.dtype(), given.meta().offset);
    }
    if (!is_widened(given)) return tensor;
    Holder wide = tensor.Holder();
    const size_t bytes = given.numel() * phi::SizeOf(given.dtype());
    if (given.initialized() && given.memory_size() >= bytes) {
      Holder& known = widened_[key_of(given)];
      const bool is_enough = known && known->size() >= given.numel() * sizeof(float);
      wide = is_enough ? known : known = converted(tensor, DataType::FLOAT32).Holder();
    }
    point(tensor, wide, DataType::FLOAT32, 0);
    return tensor;
  }

  // On a device, Paddle frees the data of an input that is needed only for its shape. The CPU
  // kernel may still ask for that data, so it gets NaNs.
  DenseTensor readable(const DenseTensor& given) {
    DenseTensor tensor = on_host(given);
    if (tensor.has_allocation() && !tensor.initialized() && tensor.numel() > 0) {
      point(tensor, nullptr, tensor.dtype(), 0);
      void* data = host_context()->Alloc(&tensor, tensor.dtype());
      std::memset(data, 0xff, tensor.numel() * phi::SizeOf(tensor.dtype()));
    }
    return tensor;
  }

  void deliver(DenseTensor& output, const DenseTensor& before) const {
    const bool narrows = is_widened(before) && output.dtype() == DataType::FLOAT32;
    const DataType dtype = narrows ? before.dtype() : output.dtype();
    if (!output.has_allocation()) return point(output, nullptr, dtype, 0);
    if (output.Holder() == before.Holder()) return;  // It was on the host, and written in place.
    for (const auto& [memory, alias] : aliases_) {
      if (narrows || alias != output.Holder()) continue;
      return point(output, memory, dtype, output.meta().offset);
    }
    const DenseTensor result = converted(output, dtype);
    point(output, before.Holder(), dtype, before.meta().offset);
    void* data = device_.Alloc(&output, dtype);
    if (output.numel() > 0) std::memcpy(data, result.data(), output.numel() * phi::SizeOf(dtype));
  }

  const Borrowed& source_;
  const phi::DeviceContext& device_;
  std::map<Holder, Holder> aliases_;
  std::map<Key, Holder> widened_;
  std::deque<DenseTensor> inputs_;
  std::deque<std::pair<DenseTensor*, DenseTensor>> outputs_;
  DenseTensor* last_output_ = nullptr;
};

void run_in_graph(const Borrowed& source, phi::KernelContext context) {
  HostCall call(source, context.GetDeviceContext<phi::DeviceContext>());
  for (size_t i = 0; i < context.InputsSize(); ++i) {
    context.UpdataInput(i, call.input(context.MutableInputAt(i)));
  }
  for (size_t i = 0; i < context.OutputsSize(); ++i) {
    call.output(context.MutableOutputAt<DenseTensor>(i));
  }
  context.SetDeviceContext(host_context_for(context.GetDeviceContext<phi::DeviceContext>()));
  call.run([&] { source.kernel(&context); });
}

// Eager mode calls a kernel through a function pointer whose type depends on the kernel: the
// context, the inputs, the attributes, then the outputs. On x86-64 and AArch64, the first eight
// floating-point arguments go in their own registers, and every other argument is one word. So one
// signature can forward the arguments of every kernel.
constexpr size_t kMostWords = 40;
using Floats = std::array<double, 8>;
using Words = std::array<void*, kMostWords>;

size_t count_floats(const phi::KernelArgsDef& arguments) {
  const auto& attributes = arguments.attribute_defs();
  return std::count_if(attributes.begin(), attributes.end(), [](const auto& each) {
    using Type = phi::AttributeType;
    return each.type_index == Type::FLOAT32 || each.type_index == Type::FLOAT64;
  });
}

size_t count_words(const phi::KernelArgsDef& arguments) {
  return 1 + arguments.input_defs().size() + arguments.attribute_defs().size() -
         count_floats(arguments) + arguments.output_defs().size();
}

template <size_t>
using Word = void*;

template <size_t... I>
void call_with(const phi::Kernel& kernel, const Floats& f, const Words& words,
               std::index_sequence<I...>) {
  using Function =
      void (*)(double, double, double, double, double, double, double, double, Word<I>...);
  kernel.GetVariadicKernelFn<Function>()(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
                                         words[I]...);
}

DenseTensor redirected(HostCall& call, const DenseTensor& given) {
  return *static_cast<const DenseTensor*>(call.input(&given));
}

template <class T>
std::vector<const T*> redirected(HostCall& call, std::vector<const T*> given) {
  for (const T*& each : given) each = static_cast<const T*>(call.input(each));
  return given;
}

template <class T>
paddle::optional<T> redirected(HostCall& call, const paddle::optional<T>& given) {
  return given ? paddle::optional<T>(redirected(call, *given)) : paddle::none;
}

// If the input is a `T`, points its word at a copy on the host, which `kept` owns.
template <class T>
void redirect(HostCall& call, std::type_index type, void*& word, std::deque<std::any>& kept) {
  if (type != typeid(T)) return;
  word = std::any_cast<T>(&kept.emplace_back(redirected(call, *static_cast<const T*>(word))));
}

void run_eagerly(size_t number, const Floats& floats, va_list given) {
  const Borrowed& source = borrowed[number];
  const phi::KernelArgsDef& arguments = source.kernel.args_def();
  const size_t count = count_words(arguments);
  Words words{};
  for (size_t i = 0; i < count; ++i) words[i] = va_arg(given, void*);

  HostCall call(source, *static_cast<const phi::DeviceContext*>(words[0]));
  words[0] = host_context_for(*static_cast<const phi::DeviceContext*>(words[0]));
  std::deque<std::any> kept;
  void** word = &words[1];
  for (const phi::TensorArgDef& each : arguments.input_defs()) {
    const std::type_index type = each.type_index;
    // Pass the tensor itself, because `call.run` may still point it at other memory.
    if (type == typeid(DenseTensor)) {
      *word = const_cast<phi::TensorBase*>(call.input(static_cast<const DenseTensor*>(*word)));
    }
    redirect<Inputs>(call, type, *word, kept);
    redirect<AnyInputs>(call, type, *word, kept);
    redirect<paddle::optional<DenseTensor>>(call, type, *word, kept);
    redirect<paddle::optional<Inputs>>(call, type, *word++, kept);
  }
  word = &words[count - arguments.output_defs().size()];
  for (const phi::TensorArgDef& each : arguments.output_defs()) {
    void* const output = *word++;
    const bool is_list = each.type_index == typeid(Outputs);
    const Outputs tensors =
        is_list ? *static_cast<Outputs*>(output) : Outputs{static_cast<DenseTensor*>(output)};
    for (DenseTensor* tensor : tensors) call.output(tensor);
  }
  call.run(
      [&] { call_with(source.kernel, floats, words, std::make_index_sequence<kMostWords>()); });
}

// A kernel is not told which op it serves, so each one needs a separate entry function.
template <size_t Number>
void entry(double a, double b, double c, double d, double e, double f, double g, double h, ...) {
  va_list words;
  va_start(words, h);
  run_eagerly(Number, {a, b, c, d, e, f, g, h}, words);
  va_end(words);
}

template <size_t... Number>
constexpr auto entries(std::index_sequence<Number...>) {
  return std::array<decltype(&entry<0>), sizeof...(Number)>{&entry<Number>...};
}

constexpr auto kEntries = entries(std::make_index_sequence<6000>());

bool can_borrow(const phi::KernelKey& key, const phi::Kernel& kernel) {
  const phi::KernelArgsDef& arguments = kernel.args_def();
  const auto all = [](const auto& items, auto test) {
    return std::all_of(items.begin(), items.end(), test);
  };
  const auto is_dense = [](const phi::TensorArgDef& each) {
    const std::type_index type = each.type_index;
    return type == typeid(DenseTensor) || type == typeid(paddle::optional<DenseTensor>) ||
           type == typeid(Inputs) || type == typeid(paddle::optional<Inputs>) ||
           type == typeid(AnyInputs) || type == typeid(DenseTensor*) || type == typeid(Outputs);
  };
  const auto is_one_word = [](const phi::AttributeArgDef& each) {
    return each.type_index != phi::AttributeType::PLACE;
  };
  const bool is_complex = key.dtype() == DataType::COMPLEX64 || key.dtype() == DataType::COMPLEX128;
  return key.backend() == phi::Backend::CPU && key.layout() != phi::DataLayout::STRIDED &&
         !is_complex && kernel.GetKernelRegisteredType() == phi::KernelRegisteredType::FUNCTION &&
         all(arguments.input_defs(), is_dense) && all(arguments.output_defs(), is_dense) &&
         all(arguments.attribute_defs(), is_one_word) && count_words(arguments) <= kMostWords &&
         count_floats(arguments) <= Floats().size();
}

// Does nothing if the device already has the kernel. Paddle provides some for every custom device.
void borrow(phi::KernelKeyMap& kernels, const phi::KernelKey& key, const Borrowed& source) {
  const phi::KernelKey general(phi::Backend::CUSTOM, key.layout(), key.dtype());
  if (kernels.count(key) || kernels.count(general)) return;
  void* const eager = reinterpret_cast<void*>(kEntries.at(borrowed.size()));
  const Borrowed& kept = borrowed.emplace_back(source);
  phi::Kernel kernel([&kept](phi::KernelContext* context) { run_in_graph(kept, *context); }, eager);
  kernel.get_kerneltype_forvar_fn_ = source.kernel.get_kerneltype_forvar_fn_;
  phi::KernelArgsDef& arguments = *kernel.mutable_args_def() = source.kernel.args_def();
  const auto move_to_device = [&](phi::TensorArgDef& each) {
    if (each.backend == phi::Backend::CPU) each.backend = key.backend();
    if (source.widens && each.dtype == DataType::FLOAT32) each.dtype = key.dtype();
  };
  for (phi::TensorArgDef& each : arguments.input_defs()) move_to_device(each);
  for (phi::TensorArgDef& each : arguments.output_defs()) move_to_device(each);
  kernels.emplace(key, kernel);
}

void add_npu_identity(phi::Backend backend) {
  phi::KernelKeyMap& kernels = phi::KernelFactory::Instance().kernels().at("npu_identity");
  const auto in_graph = [](phi::KernelContext* context) {
    aclsim::npu_identity(context->GetDeviceContext<phi::DeviceContext>(),
                         context->InputAt<DenseTensor>(0), context->AttrAt<int>(0),
                         context->MutableOutputAt<DenseTensor>(0));
  };
  for (auto& [key, kernel] : kernels) {
    if (key.backend() != backend) continue;
    phi::Kernel own(in_graph, reinterpret_cast<void*>(aclsim::npu_identity));
    *own.mutable_args_def() = kernel.args_def();
    kernel = own;
  }
}

}  // namespace

void borrow_kernels(const char* device_type) {
  const phi::Backend backend = phi::TransToPhiBackend(phi::CustomPlace(device_type));
  for (auto& [name, kernels] : phi::KernelFactory::Instance().kernels()) {
    if (kMovers.count(name)) continue;
    const phi::KernelKeyMap others = kernels;
    const bool is_optimizer = kOptimizers.count(name);
    for (const auto& [key, kernel] : others) {
      if (!can_borrow(key, kernel) || (is_optimizer && is_half(key.dtype()))) continue;
      borrow(kernels, {backend, key.layout(), key.dtype()}, {kernel, false, false});
    }
    for (const auto& [key, kernel] : others) {
      if (!can_borrow(key, kernel) || key.dtype() != DataType::FLOAT32) continue;
      for (DataType half : {DataType::FLOAT16, DataType::BFLOAT16}) {
        borrow(kernels, {backend, key.layout(), half}, {kernel, true, is_optimizer});
      }
    }
  }
  add_npu_identity(backend);
}
