// The C++ types of a kernel's parameters, and the schema type that each one stands for.
//
//   Tensor  uo::Tensor    int    int64_t    bool  bool                Scalar      uo::Scalar
//   T[]     uo::List<T>   float  double     str   std::string_view    ScalarType  UoDType
//   T?      std::optional<T>
#ifndef UNIFIED_OPS_KERNEL_VALUES_H_
#define UNIFIED_OPS_KERNEL_VALUES_H_

#include <unified_ops/kernel/dtype.h>

#include <cinttypes>
#include <iterator>
#include <optional>
#include <string_view>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

namespace detail {

// Each parameter type has `read(UoValue)` and `describe(text)`, which appends its schema type.
template <class T>
struct Parameter {
  static_assert(sizeof(T) == 0,
                "a kernel's parameters are uo::Tensor, int64_t, double, bool, std::string_view, "
                "uo::Scalar, UoDType, and uo::List or std::optional of those");
};

}  // namespace detail

// A borrowed list.
template <class T>
class List {
  static constexpr bool kPacked = std::is_same_v<T, int64_t> || std::is_same_v<T, double>;

 public:
  using Item = std::conditional_t<kPacked, T, UoValue>;

  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = T;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = T;

    const Item* item;

    T operator*() const {
      if constexpr (kPacked) {
        return *item;
      } else {
        return detail::Parameter<T>::read(*item);
      }
    }
    Iterator& operator++() { return ++item, *this; }
    Iterator operator++(int) { return {item++}; }
    bool operator==(Iterator other) const { return item == other.item; }
    bool operator!=(Iterator other) const { return item != other.item; }
  };

  List(const Item* items, int64_t size) : items_(items), size_(size) {}

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Item* data() const { return items_; }
  Iterator begin() const { return {items_}; }
  Iterator end() const { return {items_ + size_}; }
  T operator[](int64_t index) const {
    if (index < 0 || index >= size_) {
      fail(UO_INDEX_ERROR, "the kernel read item %" PRId64 " of a list of %" PRId64, index, size_);
    }
    return *Iterator{items_ + index};
  }

 private:
  const Item* items_;
  int64_t size_;
};

// A borrowed tensor. It is dense and row-major unless the kernel is registered with uo::kStrided.
class Tensor {
 public:
  explicit Tensor(const UoTensor* raw) : raw_(raw) {
    for (int64_t size : shape()) numel_ *= size;
  }

  UoDType dtype() const { return raw_->dtype; }
  UoDevice device() const { return raw_->device; }
  int64_t ndim() const { return raw_->ndim; }
  int64_t numel() const { return numel_; }
  int64_t element_size() const { return UO_DTYPE_BITS(raw_->dtype) / 8; }
  List<int64_t> shape() const { return {raw_->shape, raw_->ndim}; }

  // A negative `dim` counts from the end, here and in `size` and `stride`.
  int64_t axis(int64_t dim) const {
    if (dim < -ndim() || dim >= ndim()) {
      fail(UO_INDEX_ERROR, "the kernel asked for dimension %" PRId64 " of a tensor of rank %d", dim,
           raw_->ndim);
    }
    return dim < 0 ? dim + ndim() : dim;
  }
  int64_t size(int64_t dim) const { return raw_->shape[axis(dim)]; }

  // In elements.
  int64_t stride(int64_t dim) const {
    if (raw_->strides) return raw_->strides[axis(dim)];
    int64_t stride = 1;
    for (int64_t d = axis(dim) + 1; d < ndim(); ++d) stride *= raw_->shape[d];
    return stride;
  }

  bool is_dense() const {
    if (!raw_->strides || numel_ == 0) return true;
    int64_t dense = 1;
    for (int64_t d = ndim() - 1; d >= 0; dense *= raw_->shape[d--]) {
      if (raw_->shape[d] != 1 && raw_->strides[d] != dense) return false;
    }
    return true;
  }

  // Throws if the tensor has another dtype.
  template <class T>
  T* data() const {
    if (dtype() != dtype_of<T>()) {
      fail(UO_TYPE_ERROR, "the kernel asked for %s data from a tensor of %s",
           dtype_name(dtype_of<T>()), dtype_name(dtype()));
    }
    return static_cast<T*>(raw_->data);
  }
  void* raw_data() const { return raw_->data; }
  const UoTensor* raw() const { return raw_; }

 private:
  const UoTensor* raw_;
  int64_t numel_ = 1;
};

// An int, float or bool that keeps its original kind, so that a large integer loses no digits.
class Scalar {
 public:
  explicit Scalar(const UoValue& raw) : raw_(raw) {}

  bool is_floating() const { return raw_.kind == UO_FLOAT; }
  bool is_bool() const { return raw_.kind == UO_BOOLEAN; }
  template <class T>
  T to() const {
    return is_floating() ? static_cast<T>(raw_.f) : static_cast<T>(raw_.i);
  }
  const UoValue& raw() const { return raw_; }

 private:
  UoValue raw_;
};

namespace detail {

#define UO_PARAMETER(Type, schema_type, expression)               \
  template <>                                                     \
  struct Parameter<Type> {                                        \
    static Type read(const UoValue& value) { return expression; } \
    template <class Text>                                         \
    static constexpr void describe(Text& text) {                  \
      text.append(schema_type);                                   \
    }                                                             \
  }

UO_PARAMETER(Tensor, "Tensor", Tensor(value.tensor));
UO_PARAMETER(int64_t, "int", value.i);
UO_PARAMETER(double, "float", value.kind == UO_FLOAT ? value.f : static_cast<double>(value.i));
UO_PARAMETER(bool, "bool", value.i != 0);
UO_PARAMETER(std::string_view, "str", std::string_view(value.text, value.size));
UO_PARAMETER(Scalar, "Scalar", Scalar(value));
UO_PARAMETER(UoDType, "ScalarType", static_cast<UoDType>(value.i));
#undef UO_PARAMETER

template <class T>
struct Parameter<std::optional<T>> {
  static std::optional<T> read(const UoValue& value) {
    if (value.kind == UO_NONE) return std::nullopt;
    return Parameter<T>::read(value);
  }
  template <class Text>
  static constexpr void describe(Text& text) {
    Parameter<T>::describe(text);
    text.append("?");
  }
};

template <class T>
struct Parameter<List<T>> {
  static List<T> read(const UoValue& value) {
    if constexpr (std::is_same_v<T, int64_t>) {
      return {value.ints, value.size};
    } else if constexpr (std::is_same_v<T, double>) {
      return {value.floats, value.size};
    } else {
      return {value.items, value.size};
    }
  }
  template <class Text>
  static constexpr void describe(Text& text) {
    Parameter<T>::describe(text);
    text.append("[]");
  }
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_VALUES_H_
