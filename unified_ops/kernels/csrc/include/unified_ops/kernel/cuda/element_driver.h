// `for_each_element` on a GPU. It never allocates or synchronises, so a CUDA graph can capture it.
#ifndef UNIFIED_OPS_KERNEL_CUDA_ELEMENT_DRIVER_H_
#define UNIFIED_OPS_KERNEL_CUDA_ELEMENT_DRIVER_H_

#include <unified_ops/kernel/context.h>
#include <unified_ops/kernel/cuda/vector.h>
#include <unified_ops/kernel/walk.h>

#include <utility>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int kBlockThreads = 128;
// The widest load. A thread takes one such pack of each tensor, or else kTurns single elements.
constexpr int kPackBytes = 16;
constexpr int kTurns = 4;

// The layout of the items of kCount tensors, with the result last. An item is a pack or an element.
template <int kCount>
struct Items {
  char* bases[kCount];
  uint64_t size;
  int ndim;
  uint64_t shape[UO_MAX_RANK];           // The innermost dimension is first.
  int64_t strides[UO_MAX_RANK][kCount];  // In bytes.

  __device__ __forceinline__ void find(uint64_t index, char* (&places)[kCount]) const {
    for (int k = 0; k < kCount; ++k) places[k] = bases[k];
    int d = 0;
#pragma unroll 1
    for (; d < ndim - 1; ++d) {
      const uint64_t outer = index / shape[d];
      const int64_t at = index - outer * shape[d];
      for (int k = 0; k < kCount; ++k) places[k] += at * strides[d][k];
      index = outer;
    }
    for (int k = 0; k < kCount; ++k) places[k] += static_cast<int64_t>(index) * strides[d][k];
  }
};

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T lanes[kWidth];

  static __device__ __forceinline__ Pack read(const char* place,
                                              [[maybe_unused]] bool is_broadcast) {
    if constexpr (kWidth > 1) {
      if (is_broadcast) {
        Pack pack;
        for (T& lane : pack.lanes) lane = *reinterpret_cast<const T*>(place);
        return pack;
      }
    }
    return *reinterpret_cast<const Pack*>(place);
  }
};

template <class T, int kWidth, int kEach, class Function, size_t... kInput>
__global__ void __launch_bounds__(kBlockThreads)
    element_kernel(const Function function, const Items<sizeof...(kInput) + 1> items) {
  constexpr int kInputs = sizeof...(kInput);
  using V = Vec<Compute<T>>;
  const uint64_t first = uint64_t{blockIdx.x} * (kBlockThreads * kEach) + threadIdx.x;
  // Read everything before writing anything, so that the loads overlap.
  Pack<T, kWidth> inputs[kEach][kInputs];
  char* results[kEach];
#pragma unroll
  for (int turn = 0; turn < kEach; ++turn) {
    if (first + turn * kBlockThreads >= items.size) break;
    char* places[kInputs + 1];
    items.find(first + turn * kBlockThreads, places);
    for (int k = 0; k < kInputs; ++k) {
      inputs[turn][k] = Pack<T, kWidth>::read(places[k], items.strides[0][k] == 0);
    }
    results[turn] = places[kInputs];
  }
#pragma unroll
  for (int turn = 0; turn < kEach; ++turn) {
    if (first + turn * kBlockThreads >= items.size) break;
    Pack<T, kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const V value = function(V(static_cast<Compute<T>>(inputs[turn][kInput].lanes[i]))...);
      result.lanes[i] = value[0];
    }
    *reinterpret_cast<Pack<T, kWidth>*>(results[turn]) = result;
  }
}

template <class T, int kWidth, int kEach, class Function, int kCount, size_t... kInput>
void launch_elements(cudaStream_t stream, const Function& function, const Items<kCount>& items,
                     std::index_sequence<kInput...>) {
  if (items.size == 0) return;
  const uint64_t blocks = (items.size - 1) / (kBlockThreads * kEach) + 1;
  if (blocks > INT32_MAX) fail(UO_VALUE_ERROR, "the result has too many elements for one launch");
  element_kernel<T, kWidth, kEach, Function, kInput...>
      <<<static_cast<unsigned>(blocks), kBlockThreads, 0, stream>>>(function, items);
}

