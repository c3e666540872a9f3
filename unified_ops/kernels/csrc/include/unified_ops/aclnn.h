// ACLNN operators for a C++ kernel on Ascend. It needs no header or library of CANN.
//
//   void log_abs(uo::Context& ctx, uo::Tensor x, uo::Tensor out) {
//     const uo::aclnn::View magnitude = uo::aclnn::scratch(ctx, x.shape(), x.dtype());
//     UO_ACLNN(ctx, aclnnAbs, x, magnitude);
//     UO_ACLNN(ctx, aclnnLog, magnitude, out);
//   }
//   UO_KERNEL(log_abs, uo::kStrided);
#ifndef UNIFIED_OPS_ACLNN_H_
#define UNIFIED_OPS_ACLNN_H_

#include <unified_ops/aclnn/arguments.h>
#include <unified_ops/aclnn/view.h>
#include <unified_ops/kernel.h>

#include <atomic>

// Hidden, so that each kernel library has its own list. Otherwise the loader would merge them.
__attribute__((weak, visibility("hidden"))) const UoAclnnSite* uo_aclnn_first_site = nullptr;

extern "C" UO_EXPORT __attribute__((weak)) const UoAclnnSite* uo_aclnn_sites(void) {
  return uo_aclnn_first_site;
}

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace aclnn::detail {

// One use of UO_ACLNN in the source. It adds itself to its library's list when the library loads.
class Site {
 public:
  Site(const char* name, const int32_t* types, int32_t count)
      : site_{sizeof site_, count, name, types, uo_aclnn_first_site} {
    uo_aclnn_first_site = &site_;
  }

  void call(const Context& context, std::initializer_list<UoAclnnParameter> parameters) {
    const UoCall* call = context.call();
    const bool reaches = call->struct_size > offsetof(UoCall, backend);
    if (call->device.type != UO_DEVICE_ASCEND || !reaches || !call->backend) {
      fail(UO_RUNTIME_ERROR, "%s can be called only by a kernel on Ascend", site_.name);
    }
    const auto* backend = static_cast<const UoAclnn*>(call->backend);
    const UoAclnnFunction* function = function_.load(std::memory_order_acquire);
    if (!function) {
      const char* reason = nullptr;
      function = backend->find(site_.name, &reason);
      if (!function) fail(UO_NOT_IMPLEMENTED_ERROR, "%s", reason);
      function_.store(function, std::memory_order_release);
    }
    context.check(backend->call(call, function, parameters.begin(), site_.num_parameters));
  }

 private:
  UoAclnnSite site_;
  std::atomic<const UoAclnnFunction*> function_{nullptr};
};

template <class Name, class... T>
struct SiteOf {
  static constexpr int32_t types[] = {Argument<T>::kType...};
  static inline Site site{Name::text(), types, sizeof...(T)};
};

template <class Name, class... T>
void call(const Context& context, const T&... values) {
  static_assert(sizeof...(T) <= UO_ACLNN_MAX_PARAMETERS);
  // Each Argument lives until the end of this statement.
  SiteOf<Name, T...>::site.call(
      context, {UoAclnnParameter{Argument<T>::kType, 0, Argument<T>(values).value}...});
}

}  // namespace aclnn::detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

// Runs both phases of the ACLNN operator `name`. Pass the parameters that come before
// workspaceSize. aclnn/arguments.h lists the C type that each C++ type is passed as.
#define UO_ACLNN(context, name, ...)                              \
  do {                                                            \
    struct UoAclnnName {                                          \
      static const char* text() { return #name; }                 \
    };                                                            \
    ::uo::aclnn::detail::call<UoAclnnName>(context, __VA_ARGS__); \
  } while (false)

#endif  // UNIFIED_OPS_ACLNN_H_
