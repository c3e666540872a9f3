// `for_each_element`: an element function run over tensors of any dtype, strides and broadcasting.
#ifndef UNIFIED_OPS_KERNEL_ELEMENT_DRIVER_H_
#define UNIFIED_OPS_KERNEL_ELEMENT_DRIVER_H_

#include <unified_ops/kernel/parallel.h>
#include <unified_ops/kernel/row.h>
#include <unified_ops/kernel/tuning.h>
#include <unified_ops/kernel/walk.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

// How a loop traverses a run of elements.
enum class Pass {
  kPlain,
  // Alternates between four parts of the run, so that more lines are being fetched from the
  // last-level cache at once.
  kInterleaved,
  kStreaming  // Its stores bypass the cache.
};

// Runs the function over dense runs: those of the inputs, then that of the result.
using ElementLoop = void (*)(const void* function, char* const* pointers, int64_t length, Pass);

template <class T, class Function, size_t... kInput>
void element_loop(const void* erased, char* const* pointers, int64_t length, Pass pass) {
  constexpr int64_t kTurn = 512 / sizeof(T), kParts = 4;
  const int64_t ahead =
      (pass == Pass::kStreaming ? kPrefetchBytes : cached_prefetch_bytes()) / sizeof(T);
  // On a Zen 3, several streams of wide elements keep the core busy, and prefetching only
  // slows them down. A Xeon needs the prefetch.
  constexpr bool kPrefetches = UO_ISA == 2 || sizeof...(kInput) == 1 || sizeof(T) <= 2;
  const Function function = *static_cast<const Function*>(erased);
  const T* const inputs[] = {reinterpret_cast<const T*>(pointers[kInput])...};
  T* const result = reinterpret_cast<T*>(pointers[sizeof...(kInput)]);
  const int64_t rounds = pass == Pass::kInterleaved ? length / (kParts * kTurn) : 0;
  // The last turn takes all that is left.
  for (int64_t turn = 0, last = rounds * kParts; turn <= last; ++turn) {
    const int64_t at = (turn < last ? turn % kParts * rounds + turn / kParts : last) * kTurn;
    const int64_t count = turn < last ? kTurn : length - at;
    map([function](auto& out, auto... each) { out = function(each...); },
        Sink<T, kPrefetches>({result + at, count, ahead}, pass == Pass::kStreaming),
        Row<const T, kPrefetches>(inputs[kInput] + at, count, ahead)...);
  }
}

template <class T, class Function, size_t... kInput>
constexpr ElementLoop element_loop_for(std::index_sequence<kInput...>) {
  return element_loop<T, Function, kInput...>;
}

// Runs a dense loop on strided or broadcast tensors, by copying them through small dense chunks.
class ChunkedLoop {
 public:
  ChunkedLoop(ElementLoop loop, const void* function, const int64_t* steps, int count, int64_t size)
      : loop_(loop), function_(function), steps_(steps), count_(count), size_(size) {}

  void operator()(char* const* pointers, int64_t length) {
    const int out = count_ - 1;
    const int64_t most = kChunkBytes / size_;
    for (int64_t at = 0; at < length; at += most) {
      const int64_t count = length - at < most ? length - at : most;
      char* dense[kMaxOperands];
      for (int k = 0; k < count_; ++k) {
        char* place = pointers[k] + at * steps_[k];
        dense[k] = steps_[k] == size_ ? place : chunks_[k];
        // A broadcast value stays in its chunk for the whole run.
        if (k != out && steps_[k] != size_ && (steps_[k] != 0 || at == 0)) {
          copy_strided(chunks_[k], size_, place, steps_[k], count, size_);
        }
      }
      loop_(function_, dense, count, Pass::kPlain);
      if (steps_[out] != size_) {
        copy_strided(pointers[out] + at * steps_[out], steps_[out], chunks_[out], size_, count,
                     size_);
      }
    }
  }

 private:
  static constexpr int64_t kChunkBytes = 2048;
  ElementLoop loop_;
  const void* function_;
  const int64_t* steps_;
  int count_;
  int64_t size_;
  alignas(64) char chunks_[kMaxOperands][kChunkBytes];
};

inline int64_t bytes_of(const Tensor* tensors, int count) {
  int64_t bytes = 0;
  for (int k = 0; k < count; ++k) bytes += tensors[k].numel() * tensors[k].element_size();
  return bytes;
}

