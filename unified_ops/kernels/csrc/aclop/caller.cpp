// The kernel behind uo.AclOp. kernels/ascend/aclop_call.py writes its call into a call list, with
// no function and these parameters:
//
//   the operator's type,  the names with spaces between,  {role count {detail}},  {value}
#include <dlfcn.h>
#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "../aclnn/call_list.h"
#include "../aclnn/reinterpret.h"
#include "../aclnn/transfers.h"
#include "../bridge/legacy.h"
#include "api.h"
#include "attributes.h"
#include "tensors.h"

namespace uo::aclop {
namespace {

// The details of kNumbers are a dtype, a placement and a shape. Those of kRows are the row lengths.
enum Role { kInput, kNumbers, kAttribute, kRows, kOutput };

constexpr int32_t kFirstValue = 3;
constexpr uintptr_t kAlignment = 32;
constexpr int kDeviceToDevice = 3, kEngineSys = 0, kCompileSys = 0;

// Releases the GIL, because CANN compiles operators in Python, on its own threads. This library
// does not link to Python, so the functions are looked up at run time.
class GilReleased {
 public:
  GilReleased() {
    static const auto is_running = find<int()>("Py_IsInitialized");
    static const auto is_held = find<int()>("PyGILState_Check");
    static const auto release = find<void*()>("PyEval_SaveThread");
    if (is_running && is_running() && is_held()) state_ = release();
  }
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() {
    if (state_) find<void(void*)>("PyEval_RestoreThread")(state_);
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  void* state_ = nullptr;
};

UoValue item_of(const UoValue& numbers, int32_t index) {
  if (numbers.kind == UO_LIST) return numbers.items[index];
  if (numbers.kind != UO_INT_LIST && numbers.kind != UO_FLOAT_LIST) return numbers;
  UoValue item{numbers.kind == UO_INT_LIST ? UO_INT : UO_FLOAT, 0, {}};
  if (item.kind == UO_INT) {
    item.i = numbers.ints[index];
  } else {
    item.f = numbers.floats[index];
  }
  return item;
}

// Writes a number, or a list of them, as the elements of `tensor`.
void fill(const UoTensor& tensor, const UoValue& numbers) {
  dispatch(kFloats | kSignedIntegers | Types<uint8_t, bool>(), tensor.dtype, [&](auto zero) {
    using T = decltype(zero);
    for (size_t i = 0; i < stored_bytes(tensor) / sizeof(T); ++i) {
      const UoValue item = item_of(numbers, static_cast<int32_t>(i));
      if constexpr (std::is_integral_v<T>) {
        if (item.kind == UO_FLOAT || static_cast<int64_t>(static_cast<T>(item.i)) != item.i) {
          fail(UO_VALUE_ERROR, "%g does not fit %s", Scalar(item).to<double>(),
               dtype_name(tensor.dtype));
        }
      }
      static_cast<T*>(tensor.data)[i] = Scalar(item).to<Compute<T>>();
    }
  });
}

// One call between its description and its launch. The launch may run on another thread, or never.
class Pending {
 public:
  Pending(const UoCall* call, const char* type)
      : type_(type), name_(bridge::kLegacyPrefix + type_), op_name_(call->op_name) {}

  const char* name() const { return name_.c_str(); }

  void describe(const Context& context, const UoAclnnParameter* parameters, int32_t count) {
    std::string_view names = parameters[1].value.text;
    const int64_t* layout = parameters[2].value.ints;
    for (int32_t i = kFirstValue; i < count; ++i, layout += 2 + layout[1]) {
      const std::string name(names.substr(0, names.find(' ')));
      names.remove_prefix(std::min(names.size(), name.size() + 1));
      try {
        add(context, static_cast<Role>(layout[0]), name, parameters[i], layout + 2, layout[1]);
      } catch (const Error& error) {
        const std::string what = name.empty() ? "a tensor" : "'" + name + "'";
        fail(error.status(), "%s of %s: %s", what.c_str(), type_.c_str(), error.what());
      }
    }
  }

  // A queue may report this long after the call, so the message itself names the op.
  static const char* run(void* closure, void* stream) noexcept try {
    Pending& self = *static_cast<Pending*>(closure);
    try {
      self.launch(stream);
      return nullptr;
    } catch (const Error& error) {
      self.message_ = std::string(error.what()) + " (launched for '" + self.op_name_ + "')";
      return self.message_.c_str();
    }
  } catch (const std::bad_alloc&) {
    return "a legacy operator failed, and there was no memory to say more";
  }

  static void release(void* closure) noexcept { delete static_cast<Pending*>(closure); }

