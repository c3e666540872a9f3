// `for_each_row`: a row function run over tensors of any strides, with scratch and sums over rows.
#ifndef UNIFIED_OPS_KERNEL_ROW_DRIVER_H_
#define UNIFIED_OPS_KERNEL_ROW_DRIVER_H_

#include <unified_ops/kernel/element_driver.h>
#include <unified_ops/kernel/math.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {

// A sum over all rows, such as a weight's gradient. A row function adds its row's part to it.
template <class T>
struct Total : Scratch<T> {
  using Scratch<T>::Scratch;
};

namespace detail {

// One parameter of a row function.
struct RowOperand {
  enum Role { kInput, kOutput, kTotal, kScratch } role;
  UoDType dtype;
  // For a Total: adds a partial sum to the result. `lost` carries the rounding error (Kahan).
  void (*add)(char* partial, char* lost, char* result, int64_t width);
};

// Some consecutive rows, for each parameter.
struct RowRun {
  char* data[kMaxOperands];
  int64_t step[kMaxOperands];  // Bytes to the next row.
  int64_t width[kMaxOperands];
  int64_t ahead[kMaxOperands];
  bool streams;
};

using RowLoop = void (*)(const void* function, const RowRun& run, int64_t rows);

template <class P>
struct RowParameter {
  static_assert(sizeof(P) == 0,
                "a row function takes uo::Row, uo::Sink, uo::Total and uo::Scratch");
};

template <class T>
struct RowParameter<Row<T>> {
  static constexpr RowOperand kOperand{
      std::is_const_v<T> ? RowOperand::kInput : RowOperand::kOutput, dtype_of<T>(), nullptr};
  static UO_INLINE Row<T> make(char* data, int64_t width, int64_t ahead, bool) {
    return {reinterpret_cast<T*>(data), width, ahead};
  }
};

template <class T>
struct RowParameter<Sink<T>> {
  static constexpr RowOperand kOperand{RowOperand::kOutput, dtype_of<T>(), nullptr};
  static UO_INLINE Sink<T> make(char* data, int64_t width, int64_t ahead, bool streams) {
    return {{reinterpret_cast<T*>(data), width, ahead}, streams};
  }
};

template <class T>
struct RowParameter<Scratch<T>> {
  static constexpr RowOperand kOperand{RowOperand::kScratch, dtype_of<Compute<T>>(), nullptr};
  static UO_INLINE Scratch<T> make(char* data, int64_t width, int64_t, bool) {
    return {reinterpret_cast<Compute<T>*>(data), width};
  }
};

template <class T>
struct RowParameter<Total<T>> {
  static UO_INLINE Total<T> make(char* data, int64_t width, int64_t, bool) {
    return {reinterpret_cast<Compute<T>*>(data), width};
  }
  static void add(char* partial, char* lost, char* result, int64_t width) {
    const Row<Compute<T>> sum(reinterpret_cast<Compute<T>*>(result), width);
    map([](auto share, auto& lost, auto before,
           auto& after) { add_carrying(after = before, lost, share); },
        unchanged(make(partial, width, 0, false)), make(lost, width, 0, false), sum.as_input(),
        sum);
  }
  static constexpr RowOperand kOperand{RowOperand::kTotal, dtype_of<Compute<T>>(), add};
};

// The parameters of a function or a lambda.
template <class Function>
struct RowFunction : RowFunction<decltype(&Function::operator())> {};

template <class Class, class... P>
struct RowFunction<void (Class::*)(P...) const> : RowFunction<void (*)(P...)> {};

template <class... P>
struct RowFunction<void (*)(P...)> {
  static constexpr int kCount = sizeof...(P);
  static constexpr RowOperand kOperands[] = {RowParameter<std::decay_t<P>>::kOperand...};
  static constexpr int kScratchRows =
      ((RowParameter<std::decay_t<P>>::kOperand.role == RowOperand::kScratch) + ...);

  template <class Function>
  __attribute__((flatten)) static void loop(const void* function, const RowRun& run, int64_t rows) {
    call(*static_cast<const Function*>(function), run, rows, std::index_sequence_for<P...>{});
  }

  template <class Function, size_t... k>
  static UO_INLINE void call(const Function& function, const RowRun& run, int64_t rows,
                             std::index_sequence<k...>) {
    // Local copies, so the compiler knows that the function's stores cannot change them.
    char* data[] = {run.data[k]...};
    const int64_t step[] = {run.step[k]...}, width[] = {run.width[k]...},
                  ahead[] = {run.ahead[k]...};
    for (const bool streams = run.streams; rows > 0; --rows) {
      function(RowParameter<std::decay_t<P>>::make(data[k], width[k], ahead[k], streams)...);
      if (rows > 1) ((data[k] += step[k]), ...);
    }
  }
};

class RowDriver {
 public:
  RowDriver(RowLoop loop, const void* function, const RowOperand* operands, int num_operands,
            int64_t row_dims, const Tensor* tensors, int num_tensors)
      : loop_(loop),
        function_(function),
        operands_(operands),
        num_operands_(num_operands),
        row_dims_(row_dims),
        tensors_(tensors),
        num_tensors_(num_tensors),
        rows_(tensors[0], row_dims, highest_rank(tensors, num_tensors), tensors, num_tensors) {
    for (int k = 0; k < num_operands; ++k) {
      k < num_tensors ? describe_tensor(k) : describe_scratch(k);
      const RowOperand::Role role = operands[k].role;
      if (role == RowOperand::kTotal) reserve(k, total_bytes_);
      if (role == RowOperand::kScratch || gathered_[k]) reserve(k, scratch_bytes_);
    }
  }

