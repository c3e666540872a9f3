// The C type that UO_ACLNN passes each C++ type as.
//
//   uo::Tensor, and those of view.h  aclTensor*     a list of tensors   aclTensorList*
//   uo::Scalar                       aclScalar*     ... of uo::Scalar   aclScalarList*
//   const char*, std::string(_view)  char*          ... of integers     aclIntArray*
//   UoDType                          aclDataType    ... of reals        aclFloatArray*
//   nullptr, an empty optional       a null         ... of bools        aclBoolArray*
//
// Numbers and bools are passed unchanged. A list is a uo::List, a std::vector or a std::array.
#ifndef UNIFIED_OPS_ACLNN_ARGUMENTS_H_
#define UNIFIED_OPS_ACLNN_ARGUMENTS_H_

#include <unified_ops/aclnn_abi.h>
#include <unified_ops/kernel/values.h>

#include <vector>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace aclnn {
namespace detail {

template <class T>
constexpr bool kIsDType = std::is_same_v<T, UoDType> || std::is_same_v<T, decltype(UO_FLOAT32)>;

// The C type for a T that is neither a list nor an optional, or -1 if there is none.
template <class T>
constexpr int32_t type_of() {
  if constexpr (std::is_null_pointer_v<T>) {
    return UO_ACLNN_NULL;
  } else if constexpr (std::is_convertible_v<const T&, Tensor>) {
    return UO_ACLNN_TENSOR;
  } else if constexpr (std::is_same_v<T, Scalar>) {
    return UO_ACLNN_SCALAR;
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return UO_ACLNN_STRING;
  } else if constexpr (kIsDType<T>) {
    return UO_ACLNN_DATA_TYPE;
  } else if constexpr (std::is_same_v<T, bool>) {
    return UO_ACLNN_BOOL;
  } else if constexpr (std::is_integral_v<T>) {
    return (std::is_signed_v<T> ? UO_ACLNN_INT8 : UO_ACLNN_UINT8) + __builtin_ctz(sizeof(T));
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::is_same_v<T, float> ? UO_ACLNN_FLOAT : UO_ACLNN_DOUBLE;
  } else {
    return -1;
  }
}

template <class T>
UoValue value_of(const T& given) {
  constexpr int32_t kType = type_of<T>();
  UoValue value{};
  if constexpr (kType == UO_ACLNN_TENSOR) {
    value.kind = UO_TENSOR;
    value.tensor = Tensor(given).raw();
  } else if constexpr (kType == UO_ACLNN_SCALAR) {
    value = given.raw();
  } else if constexpr (kType == UO_ACLNN_STRING) {
    const std::string_view text = given;
    value.kind = UO_STRING;
    value.size = static_cast<int32_t>(text.size());
    value.text = text.data();
  } else if constexpr (std::is_floating_point_v<T>) {
    value.kind = UO_FLOAT;
    value.f = given;
  } else if constexpr (kType != UO_ACLNN_NULL) {
    value.kind = kIsDType<T> ? UO_DTYPE : kType == UO_ACLNN_BOOL ? UO_BOOLEAN : UO_INT;
    value.i = static_cast<int64_t>(given);
  }
  return value;
}

// Converts a C++ value to the `value` of a parameter of type `kType`, and owns any storage for it.
template <class T, class = void>
struct Argument {
  static constexpr int32_t kType = type_of<T>();
  static_assert(kType >= 0, "UO_ACLNN cannot pass this type: see unified_ops/aclnn/arguments.h");

  explicit Argument(const T& given) : value(value_of(given)) {}
  UoValue value;
};

template <class T>
struct Argument<std::optional<T>> {
  static constexpr int32_t kType = Argument<T>::kType;
  static_assert(kType <= UO_ACLNN_STRING, "a number or a dtype has no null: use value_or");

  explicit Argument(const std::optional<T>& given) {
    if (given) value = present.emplace(*given).value;
  }
  std::optional<Argument<T>> present;
  UoValue value{};
};

template <class Items>
using ItemOf = std::decay_t<decltype(*std::declval<const Items&>().begin())>;

template <class Items>
struct Argument<Items, std::enable_if_t<(type_of<Items>() < 0), std::void_t<ItemOf<Items>>>> {
  using Item = ItemOf<Items>;
  static constexpr int32_t kItem = Argument<Item>::kType;
  static constexpr int32_t kType = kItem == UO_ACLNN_TENSOR         ? UO_ACLNN_TENSOR_LIST
                                   : kItem == UO_ACLNN_SCALAR       ? UO_ACLNN_SCALAR_LIST
                                   : kItem == UO_ACLNN_BOOL         ? UO_ACLNN_BOOL_ARRAY
                                   : std::is_integral_v<Item>       ? UO_ACLNN_INT_ARRAY
                                   : std::is_floating_point_v<Item> ? UO_ACLNN_FLOAT_ARRAY
                                                                    : -1;
  static_assert(kType >= 0, "ACLNN has no list of this type");
  using Stored =
      std::conditional_t<kType == UO_ACLNN_INT_ARRAY, int64_t,
                         std::conditional_t<kType == UO_ACLNN_FLOAT_ARRAY, double, UoValue>>;

  explicit Argument(const Items& given) {
    for (const Item& item : given) {
      if constexpr (std::is_same_v<Stored, UoValue>) {
        stored.push_back(Argument<Item>(item).value);
      } else {
        stored.push_back(item);
      }
    }
    value.size = static_cast<int32_t>(stored.size());
    point_at(stored.data());
  }
  void point_at(const int64_t* items) { value.kind = UO_INT_LIST, value.ints = items; }
  void point_at(const double* items) { value.kind = UO_FLOAT_LIST, value.floats = items; }
  void point_at(const UoValue* items) { value.kind = UO_LIST, value.items = items; }

  std::vector<Stored> stored;
  UoValue value{};
};

}  // namespace detail

// A number, to be passed as an aclScalar.
template <class Number>
Scalar scalar(Number number) {
  static_assert(std::is_arithmetic_v<Number> && !detail::kIsDType<Number>);
  return Scalar(detail::value_of(number));
}

}  // namespace aclnn
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_ACLNN_ARGUMENTS_H_