 private:
  // A tensor description has no offset, so a view at an unaligned address is passed as a copy.
  struct Copy {
    void *original, *aligned;
    size_t bytes;
    bool is_written;
  };

  void add(const Context& context, Role role, const std::string& name,
           const UoAclnnParameter& parameter, const int64_t* details, int64_t num_details) {
    const UoValue& value = parameter.value;
    if (role == kAttribute) return attributes_.set(name.c_str(), parameter);
    if (role == kRows) return attributes_.set_rows(name.c_str(), value.ints, details, num_details);
    if (role == kNumbers) return add_numbers(name, value, details, num_details);
    if (value.kind != UO_LIST) return add_tensor(context, role, name, value);
    for (int32_t i = 0; i < value.size; ++i) {
      add_tensor(context, role, name + std::to_string(i), value.items[i]);
    }
  }

  void add_tensor(const Context& context, Role role, const std::string& name,
                  const UoValue& value) {
    Tensors& side = role == kOutput ? outputs_ : inputs_;
    if (value.kind == UO_NONE) return side.add_absent();
    UoTensor tensor = *value.tensor;
    cann::Extents room;
    cann::assume_tiles(tensor, room);
    if (tensor.device.type == UO_DEVICE_CPU) return side.add_from_host(name, tensor, kHost);
    side.add(name, tensor, aligned(context, tensor, role == kOutput));
  }

  void add_numbers(const std::string& name, const UoValue& numbers, const int64_t* details,
                   int64_t num_details) {
    UoTensor tensor{};
    tensor.dtype = static_cast<UoDType>(details[0]);
    tensor.ndim = static_cast<int32_t>(num_details - 2);
    tensor.shape = details + 2;
    std::vector<int64_t> memory(stored_bytes(tensor) / sizeof(int64_t) + 1);
    tensor.data = memory.data();
    fill(tensor, numbers);
    inputs_.add_from_host(name, tensor, static_cast<Placement>(details[1]));
  }

  void* aligned(const Context& context, const UoTensor& tensor, bool is_written) {
    const size_t bytes = stored_bytes(tensor);
    if (bytes == 0 || reinterpret_cast<uintptr_t>(tensor.data) % kAlignment == 0) {
      return tensor.data;
    }
    for (Copy& copy : copies_) {
      if (copy.original != tensor.data || copy.bytes != bytes) continue;
      copy.is_written |= is_written;
      return copy.aligned;
    }
    copies_.push_back({tensor.data, context.workspace(bytes), bytes, is_written});
    return copies_.back().aligned;
  }

  void launch(void* stream) const {
    if (cann::is_capturing(stream)) {
      fail(UO_RUNTIME_ERROR, "%s%s", name(), bridge::kCannotBeCaptured);
    }
    const auto move = [&](void* to, const void* from, size_t bytes) {
      check(api().copy(to, bytes, from, bytes, kDeviceToDevice, stream), "aclrtMemcpyAsync");
    };
    const GilReleased released;
    for (const Copy& copy : copies_) move(copy.aligned, copy.original, copy.bytes);
    check(api().execute(type_.c_str(), inputs_.size(), inputs_.descriptions(), inputs_.buffers(),
                        outputs_.size(), outputs_.descriptions(), outputs_.buffers(),
                        attributes_.handle(), kEngineSys, kCompileSys, nullptr, stream),
          name());
    for (const Copy& copy : copies_) {
      if (copy.is_written) move(copy.original, copy.aligned, copy.bytes);
    }
  }

  const std::string type_, name_, op_name_;
  Tensors inputs_, outputs_;
  Attributes attributes_;
  std::vector<Copy> copies_;
  std::string message_;
};

// A call list may also hold ACLNN calls, such as those that fill the results of an empty call.
UoStatus call_operator(const UoCall* call, const UoAclnnFunction* function,
                       const UoAclnnParameter* parameters, int32_t count) noexcept try {
  if (function) return uo_aclnn()->call(call, function, parameters, count);
  auto pending = std::make_unique<Pending>(call, parameters[0].value.text);
  pending->describe(Context(call), parameters, count);
  const char* name = pending->name();
  const UoLaunch work{sizeof work, name, pending.release(), Pending::run, Pending::release};
  return call->launch(call, &work);
} catch (...) {
  return detail::report_exception(call);
}

}  // namespace
}  // namespace uo::aclop

extern "C" UO_EXPORT UoStatus uo_aclop_run_call_list(const UoCall* call) {
  return uo::cann::run_call_list(call, uo::aclop::call_operator);
}