  void run(const Context& context) {
    first_.streams = context.should_stream(bytes_of(tensors_, num_tensors_));
    if (total_bytes_) return run_with_totals(context);
    balanced_for(context, rows_.size(), first_.width[0],
                 [this](int64_t begin, int64_t end) { run_rows(begin, end, nullptr); });
  }

 private:
  static int64_t highest_rank(const Tensor* tensors, int count) {
    int64_t rank = 0;
    for (int k = 0; k < count; ++k) rank = tensors[k].ndim() > rank ? tensors[k].ndim() : rank;
    return rank;
  }

  int64_t element_size(int k) const { return UO_DTYPE_BITS(operands_[k].dtype) / 8; }
  Walk within_row(int k) const { return Walk(tensors_[k], 0, row_dims_, &tensors_[k], 1); }

  void describe_tensor(int k) {
    const Tensor& tensor = tensors_[k];
    require_host_memory(tensor);
    if (tensor.dtype() != operands_[k].dtype) {
      fail(UO_TYPE_ERROR, "the kernel asked for rows of %s from a tensor of %s",
           dtype_name(operands_[k].dtype), dtype_name(tensor.dtype()));
    }
    int64_t width = 1;
    for (int64_t d = 0; d < row_dims_; ++d) width *= Walk::extent(tensor, d);
    gathered_[k] = !tensor.is_dense() && !within_row(k).is_dense(0, element_size(k));
    const int64_t rows = operands_[k].role == RowOperand::kTotal ? 1 : rows_.size();
    if (operands_[k].role != RowOperand::kInput &&
        (gathered_[k] || tensor.numel() != rows * width)) {
      fail(UO_VALUE_ERROR, "the kernel wrote rows of a tensor that is broadcast or has gaps");
    }
    const int64_t step = rows_.steps()[k];
    first_.data[k] = static_cast<char*>(tensor.raw_data());
    first_.step[k] = step;
    first_.width[k] = width;
    // A result is dense and written in one pass. Prefetching a whole row ahead would waste cache.
    const int64_t ahead = operands_[k].role == RowOperand::kOutput
                              ? kPrefetchBytes
                              : bytes_ahead(step, width * element_size(k));
    first_.ahead[k] = gathered_[k] ? 0 : ahead / element_size(k);
  }

  void describe_scratch(int k) {
    gathered_[k] = false;
    first_.data[k] = nullptr;
    first_.step[k] = first_.ahead[k] = 0;
    first_.width[k] = first_.width[0];
  }

  // The prefetch distance for an input. A function makes several passes over its row, so a later
  // row is prefetched meanwhile.
  static int64_t bytes_ahead(int64_t step, int64_t row_bytes) {
    constexpr int64_t kCachedBytes = 128 << 10;
    if (row_bytes > kCachedBytes) return kPrefetchBytes;
    return row_bytes ? step * ceil_div(kPrefetchBytes, row_bytes) : 0;
  }

  void reserve(int k, int64_t& bytes) {
    offset_[k] = bytes;
    bytes += ceil_div(Scratch<float>::capacity(first_.width[k]) * element_size(k), 64) * 64;
  }

  void gather(int k, char* from, char* to) const {
    const Walk walk = within_row(k);
    walk.runs(&from, 0, walk.size(), [&](char* const* source, int64_t length) {
      copy_strided(to, element_size(k), source[0], walk.steps()[0], length, element_size(k));
      to += length * element_size(k);
    });
  }

  __attribute__((noinline)) void run_rows(int64_t begin, int64_t end, char* totals) const {
    const Buffer<char> scratch(scratch_bytes_);
    const Streaming streaming(first_.streams);
    RowRun run = first_;
    char* held[kMaxOperands] = {};  // The row that each gathered operand's scratch holds.
    bool singly = false;
    for (int k = 0; k < num_operands_; ++k) {
      if (operands_[k].role == RowOperand::kTotal && totals) run.data[k] = totals + offset_[k];
      if (operands_[k].role == RowOperand::kScratch || gathered_[k]) {
        run.data[k] = scratch.data() + offset_[k];
        singly = singly || run.step[k] != 0;
      }
    }
    rows_.runs(first_.data, begin, end, [&](char* const* pointers, int64_t length) {
      for (int64_t row = 0; row < length; row += singly ? 1 : length) {
        for (int k = 0; k < num_tensors_; ++k) {
          char* place = pointers[k] + row * run.step[k];
          if (gathered_[k]) {
            if (held[k] != place) gather(k, held[k] = place, run.data[k]);
          } else if (operands_[k].role != RowOperand::kTotal) {
            run.data[k] = place;
          }
        }
        loop_(function_, run, singly ? 1 : length);
      }
    });
  }

