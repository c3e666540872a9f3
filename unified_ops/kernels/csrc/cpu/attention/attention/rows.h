// Reads and writes the rows of a tensor, in any layout and any floating-point dtype.
#ifndef UNIFIED_OPS_CPU_ATTENTION_ROWS_H_
#define UNIFIED_OPS_CPU_ATTENTION_ROWS_H_

#include "matrix.h"
#include "operands.h"

namespace {

using uo::attending::Paging;

struct Place {
  int64_t batch, head, position;
};

// The number of each dimension in a layout. A dimension that the tensor lacks has the size 1.
struct Axes {
  int batch, head, position, width;
};

constexpr Axes kBatched{0, 1, 2, 3}, kPacked{3, 1, 0, 2}, kPaged{0, 2, 1, 3};

// Asks for `bytes` that will soon be read once.
UO_INLINE void prefetch(const char* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(from + at, 0, 2);
}

// Converts `count` numbers that lie `step` bytes apart into the working type C.
template <class C>
using Reader = void (*)(const char* from, int64_t step, int64_t count, C* to);

template <class T, class C>
void read_as(const char* from, int64_t step, int64_t count, C* to) {
  int64_t i = 0;
  if constexpr (std::is_same_v<uo::Compute<T>, C>) {
    for (; step == sizeof(T) && i + uo::kLanes<C> <= count; i += uo::kLanes<C>) {
      uo::store(to + i, uo::load(reinterpret_cast<const T*>(from) + i));
    }
  }
  for (; i < count; ++i) to[i] = uo::Compute<T>(*reinterpret_cast<const T*>(from + i * step));
}

template <class C>
class Rows {
 public:
  // With `paging`, the tensor's batch dimension counts the blocks of a cache.
  explicit Rows(const uo::Tensor& tensor, Axes axes = kBatched, const Paging* paging = nullptr)
      : data_(static_cast<char*>(tensor.raw_data())),
        dtype_(tensor.dtype()),
        size_(tensor.element_size()),
        paging_(paging) {
    const auto has = [&](int axis) { return axis < tensor.ndim(); };
    const auto step = [&](int axis) { return has(axis) ? tensor.stride(axis) * size_ : 0; };
    batch_step_ = step(axes.batch), head_step_ = step(axes.head);
    position_step_ = step(axes.position), step_ = step(axes.width);
    heads_ = tensor.size(axes.head);
    width_ = has(axes.width) ? tensor.size(axes.width) : 1;
    with_type([this](auto zero) {
      read_ = read_as<decltype(zero), C>, write_ = write_as<decltype(zero)>;
    });
  }

  int64_t heads() const { return heads_; }
  int64_t width() const { return width_; }
  int64_t bytes() const { return width_ * size_; }
  int64_t head_step() const { return head_step_; }
  bool has_heads_inside() const { return std::abs(head_step_) < std::abs(position_step_); }
  bool is_whole_vectors() const { return step_ == size_ && width_ % uo::kLanes<C> == 0; }

  // Calls `visit` with a zero of the type that is stored.
  template <class Visit>
  void with_type(Visit visit) const {
    uo::dispatch(uo::kFloats, dtype_, [&](auto zero) {
      if constexpr (std::is_same_v<uo::Compute<decltype(zero)>, C>) visit(zero);
    });
  }

  // A `Place` here is not for a paged tensor. `write` needs a dense row, which every result has.
  void read(Place place, C* to) const { read(at(place), to); }
  void write(Place place, const C* from) const { write_(from, width_, at(place)); }
  void prefetch_at(Place place) const { prefetch(at(place), step_ == size_ ? bytes() : 0); }

  void read(const char* row, C* to) const { read_(row, step_, width_, to); }

  // The addresses of `count` rows at consecutive positions.
  void locate(Place first, int64_t count, const char** rows) const {
    const int64_t run = paging_ ? paging_->block_size() : INT64_MAX;
    int64_t number = first.position / run, slot = first.position % run;
    for (int64_t i = 0; i < count; ++number, slot = 0) {
      const int64_t batch = paging_ ? paging_->block(first.batch, number) : first.batch;
      for (; slot < run && i < count; ++slot) rows[i++] = at({batch, first.head, slot});
    }
  }

  static constexpr int64_t kMostInBlock = 96;

  void read_block(Place first, int64_t count, Matrix<C>& block) const {
    // The CPU does not prefetch across pages of memory, so rows that lie apart are asked for here.
    constexpr int64_t kAhead = 6;
    const char* rows[kMostInBlock];
    locate(first, count, rows);
    const bool is_scattered = step_ == size_ && position_step_ != bytes();
    for (int64_t i = -kAhead; i < count; ++i) {
      if (is_scattered && i + kAhead < count) prefetch(rows[i + kAhead], bytes());
      if (i >= 0) read(rows[i], block[i]);
    }
  }

 private:
  char* at(Place place) const {
    return data_ + place.batch * batch_step_ + place.head * head_step_ +
           place.position * position_step_;
  }

  template <class T>
  static void write_as(const C* from, int64_t width, char* to) {
    if (width == 1) return void(*reinterpret_cast<T*>(to) = T(*from));
    uo::map([](auto& out, auto in) { out = in; }, uo::Row<T>(reinterpret_cast<T*>(to), width),
            uo::Row<const C>(from, width));
  }

  char* data_;
  UoDType dtype_;
  int64_t size_;
  const Paging* paging_;
  int64_t heads_, width_, batch_step_, head_step_, position_step_, step_;
  Reader<C> read_ = nullptr;
  void (*write_)(const C*, int64_t, char*) = nullptr;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_ROWS_H_
