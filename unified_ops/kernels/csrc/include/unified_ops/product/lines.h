// Reads part of a matrix's row in the type that a unit takes, and writes part of a result's row.
//
// A line in our own buffers has room for one extra vector, which a read may fill with zeros.
#ifndef UNIFIED_OPS_PRODUCT_LINES_H_
#define UNIFIED_OPS_PRODUCT_LINES_H_

#include <unified_ops/kernel/streaming.h>
#include <unified_ops/product/matrix.h>
#include <unified_ops/product/units.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int kFloatLanes = kLanes<float>;

constexpr int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

// Stands for UO_INT4 where a type is needed.
struct Int4 {};

template <class T>
constexpr int kBitsOf = std::is_same_v<T, Int4> ? 4 : 8 * sizeof(T);

// The compiler would widen bytes one at a time.
UO_INLINE Vec<int> widen_bytes_to_ints(const void* from) {
#if UO_ISA == 2
  return __builtin_ia32_pmovsxbd512_mask(read<Vec<char, 16>>(from), Vec<int>{}, -1);
#elif UO_ISA == 1
  Vec<int> ints;
  asm("vpmovsxbd %1, %0" : "=x"(ints) : "m"(*static_cast<const char (*)[8]>(from)));
  return ints;
#else
  return __builtin_convertvector((read<Vec<int8_t, 4>>(from)), Vec<int>);
#endif
}

UO_INLINE Vec<short> widen_bytes_to_shorts(const void* from) {
#if UO_ISA == 2
  return __builtin_ia32_pmovsxbw512_mask(read<Vec<char, 32>>(from), Vec<short>{}, -1);
#elif UO_ISA == 1
  return __builtin_ia32_pmovsxbw256(read<Vec<char, 16>>(from));
#else
  return __builtin_convertvector((read<Vec<int8_t, 8>>(from)), Vec<short>);
#endif
}

// One vector of a unit's operands, from as many elements of T.
template <class Unit, class T>
UO_INLINE Vec<typename Unit::Lane> load_operands(const char* from) {
  using V = Vec<typename Unit::Lane>;
  if constexpr (std::is_same_v<T, typename Unit::Element>) {
    return read<V>(from);
  } else if constexpr (std::is_same_v<Unit, Int16Unit>) {
    return (V)widen_bytes_to_shorts(from);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return __builtin_convertvector(widen_bytes_to_ints(from), V);
  } else if constexpr (std::is_same_v<T, Int4>) {
    std::conditional_t<UO_ISA == 2, uint64_t, uint32_t> bits = 0;
    std::memcpy(&bits, from, kFloatLanes / 2);
    Bits words = (Bits)splat<Vec<decltype(bits)>>(bits);
    if constexpr (UO_ISA == 2) words = __builtin_shuffle(words, iota<Bits>() >> 3);
    return __builtin_convertvector((Vec<int>)(words << (28 - 4 * (iota<Bits>() & 7))) >> 28, V);
  } else {
    return load<float>(reinterpret_cast<const T*>(from));
  }
}

// Calls `body(T{})` with the matrix's element type. float64 is not supported.
template <class Body>
UO_INLINE void dispatch_stored(UoDType dtype, Body&& body) {
  if (dtype == UO_INT4) return body(Int4{});
  dispatch(Types<float, BFloat16, Float16, int8_t>{}, dtype, body);
}

template <class T>
UO_INLINE auto element_of(const Matrix& matrix, int64_t row, int64_t column) {
  const char* place = matrix.address(row, column);
  if constexpr (std::is_same_v<T, Int4>) {
    const int shift = 28 - 4 * ((matrix.packs_columns ? row : column) & 7);
    return static_cast<int32_t>(*reinterpret_cast<const uint32_t*>(place) << shift) >> 28;
  } else {
    return *reinterpret_cast<const T*>(place);
  }
}

template <class Unit, class T>
void read_line_of(const Matrix& matrix, int64_t row, int64_t column, int64_t count,
                  typename Unit::Element* to) {
  using Element = typename Unit::Element;
  constexpr int kStep = kLanes<Element>;
  int64_t i = 0;
  if constexpr (!std::is_same_v<Element, double> || std::is_same_v<T, double>) {
    if (matrix.has_dense_rows() && (kBitsOf<T> >= 8 || column % 8 == 0)) {
      const char* from = matrix.address(row, column);
#pragma GCC unroll 4
      for (; i + kStep <= count; i += kStep, from += kStep * kBitsOf<T> / 8) {
        write(to + i, load_operands<Unit, T>(from));
      }
    }
  }
  if (i == count) return;
  write(to + i + (count - 1 - i) / kStep * kStep, Bits{});
  for (; i < count; ++i) to[i] = static_cast<Element>(element_of<T>(matrix, row, column + i));
}