inline Pass choose_pass(const Context& context, const Tensor* tensors, int count) {
  const int64_t bytes = bytes_of(tensors, count);
  if (bytes < kInnerCacheBytes && !context.should_stream(bytes)) return Pass::kPlain;
  const Pass cached = interleaves() ? Pass::kInterleaved : Pass::kPlain;
  const Tensor& out = tensors[count - 1];
  for (int k = 0; k < count - 1; ++k) {
    if (tensors[k].raw_data() != out.raw_data()) continue;
    // An in-place result has just been read, so it is in the cache and streaming gains nothing.
    const bool from_memory = context.should_stream(bytes - bytes_of(&out, 1));
    return from_memory ? Pass::kPlain : cached;
  }
  return context.should_stream(bytes) ? Pass::kStreaming : cached;
}

inline bool is_dense_like(const Tensor& tensor, const Tensor& other) {
  bool same = tensor.ndim() == other.ndim();
  for (int d = 0; same && d < other.ndim(); ++d) same = tensor.shape()[d] == other.shape()[d];
  return same && tensor.is_dense();
}

// This is a template only so that it can be declared `extern` below.
template <class = void>
__attribute__((noinline)) void run_elements(const Context& context, ElementLoop loop,
                                            const void* function, const Tensor* tensors,
                                            int count) {
  const Tensor& out = tensors[count - 1];
  const int64_t size = out.element_size();
  char* bases[kMaxOperands];
  int64_t rank = 0;
  bool is_one_run = true;
  for (int k = 0; k < count; ++k) {
    require_dtype_of(out, tensors[k]);
    require_host_memory(tensors[k]);
    bases[k] = static_cast<char*>(tensors[k].raw_data());
    if (tensors[k].ndim() > rank) rank = tensors[k].ndim();
    is_one_run = is_one_run && is_dense_like(tensors[k], out);
  }
  const Pass pass = choose_pass(context, tensors, count);
  // A store that crosses a cache line costs more than such a load, and cannot stream. So a long run
  // first handles the elements before the result's first line boundary, and then the rest.
  const auto run_dense = [&](char* const* pointers, int64_t length) {
    const int64_t head = bytes_to_line(pointers[count - 1]);
    if (head == 0 || head % size != 0 || length * size < 64 * kLineBytes) {
      return loop(function, pointers, length, pass);
    }
    loop(function, pointers, head / size, Pass::kPlain);
    char* rest[kMaxOperands];
    for (int k = 0; k < count; ++k) rest[k] = pointers[k] + head;
    loop(function, rest, length - head / size, pass);
  };
  // In a small call, setting up the walk would take as long as the loop.
  if (is_one_run && pass == Pass::kPlain && threads_for(context, out.numel(), 1) == 1) {
    return out.numel() ? run_dense(bases, out.numel()) : void();
  }

  const Walk walk(out, 0, rank, tensors, count);
  bool dense = true;
  for (int k = 0; k < count; ++k) dense = dense && walk.steps()[k] == size;

  // Each thread's range starts with the same alignment as the tensor.
  constexpr int64_t kBlock = 128;
  balanced_for(context, ceil_div(walk.size(), kBlock), kBlock, [&](int64_t begin, int64_t end) {
    const Streaming streaming(pass == Pass::kStreaming);
    ChunkedLoop chunked(loop, function, walk.steps(), count, size);
    walk.runs(bases, begin * kBlock, end * kBlock < walk.size() ? end * kBlock : walk.size(),
              [&](char* const* pointers, int64_t length) {
                dense ? run_dense(pointers, length) : chunked(pointers, length);
              });
  });
}

// The driver takes as long to compile as a small kernel. So the built-in kernels share one
// instantiation, in cpu/common/drivers.cpp.
#ifdef UO_EXTERN_DRIVERS
extern template void run_elements(const Context&, ElementLoop, const void*, const Tensor*, int);
#endif

}  // namespace detail

// Sets the last tensor to `function(vectors of the others...)`. The inputs are broadcast to its
// shape. All tensors must have the same dtype, one of `types`. For an in-place op, the last tensor
// may also be an input.
//
//   uo::for_each_element(context, uo::kFloats, [](auto x, auto y) { return x * y; }, x, y, out);
template <class... T, class Function, class... Tensors>
void for_each_element(const Context& context, Types<T...> types, const Function& function,
                      const Tensors&... tensors) {
  constexpr int kCount = sizeof...(tensors);
  static_assert(kCount >= 2 && kCount <= detail::kMaxOperands, "give 1 to 9 inputs and a result");
  const Tensor all[] = {tensors...};
  detail::ElementLoop loop = nullptr;
  const std::make_index_sequence<kCount - 1> inputs;  // GCC 9 crashes on this inside the lambda.
  dispatch(types, all[kCount - 1].dtype(),
           [&](auto zero) { loop = detail::element_loop_for<decltype(zero), Function>(inputs); });
  detail::run_elements(context, loop, &function, all, kCount);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_ELEMENT_DRIVER_H_