// Splits a call's elements into whole packs and single elements. Either part may be empty.
template <int kCount>
struct Division {
  Items<kCount> packs, singles;

  explicit Division(const Tensor* tensors) : packs{}, singles{} {
    const Tensor& out = tensors[kCount - 1];
    int64_t rank = 0;
    for (int k = 0; k < kCount; ++k) {
      require_dtype_of(out, tensors[k]);
      if (tensors[k].device().type != UO_DEVICE_CUDA) {
        fail(UO_VALUE_ERROR,
             "nvcc compiled this kernel, so for_each_element takes only tensors on a GPU");
      }
      singles.bases[k] = static_cast<char*>(tensors[k].raw_data());
      if (tensors[k].ndim() > rank) rank = tensors[k].ndim();
    }
    const Walk walk(out, 0, rank, tensors, kCount);
    singles.size = walk.size();
    singles.ndim = walk.ndim();
    for (int d = 0; d < walk.ndim(); ++d) {
      singles.shape[d] = walk.length(d);
      for (int k = 0; k < kCount; ++k) singles.strides[d][k] = walk.steps(d)[k];
    }
    if (can_pack(out.element_size())) pack(kPackBytes / out.element_size());
  }

 private:
  // Leftover elements need a second launch. Below this size, packing does not repay that cost.
  static constexpr uint64_t kWorthSplitting = 1 << 20;

  bool can_pack(int64_t element_size) const {
    const bool has_rest = singles.shape[0] * element_size % kPackBytes != 0;
    if (has_rest && (singles.ndim > 1 || singles.size < kWorthSplitting)) return false;
    for (int k = 0; k < kCount; ++k) {
      if (singles.strides[0][k] == 0 && k != kCount - 1) continue;
      uint64_t offsets = reinterpret_cast<uintptr_t>(singles.bases[k]);
      for (int d = 1; d < singles.ndim; ++d) offsets |= singles.strides[d][k];
      if (singles.strides[0][k] != element_size || offsets % kPackBytes != 0) return false;
    }
    return true;
  }

  void pack(int64_t width) {
    packs = singles;
    packs.size /= width;
    packs.shape[0] /= width;
    singles.size %= width;
    for (int k = 0; k < kCount; ++k) {
      packs.strides[0][k] *= width;
      if (singles.size) singles.bases[k] += packs.size * packs.strides[0][k];
    }
  }
};

template <class T, class Function, int kCount>
void run_elements(const Context& context, const Function& function, const Division<kCount>& parts) {
  if (parts.packs.size == 0 && parts.singles.size == 0) return;
  context.launch([function, parts](cudaStream_t stream) {
    const std::make_index_sequence<kCount - 1> inputs;
    launch_elements<T, kPackBytes / sizeof(T), 1>(stream, function, parts.packs, inputs);
    launch_elements<T, 1, kTurns>(stream, function, parts.singles, inputs);
  });
}

template <class...>
constexpr bool kNever = false;

}  // namespace detail

// As on the CPU. `function` is marked UO_ELEMENT, and captures by value.
template <class... T, class Function, class... Tensors>
void for_each_element(const Context& context, Types<T...> types, const Function& function,
                      const Tensors&... tensors) {
  constexpr int kCount = sizeof...(tensors);
  static_assert(kCount >= 2 && kCount <= detail::kMaxOperands, "give 1 to 9 inputs and a result");
  using Parts = detail::Division<kCount>;
  const Tensor all[] = {tensors...};
  dispatch(types, all[kCount - 1].dtype(),
           [&](auto zero) { detail::run_elements<decltype(zero)>(context, function, Parts(all)); });
}

template <class... Anything>
void for_each_row(const Anything&...) {
  static_assert(detail::kNever<Anything...>,
                "for_each_row is for the CPU. On a GPU, launch a kernel with context.launch");
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_CUDA_ELEMENT_DRIVER_H_
