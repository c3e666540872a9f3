// The kernel behind uo.Aclnn. It makes the calls that kernels/ascend/call_list.py put in the plan.
//
// A call list is a run of 64-bit words:
//
//   call_list = count {bytes of a scratch buffer}  count {call}  count {number}
//   number    = the index of a result on the host, and of the scratch buffer that holds its value
//   call      = function count {type scalar_dtype value}
//   value     = UO_NONE | (UO_INT | UO_FLOAT | UO_BOOLEAN | UO_DTYPE) bits
//             | UO_STRING size {8 bytes} | (UO_INT_LIST | UO_FLOAT_LIST) count {bits}
//             | UO_LIST count {value} | (kArgument | kResult) index item
//             | kScratch index | kConstant address bytes
//             | kView dtype count {size} {stride} value | kLabel aclFormat value
//             | kUnpacked dtype value | kStrides count {stride} value | kShrinks value
//             | kHostInteger index value | kHostIntegers value | kOffset elements value
#include "call_list.h"

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

#include <algorithm>
#include <memory_resource>

#include "constants.h"
#include "reinterpret.h"
#include "transfers.h"

namespace uo::cann {
namespace {

enum {
  kArgument = 100,
  kResult,
  kScratch,
  kView,
  kConstant,
  kLabel,
  kUnpacked,
  kStrides,
  kShrinks,
  kHostInteger,
  kHostIntegers,
  kOffset
};

class CallList {
 public:
  CallList(const UoCall* call, decltype(UoAclnn::call) callee)
      : call_(call), callee_(callee), cursor_(static_cast<const int64_t*>(call->state)) {}

  UoStatus run() {
    const int64_t num_buffers = next();
    buffers_ = allocate<void*>(num_buffers);
    for (int64_t i = 0; i < num_buffers; ++i) buffers_[i] = Context(call_).workspace(next());
    for (int64_t calls = next(); calls > 0; --calls) {
      if (const UoStatus status = run_call()) return status;
    }
    for (int64_t numbers = next(); numbers > 0; --numbers) fetch_number();
    return UO_OK;
  }

 private:
  void fetch_number() {
    const UoTensor& result = *call_->results[next()].tensor;
    const void* from = buffers_[next()];
    const size_t bytes = UO_DTYPE_BITS(result.dtype) / 8;
    Context(call_).launch([to = result.data, from, bytes](void* stream) {
      if (const char* problem = download(to, from, bytes, stream)) {
        fail(UO_RUNTIME_ERROR, "%s", problem);
      }
    });
  }

  UoStatus run_call() {
    const auto* function = reinterpret_cast<const UoAclnnFunction*>(next());
    const auto count = static_cast<int32_t>(next());
    auto* parameters = allocate<UoAclnnParameter>(count);
    for (int32_t i = 0; i < count; ++i) {
      parameters[i].type = static_cast<int32_t>(next());
      parameters[i].scalar_dtype = static_cast<UoDType>(next());
      parameters[i].value = value();
    }
    return callee_(call_, function, parameters, count);
  }

  UoValue value() {
    const auto kind = static_cast<int32_t>(next());
    // clang-format off
    switch (kind) {
      case kArgument: return select(call_->arguments);
      case kResult: return select(call_->results);
      case kScratch: return bytes_at(buffers_[next()]);
      case kConstant: return constant();
      case kView: return view();
      case kLabel: return label();
      case kUnpacked: return unpacked();
      case kStrides: return with_planned_strides();
      case kShrinks: return shrinking();
      case kHostInteger: return integer();
      case kHostIntegers: return integers();
      case kOffset: return offset();
      default: return literal(kind);
    }
    // clang-format on
  }

  UoValue literal(int32_t kind) {
    UoValue given{kind, 0, {}};
    if (kind == UO_NONE) return given;
    const int64_t word = next();
    if (kind == UO_STRING) {
      given.text = reinterpret_cast<const char*>(take(word / 8 + 1));
    } else if (kind == UO_INT_LIST) {
      given.ints = take(word);
    } else if (kind == UO_FLOAT_LIST) {
      given.floats = reinterpret_cast<const double*>(take(word));
    } else if (kind == UO_LIST) {
      UoValue* items = allocate<UoValue>(word);
      std::generate_n(items, word, [this] { return value(); });
      given.items = items;
    } else {
      given.i = word;  // For a float, the word holds its bits.
      return given;
    }
    given.size = static_cast<int32_t>(word);
    return given;
  }

