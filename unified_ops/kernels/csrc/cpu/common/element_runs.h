// `for_each_run`: an element-wise loop that writes several tensors, or mixes dtypes. The element
// driver does neither, and the row driver cannot write a tensor that has gaps.
#ifndef UNIFIED_OPS_CPU_ELEMENT_RUNS_H_
#define UNIFIED_OPS_CPU_ELEMENT_RUNS_H_

#include <unified_ops/kernel.h>

#include <tuple>

namespace {

// Tensors of one shape, with their dimensions sorted by the strides of the first. So if all are
// transposed alike, as a channels-last weight and its moments are, they are one dense run.
template <int kCount>
uo::detail::Walk walk_in_memory_order(const uo::Tensor (&tensors)[kCount]) {
  const int rank = static_cast<int>(tensors[0].ndim());
  int order[UO_MAX_RANK];
  for (int d = 0; d < rank; ++d) {
    int at = d;
    for (; at > 0 && tensors[0].stride(order[at - 1]) < tensors[0].stride(d); --at) {
      order[at] = order[at - 1];
    }
    order[at] = d;
  }
  int64_t shape[UO_MAX_RANK], strides[kCount][UO_MAX_RANK];
  for (int d = 0; d < rank; ++d) shape[d] = tensors[0].size(order[d]);
  std::array<UoTensor, kCount> sorted;
  for (int k = 0; k < kCount; ++k) {
    for (int d = 0; d < rank; ++d) strides[k][d] = tensors[k].stride(order[d]);
    sorted[k] = *tensors[k].raw();
    sorted[k].shape = shape;
    sorted[k].strides = strides[k];
  }
  const auto walk = [rank](const auto&... each) {
    const uo::Tensor views[] = {uo::Tensor(&each)...};
    return uo::detail::Walk(views[0], 0, rank, views, kCount);
  };
  return std::apply(walk, sorted);
}

// Calls the loop on one run at a time. A tensor with gaps goes through a dense chunk.
template <int kCount>
class RunLoop {
 public:
  RunLoop(uo::detail::RowLoop loop, const void* function, const uo::detail::RowOperand* operands,
          const int64_t* steps)
      : loop_(loop), function_(function), operands_(operands), steps_(steps) {
    for (int k = 0; k < kCount; ++k) {
      has_gaps_ = has_gaps_ || steps[k] != size(k);
      run_.ahead[k] = steps[k] == size(k) ? kAheadBytes / size(k) : 0;
    }
  }

  void operator()(char* const* pointers, int64_t length) {
    const int64_t most = has_gaps_ ? kChunk : length;
    for (int64_t at = 0; at < length; at += most) {
      const int64_t count = length - at < most ? length - at : most;
      for (int k = 0; k < kCount; ++k) {
        char* place = pointers[k] + at * steps_[k];
        run_.width[k] = count;
        run_.data[k] = steps_[k] == size(k) ? place : chunks_[k];
        if (steps_[k] == size(k)) continue;
        uo::detail::copy_strided(chunks_[k], size(k), place, steps_[k], count, size(k));
      }
      loop_(function_, run_, 1);
      for (int k = 0; k < kCount; ++k) {
        if (steps_[k] == size(k) || operands_[k].role != uo::detail::RowOperand::kOutput) continue;
        char* place = pointers[k] + at * steps_[k];
        uo::detail::copy_strided(place, steps_[k], chunks_[k], size(k), count, size(k));
      }
    }
  }

 private:
  static constexpr int64_t kChunk = 256;
  // Half the usual distance for prefetching, which is faster when there are four or five streams.
  static constexpr int64_t kAheadBytes = uo::detail::kPrefetchBytes / 2;

  int64_t size(int k) const { return UO_DTYPE_BITS(operands_[k].dtype) / 8; }

  uo::detail::RowLoop loop_;
  const void* function_;
  const uo::detail::RowOperand* operands_;
  const int64_t* steps_;
  bool has_gaps_ = false;
  uo::detail::RowRun run_{};
  alignas(64) char chunks_[kCount][kChunk * sizeof(double)];
};

template <int kCount>
__attribute__((noinline)) void run_in_parallel(const uo::Context& context, uo::detail::RowLoop loop,
                                               const void* function,
                                               const uo::detail::RowOperand* operands,
                                               const uo::Tensor (&tensors)[kCount]) {
  char* bases[kCount];
  for (int k = 0; k < kCount; ++k) {
    if (tensors[k].dtype() != operands[k].dtype || tensors[k].numel() != tensors[0].numel()) {
      uo::fail(UO_TYPE_ERROR,
               "the kernel got a tensor of another dtype or size than it loops over");
    }
    bases[k] = static_cast<char*>(tensors[k].raw_data());
  }
  const uo::detail::Walk walk = walk_in_memory_order(tensors);
  constexpr int64_t kBlock = 128;  // Each thread then starts on a cache line, if the tensor does.
  const auto body = [&](int64_t begin, int64_t end) {
    RunLoop<kCount> each_run(loop, function, operands, walk.steps());
    walk.runs(bases, begin * kBlock, end * kBlock < walk.size() ? end * kBlock : walk.size(),
              [&](char* const* pointers, int64_t length) { each_run(pointers, length); });
  };
  uo::detail::balanced_for(context, uo::ceil_div(walk.size(), kBlock), kBlock, body);
}

// Calls `function` on dense runs that together cover tensors of one shape and any strides. It takes
// a uo::Row<const T> for an input. It takes a uo::Row<T> for a tensor that it writes, and that row
// holds the tensor's old values. The first tensor should be one that is written.
template <class Function, class... Tensors>
void for_each_run(const uo::Context& context, const Function& function, const Tensors&... tensors) {
  using Parameters = uo::detail::RowFunction<Function>;
  static_assert(Parameters::kCount == sizeof...(tensors), "give one tensor for each row");
  const uo::Tensor all[] = {tensors...};
  run_in_parallel(context, Parameters::template loop<Function>, &function, Parameters::kOperands,
                  all);
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_ELEMENT_RUNS_H_
