// Results that only the kernel can compute: a number, or the size of a tensor.
#ifndef UNIFIED_OPS_KERNEL_RESULTS_H_
#define UNIFIED_OPS_KERNEL_RESULTS_H_

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/values.h>

#include <initializer_list>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// An int, float or bool result, as Result<int64_t>, Result<double> or Result<bool>. Launched work
// may keep a copy. If inference has already given the number, `set` does nothing.
template <class T>
class Result {
 public:
  explicit Result(T* place) : place_(place) {}

  void set(T value) const {
    if (place_) *place_ = value;
  }

 private:
  T* place_;
};

// Where to write the actual dimensions of a uo.at_most result. Launched work may keep the pointer.
inline int64_t* final_shape(const Context& context, const Tensor& result) {
  const UoCall* call = context.call();
  const bool is_offered = call->struct_size > offsetof(UoCall, final_shape);
  int64_t* dims = is_offered ? call->final_shape(call, result.raw()) : nullptr;
  if (!dims) fail(UO_VALUE_ERROR, "the kernel shrinks a result that has no uo.at_most dimension");
  return dims;
}

// Sets the actual shape of a uo.at_most result. Its elements must be stored densely in that shape.
inline void shrink(const Context& context, const Tensor& result,
                   std::initializer_list<int64_t> shape) {
  if (static_cast<int64_t>(shape.size()) != result.ndim()) {
    fail(UO_VALUE_ERROR, "the kernel gives %zu dimensions to a result that has %" PRId64,
         shape.size(), result.ndim());
  }
  int64_t* dims = final_shape(context, result);
  for (int64_t size : shape) *dims++ = size;
}

namespace detail {

template <class T>
struct Parameter<Result<T>> {
  static Result<T> read(const UoValue& value) {
    return Result<T>(value.kind == UO_NONE ? nullptr : static_cast<T*>(value.tensor->data));
  }
  template <class Text>
  static constexpr void describe(Text& text) {
    Parameter<T>::describe(text);
    text.append("!");
  }
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_RESULTS_H_