  UoValue select(const UoValue* values) {
    const UoValue& whole = values[next()];
    const int64_t item = next();
    return item < 0 ? whole : whole.items[item];
  }

  // A raw byte buffer. The enclosing kView gives it a dtype and a shape.
  UoValue bytes_at(void* data) {
    UoTensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.dtype = UO_UINT8;
    tensor.data = data;
    tensor.device = call_->device;
    return keep(tensor);
  }

  UoValue constant() {
    const auto* host = reinterpret_cast<const void*>(next());
    return bytes_at(constant_on(call_->device.index, host, next()));
  }

  UoValue label() {
    const auto format = static_cast<int32_t>(next());
    UoTensor tensor = *value().tensor;
    tensor.format = UO_ACLNN_LABEL + format;
    return keep(tensor);
  }

  UoValue view() {
    const auto dtype = static_cast<UoDType>(next());
    const auto ndim = static_cast<int32_t>(next());
    const int64_t* shape = take(ndim);
    const int64_t* strides = take(ndim);
    UoTensor tensor = *value().tensor;
    if (dtype != tensor.dtype || tensor.format) retype(tensor, dtype, *allocate<Extents>(1));
    tensor.ndim = ndim;
    tensor.shape = shape;
    tensor.strides = strides;
    return keep(tensor);
  }

  UoValue offset() {
    const int64_t elements = next();
    UoTensor tensor = *value().tensor;
    tensor.data = static_cast<char*>(tensor.data) + elements * (UO_DTYPE_BITS(tensor.dtype) / 8);
    tensor.storage_offset += elements;
    return keep(tensor);
  }

  UoValue unpacked() {
    const auto dtype = static_cast<UoDType>(next());
    UoTensor tensor = *value().tensor;
    unpack(tensor, dtype, *allocate<Extents>(1));
    return keep(tensor);
  }

  // Checks the strides. The enclosing kView was computed for the planned strides, and with any
  // others it would write to the wrong addresses.
  UoValue with_planned_strides() {
    const int64_t ndim = next();
    const int64_t* strides = take(ndim);
    const UoValue given = value();
    const Tensor tensor(given.tensor);
    for (int32_t d = 0; d < ndim; ++d) {
      if (given.tensor->shape[d] == 1 || tensor.stride(d) == strides[d]) continue;
      fail(UO_RUNTIME_ERROR, "a written tensor has other strides than those of the call's plan");
    }
    return given;
  }

  UoValue shrinking() {
    UoTensor tensor = *value().tensor;
    tensor.format |= UO_ACLNN_SHRINKS;
    return keep(tensor);
  }

  UoValue integer() {
    const int64_t index = next();
    UoValue number{UO_INT, 0, {}};
    const UoValue given = value();
    if (given.kind != UO_TENSOR) fail(UO_VALUE_ERROR, "the call has drawn no seed and offset");
    number.i = host_integer(*given.tensor, index);
    return number;
  }

  UoValue integers() {
    const UoTensor& tensor = *value().tensor;
    UoValue list{UO_INT_LIST, static_cast<int32_t>(Tensor(&tensor).numel()), {}};
    int64_t* items = allocate<int64_t>(list.size);
    for (int32_t i = 0; i < list.size; ++i) items[i] = host_integer(tensor, i);
    list.ints = items;
    return list;
  }

  UoValue keep(const UoTensor& tensor) {
    UoValue kept{UO_TENSOR, 0, {}};
    kept.tensor = new (allocate<UoTensor>(1)) UoTensor(tensor);
    return kept;
  }

  template <class T>
  T* allocate(int64_t count) {
    return count ? static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T))) : nullptr;
  }
  const int64_t* take(int64_t count) { return std::exchange(cursor_, cursor_ + count); }
  int64_t next() { return *cursor_++; }

  const UoCall* call_;
  const decltype(UoAclnn::call) callee_;
  const int64_t* cursor_;
  void** buffers_ = nullptr;
  alignas(std::max_align_t) char stack_[4096];
  std::pmr::monotonic_buffer_resource arena_{stack_, sizeof stack_,
                                             std::pmr::new_delete_resource()};
};

}  // namespace

UoStatus run_call_list(const UoCall* call, decltype(UoAclnn::call) callee) noexcept try {
  return CallList(call, callee).run();
} catch (...) {
  return detail::report_exception(call);
}

}  // namespace uo::cann

extern "C" UO_EXPORT UoStatus uo_aclnn_run_call_list(const UoCall* call) {
  return uo::cann::run_call_list(call, uo_aclnn()->call);
}
