// Memory for the UoValues that describe one call.
#ifndef UNIFIED_OPS_BRIDGE_FRAME_H_
#define UNIFIED_OPS_BRIDGE_FRAME_H_

#include <unified_ops/abi.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace uo::bridge {

// An arena. A usual call fits in the object itself, and so allocates nothing.
template <size_t kInlineBytes>
class Arena {
 public:
  Arena() {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    while (void* block = overflow_) {
      overflow_ = *static_cast<void**>(block);
      ::operator delete(block);
    }
  }

  // Uninitialised room for `count` objects that need no destructor.
  template <class T>
  T* allocate(size_t count) {
    const size_t bytes = (count * sizeof(T) + 7) / 8 * 8;
    if (bytes <= kInlineBytes - used_) {
      return reinterpret_cast<T*>(inline_ + (used_ += bytes) - bytes);
    }
    void** block = static_cast<void**>(::operator new(bytes + sizeof(void*)));
    *block = overflow_;
    overflow_ = block;
    return reinterpret_cast<T*>(block + 1);
  }

  template <class T>
  T* copy(const T* items, size_t count) {
    T* kept = allocate<T>(count);
    if (count) std::memcpy(kept, items, count * sizeof(T));
    return kept;
  }

  // Makes `value` a dense CPU tensor, and returns it for the caller to adjust. It borrows `shape`.
  UoTensor& tensor(UoValue& value, UoDType dtype, const int64_t* shape, size_t ndim, void* data) {
    UoTensor* tensor = new (allocate<UoTensor>(1)) UoTensor{};
    tensor->struct_size = sizeof(UoTensor);
    tensor->dtype = dtype;
    tensor->data = data;
    tensor->ndim = static_cast<int32_t>(ndim);
    tensor->shape = shape;
    value.kind = UO_TENSOR;
    value.size = 0;
    value.tensor = tensor;
    return *tensor;
  }

  // Each of these makes `value` a list, and gives its items to be filled in.
  UoValue* list(UoValue& value, size_t size) { return fill(value, UO_LIST, size, value.items); }
  int64_t* ints(UoValue& value, size_t size) { return fill(value, UO_INT_LIST, size, value.ints); }
  double* floats(UoValue& value, size_t size) {
    return fill(value, UO_FLOAT_LIST, size, value.floats);
  }

 private:
  template <class T>
  T* fill(UoValue& value, int32_t kind, size_t size, const T*& field) {
    T* items = allocate<T>(size);
    value.kind = kind;
    value.size = static_cast<int32_t>(size);
    field = items;
    return items;
  }

  alignas(8) char inline_[kInlineBytes];
  size_t used_ = 0;
  void* overflow_ = nullptr;
};

using Frame = Arena<2048>;

inline UoValue none() { return {UO_NONE, 0, {}}; }

// A UO_INT, a UO_BOOLEAN or a UO_DTYPE.
inline UoValue integer(int64_t number, int32_t kind = UO_INT) { return {kind, 0, {number}}; }

inline UoValue real(double number) {
  UoValue value{UO_FLOAT, 0, {}};
  value.f = number;
  return value;
}

// It borrows `bytes`, which end in a zero.
inline UoValue text(const char* bytes, size_t size) {
  UoValue value{UO_STRING, static_cast<int32_t>(size), {}};
  value.text = bytes;
  return value;
}

// Calls `visit(const UoTensor&)` for each tensor among `count` values, those in lists included.
template <class Visit>
void each_tensor(const UoValue* values, int32_t count, Visit&& visit) {
  for (int32_t i = 0; i < count; ++i) {
    if (values[i].kind == UO_TENSOR) visit(*values[i].tensor);
    if (values[i].kind != UO_LIST) continue;
    for (int32_t j = 0; j < values[i].size; ++j) {
      if (values[i].items[j].kind == UO_TENSOR) visit(*values[i].items[j].tensor);
    }
  }
}

// Copies `values` and their tensors, and calls `change(UoTensor&)` on each copied tensor.
template <size_t kBytes, class Change>
UoValue* map_tensors(Arena<kBytes>& arena, const UoValue* values, int32_t count, Change&& change) {
  UoValue* mapped = arena.copy(values, count);
  for (int32_t i = 0; i < count; ++i) {
    if (values[i].kind == UO_LIST) {
      mapped[i].items = map_tensors(arena, values[i].items, values[i].size, change);
    } else if (values[i].kind == UO_TENSOR) {
      UoTensor* tensor = arena.copy(values[i].tensor, 1);
      change(*tensor);
      mapped[i].tensor = tensor;
    }
  }
  return mapped;
}

inline int64_t numel(const UoTensor& tensor) {
  int64_t count = 1;
  for (int32_t d = 0; d < tensor.ndim; ++d) count *= tensor.shape[d];
  return count;
}

inline size_t dense_bytes(const UoTensor& tensor) {
  const size_t count = numel(tensor), bits = UO_DTYPE_BITS(tensor.dtype);
  return bits < 8 ? (count * bits + 7) / 8 : count * (bits / 8);
}

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_FRAME_H_
