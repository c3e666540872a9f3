#include "layout.h"

#include <unified_ops/kernel/walk.h>

#include <algorithm>
#include <cstdlib>

namespace uo::runtime {
namespace {

// The byte strides and sizes of a tensor's dimensions, except those of size 1.
struct Steps {
  struct Step {
    int64_t bytes, count;
  };

  explicit Steps(const UoTensor& raw) : element(std::max(UO_DTYPE_BITS(raw.dtype) / 8, 1)) {
    const Tensor tensor(&raw);
    begin = reinterpret_cast<intptr_t>(raw.data);
    end = begin + (tensor.numel() ? element : 0);
    for (int32_t d = 0; d < raw.ndim && tensor.numel(); ++d) {
      if (raw.shape[d] == 1) continue;
      const int64_t bytes = tensor.stride(d) * element;
      (bytes < 0 ? begin : end) += bytes * (raw.shape[d] - 1);
      add({bytes, raw.shape[d]});
    }
  }

  void add(Step step) { steps[size++] = step; }

  bool operator==(const Steps& other) const {
    const auto same = [](Step a, Step b) { return a.bytes == b.bytes && a.count == b.count; };
    return element == other.element &&
           std::equal(steps, steps + size, other.steps, other.steps + other.size, same);
  }

  // Whether some stride is shorter than the span of the smaller strides, so elements may overlap.
  bool interleave() const {
    for (int i = 0; i < size; ++i) {
      int64_t span = element;
      for (int j = 0; j < size; ++j) {
        const int64_t bytes = std::abs(steps[j].bytes);
        if (j != i && bytes <= std::abs(steps[i].bytes)) span += bytes * (steps[j].count - 1);
      }
      if (std::abs(steps[i].bytes) < span) return true;
    }
    return false;
  }

  int64_t element;
  intptr_t begin, end;
  Step steps[UO_MAX_RANK + 1];
  int size = 0;
};

}  // namespace

bool is_aligned(const UoTensor& tensor) {
  const uintptr_t size = std::clamp(UO_DTYPE_BITS(tensor.dtype) / 8, 1, 8);
  return (reinterpret_cast<uintptr_t>(tensor.data) & (size - 1)) == 0;
}

bool is_dense(const UoTensor& tensor) { return Tensor(&tensor).is_dense(); }

bool same_elements(const UoTensor& first, const UoTensor& second) {
  return first.data == second.data && Steps(first) == Steps(second) &&
         std::equal(first.shape, first.shape + first.ndim, second.shape,
                    second.shape + second.ndim);
}

bool may_overlap_itself(const UoTensor& tensor) {
  return !is_dense(tensor) && Steps(tensor).interleave();
}

bool may_overlap(const UoTensor& first, const UoTensor& second) {
  Steps a(first);
  const Steps b(second);
  if (std::max(a.begin, b.begin) >= std::min(a.end, b.end)) return false;
  if (!(a == b)) return true;
  // Treat two slices with the same layout, such as kv[:, 0] and kv[:, 1], as one tensor with an
  // extra dimension of size 2.
  a.add({b.begin - a.begin, 2});
  return a.interleave();
}

void copy_tensor(const UoTensor& to, const UoTensor& from) {
  const Tensor pair[] = {Tensor(&to), Tensor(&from)};
  const int64_t size = pair[0].element_size();
  const detail::Walk walk(pair[0], 0, to.ndim, pair, 2);
  char* const bases[] = {static_cast<char*>(to.data), static_cast<char*>(from.data)};
  walk.runs(bases, 0, walk.size(), [&](char* const* at, int64_t length) {
    const int64_t* steps = walk.steps();
    if (size <= 8) return detail::copy_strided(at[0], steps[0], at[1], steps[1], length, size);
    detail::copy_elements<16>(at[0], steps[0], at[1], steps[1], length);
  });
}

}  // namespace uo::runtime