// `count` elements of a row, from `column` on. The rest of the last vector is zeros.
template <class Unit>
void read_line(const Matrix& matrix, int64_t row, int64_t column, int64_t count,
               typename Unit::Element* to) {
  using Element = typename Unit::Element;
  const auto as = [&](auto zero) {
    read_line_of<Unit, decltype(zero)>(matrix, row, column, count, to);
  };
  if constexpr (std::is_integral_v<Element>) {
    as(int8_t{});
  } else if constexpr (std::is_same_v<Element, BFloat16>) {
    as(BFloat16{});
  } else if constexpr (std::is_same_v<Element, double>) {
    matrix.dtype == UO_FLOAT64 ? as(double{}) : dispatch_stored(matrix.dtype, as);
  } else {
    dispatch_stored(matrix.dtype, as);
  }
}

// Per-thread memory that is kept between calls, because mapping it again would take longer than a
// small product. Pointers from `take` are valid until the next `reset`.
class Scratch {
 public:
  static Scratch& of_this_thread() {
    static thread_local Scratch scratch;
    return scratch;
  }

  void reset() {
    if (blocks_.size() > 1) blocks_.clear(), add_block(needed_);
    used_ = needed_ = 0;
  }

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = round_up(count * sizeof(T), kLineBytes) + kLineBytes;
    if (used_ + bytes > size_) add_block(bytes);
    needed_ += bytes;
    used_ += bytes;
    return reinterpret_cast<T*>(blocks_.back()->data() + used_ - bytes);
  }

 private:
  void add_block(int64_t bytes) {
    used_ = size_ = 0;
    blocks_.push_back(std::make_unique<Buffer<char>>(bytes));
    size_ = bytes;
  }

  std::vector<std::unique_ptr<Buffer<char>>> blocks_;
  int64_t size_ = 0, used_ = 0, needed_ = 0;
};

// Whether the scale is constant along the inner dimension, so it can be applied after summing.
inline bool scales_last(const Product& product) {
  return !product.offset && (product.group_size == 0 || product.group_size >= product.right.rows);
}

// Turns sums into the columns from `begin` to `end` of a result. `C` is float or double.
template <class C>
class Finisher {
 public:
  Finisher(const Product& product, int64_t begin, int64_t end, bool scales, Scratch& scratch)
      : product_(product),
        begin_(begin),
        count_(end - begin),
        scale_(line(scales ? product.scale : Matrix(), scratch)),
        bias_(line(product.bias, scratch)) {}

  // `sums` must be readable up to the end of its last vector.
  template <class Sum>
  void write_row(int64_t row, const Sum* sums) const {
    C gain[kLanes<C>] = {1};
    if (product_.row_scale) read_line<FloatUnit<C>>(product_.row_scale, row, 0, 1, gain);
    const auto as = [&](auto zero) {
      auto* to = reinterpret_cast<decltype(zero)*>(product_.result.address(row, begin_));
      for (int64_t i = 0; i < count_; i += kLanes<C>) {
        Vec<C> value = __builtin_convertvector(read<Vec<Sum>>(sums + i), Vec<C>) * gain[0];
        if (scale_) value *= load(scale_ + i);
        if (bias_) value += load(bias_ + i);
        i + kLanes<C> <= count_ ? store(to + i, value) : store(to + i, value, count_ - i);
      }
    };
    if constexpr (std::is_same_v<C, double>) {
      dispatch(Types<double>{}, product_.result.dtype, as);
    } else {
      dispatch(Types<float, BFloat16, Float16>{}, product_.result.dtype, as);
    }
  }

 private:
  const C* line(const Matrix& matrix, Scratch& scratch) const {
    if (matrix.rows == 0) return nullptr;
    C* values = scratch.take<C>(count_);
    read_line<FloatUnit<C>>(matrix, 0, begin_, count_, values);
    return values;
  }

  const Product& product_;
  const int64_t begin_, count_;
  const C *const scale_, *const bias_;
};

// The part of a result that one thread computes at a time.
struct Block {
  int64_t first_row, end_row, first_column, end_column;

  int64_t rows() const { return end_row - first_row; }
  int64_t columns() const { return end_column - first_column; }
  Block transposed() const { return {first_column, end_column, first_row, end_row}; }
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_LINES_H_
