// One XLA FFI handler that runs every op. From unified_ops it uses only the C ABI in runtime.h.
#include <dlfcn.h>
#include <unified_ops/runtime.h>

#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

const UoRuntime& runtime() {
  static const auto get = dlsym(dlopen(UO_RUNTIME_LIBRARY, RTLD_LAZY | RTLD_NOLOAD), "uo_runtime");
  return *reinterpret_cast<decltype(&uo_runtime)>(get)(UO_ABI_VERSION);
}

// Builds UoValues from XLA's buffers and from the integers that `_words` in kernels.py encoded.
class Values {
 public:
  Values(const int64_t* words, ffi::RemainingArgs inputs) : words_(words), inputs_(inputs) {}

  const UoValue* arguments(size_t count) {
    std::vector<UoValue>& values = lists_.emplace_back(count);
    for (UoValue& value : values) {
      value.kind = *words_++;
      if (value.kind == UO_NONE) continue;
      value.i = *words_++;
      if (value.kind == UO_TENSOR) {
        const ffi::AnyBuffer buffer = *inputs_.get<ffi::AnyBuffer>(used_++);
        UoTensor& tensor = tensors_.emplace_back();
        tensor.struct_size = sizeof tensor;
        tensor.dtype = value.i;
        tensor.data = buffer.untyped_data();
        tensor.ndim = buffer.dimensions().size();
        tensor.shape = buffer.dimensions().begin();
        value.tensor = &tensor;
      } else if (value.kind == UO_LIST) {
        value.items = arguments(value.size = value.i);
      } else if (value.kind == UO_STRING || value.kind >= UO_INT_LIST) {
        value.size = value.i;
        value.ints = words_;
        words_ += value.kind == UO_STRING ? value.size / 8 + 1 : value.size;
      }
    }
    return values.data();
  }

  // The plan's results, pointing at XLA's memory. `memory` leaves out results that alias an input.
  const UoValue* results(const UoValue* planned, size_t count, std::deque<void*>& memory) {
    std::vector<UoValue>& values = lists_.emplace_back(planned, planned + count);
    for (UoValue& value : values) {
      if (value.kind == UO_LIST) value.items = results(value.items, value.size, memory);
      if (value.kind != UO_TENSOR) continue;
      value.tensor = &tensors_.emplace_back(*value.tensor);
      tensors_.back().data = memory.front();
      memory.pop_front();
    }
    return values.data();
  }

 private:
  const int64_t* words_;
  ffi::RemainingArgs inputs_;
  size_t used_ = 0;
  std::deque<UoTensor> tensors_;
  std::deque<std::vector<UoValue>> lists_;
};

ffi::Error call(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, std::string_view name,
                ffi::Span<const int64_t> words) {
  const auto failure = [] { return ffi::Error::InvalidArgument(runtime().last_error()); };
  const UoOp* op = nullptr;
  if (runtime().find_op(std::string(name).c_str(), &op)) return failure();
  Values values(words.begin(), inputs);
  const UoValue* arguments = values.arguments(op->num_parameters);
  const UoPlan* plan = nullptr;
  if (runtime().plan(op, arguments, &plan)) return failure();
  const std::unique_ptr<const UoPlan, void (*)(const UoPlan*)> owner(plan, runtime().release);

  std::deque<void*> memory;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool aliases = i < size_t(op->num_returns) && op->return_aliases[i] >= 0;
    if (!aliases) memory.push_back((*outputs.get<ffi::AnyBuffer>(i))->untyped_data());
  }
  UoContext context{};
  context.struct_size = sizeof context;
  context.num_threads = std::thread::hardware_concurrency();
  const UoValue* results = values.results(plan->results, plan->num_results, memory);
  return runtime().run(plan, arguments, results, &context) ? failure() : ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(UnifiedOps, call,
                              ffi::Ffi::Bind()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("op")
                                  .Attr<ffi::Span<const int64_t>>("words"));