  // Rows are summed in blocks whose size depends only on the shape, and the blocks are added to the
  // result in order. So the result is bit-identical for any number of threads. Each thread takes
  // only a few blocks at a time, which limits its scratch to one row or 16 KiB, whichever is
  // larger.
  void run_with_totals(const Context& context) const {
    const int64_t rows = rows_.size();
    // With this block size, the rounding errors in all blocks add up to less than the result's own.
    const int64_t block = rows > 1024 ? static_cast<int64_t>(__builtin_sqrt(rows)) : 32;
    const int64_t blocks = ceil_div(rows, block);
    const int64_t each = total_bytes_ < 16384 ? 16384 / total_bytes_ : 1;
    const int64_t most = each * threads_for(context, blocks, block * first_.width[0]);
    const int64_t wave = most < blocks ? most : blocks;
    const Buffer<char> partials((wave + 1) * total_bytes_);
    char* const lost = partials.data() + wave * total_bytes_;
    __builtin_memset(lost, 0, total_bytes_);
    each_total(
        [&](int k) { __builtin_memset(first_.data[k], 0, first_.width[k] * element_size(k)); });
    for (int64_t done = 0; done < blocks; done += wave) {
      const int64_t count = blocks - done < wave ? blocks - done : wave;
      parallel_for(context, count, block * first_.width[0], [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          char* partial = partials.data() + i * total_bytes_;
          __builtin_memset(partial, 0, total_bytes_);
          const int64_t start = (done + i) * block;
          run_rows(start, start + block < rows ? start + block : rows, partial);
        }
      });
      for (int64_t i = 0; i < count; ++i) {
        char* partial = partials.data() + i * total_bytes_;
        each_total([&](int k) {
          operands_[k].add(partial + offset_[k], lost + offset_[k], first_.data[k],
                           first_.width[k]);
        });
      }
    }
  }

  template <class Visit>
  void each_total(Visit visit) const {
    for (int k = 0; k < num_tensors_; ++k) {
      if (operands_[k].role == RowOperand::kTotal && first_.width[k]) visit(k);
    }
  }

  RowLoop loop_;
  const void* function_;
  const RowOperand* operands_;
  int num_operands_;
  int64_t row_dims_;
  const Tensor* tensors_;
  int num_tensors_;
  Walk rows_;
  RowRun first_{};
  bool gathered_[kMaxOperands];
  int64_t offset_[kMaxOperands];  // Into a thread's scratch, or into a block's partial sums.
  int64_t scratch_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

// A template for the same reason as run_elements.
template <class = void>
__attribute__((noinline)) void run_row_driver(const Context& context, RowLoop loop,
                                              const void* function, const RowOperand* operands,
                                              int num_operands, int64_t row_dims,
                                              const Tensor* tensors, int num_tensors) {
  RowDriver(loop, function, operands, num_operands, row_dims, tensors, num_tensors).run(context);
}

#ifdef UO_EXTERN_DRIVERS
extern template void run_row_driver(const Context&, RowLoop, const void*, const RowOperand*, int,
                                    int64_t, const Tensor*, int);
#endif

}  // namespace detail

// Calls `function` for each row of the first tensor, with the matching row of every tensor. A row
// is the last `row_dims` dimensions of a tensor, and its length may differ between tensors. The
// leading dimensions are broadcast to the first tensor's. Each parameter's type says what it gets:
//
//   uo::Row<const T>   a dense row of an input, whatever its strides
//   uo::Row<T>         a row of a result
//   uo::Sink<T>        the same, but faster in a large call if the function never reads it back
//   uo::Total<T>       a sum over all rows, for a result that is one row of uo::Compute<T>
//   uo::Scratch<T>     after those of the tensors: this thread's own row, as long as the first
template <class Function, class... Tensors>
void for_each_row(const Context& context, int64_t row_dims, Function function,
                  const Tensors&... tensors) {
  using Parameters = detail::RowFunction<Function>;
  static_assert(Parameters::kCount == sizeof...(tensors) + Parameters::kScratchRows,
                "a row function takes one row for each tensor, then any uo::Scratch");
  static_assert(Parameters::kCount <= detail::kMaxOperands, "a row function takes up to 10 rows");
  const Tensor all[] = {tensors...};
  detail::run_row_driver(context, Parameters::template loop<Function>, &function,
                         Parameters::kOperands, Parameters::kCount, row_dims, all,
                         sizeof...(tensors));
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_KERNEL_ROW_DRIVER_H_
