// Reducing each row during the last pass over the row before it.
//
// Reducing a row and then mapping it leaves memory idle in one pass, and the arithmetic units idle
// in the other. One loop for both keeps both busy, and gives bit-identical results.
#ifndef UNIFIED_OPS_CPU_LOOKAHEAD_H_
#define UNIFIED_OPS_CPU_LOOKAHEAD_H_

#include <unified_ops/kernel.h>

namespace {

// A row function may take a Lookahead& as its first parameter. `Reduction` must have a type
// `Result`, and a loop `over(x, work, rows...)` that reduces x and also calls `work(vectors of the
// rows...)`.
template <class Reduction>
class Lookahead {
 public:
  using Result = typename Reduction::Result;

  // For `rows` rows of the first tensor that are `step` bytes apart.
  explicit Lookahead(int64_t rows = 1, int64_t step = 0) : left_(rows), step_(step) {}

  // Returns the reduction of x, the first tensor's row. Call it exactly once for each row.
  template <class T>
  UO_INLINE Result reduce(uo::Row<const T> x) {
    --left_;
    return std::exchange(known_, false) ? next_ : Reduction::over(x.without_prefetch(), [] {});
  }

  // uo::map(work, rows...). It also reduces the row after x, if there is one.
  template <class T, class Work, class... Rows>
  UO_INLINE void map(uo::Row<const T> x, Work work, Rows... rows) {
    if (left_ == 0) return uo::map(work, rows...);
    const T* data = reinterpret_cast<const T*>(reinterpret_cast<const char*>(x.data()) + step_);
    const bool adjoins = data == x.data() + x.size();
    const int64_t ahead = adjoins ? uo::detail::kPrefetchBytes / int64_t{sizeof(T)} : x.ahead();
    next_ = Reduction::over(uo::Row<const T>(data, x.size(), ahead), work, rows...);
    known_ = true;
  }

 private:
  int64_t left_, step_;
  bool known_ = false;
  Result next_{};
};

}  // namespace

template <class Reduction, class... P>
struct uo::detail::RowFunction<void (*)(Lookahead<Reduction>&, P...)>
    : RowFunction<void (*)(P...)> {
  template <class Function>
  __attribute__((flatten)) static void loop(const void* erased, const RowRun& run, int64_t rows) {
    const Function function = *static_cast<const Function*>(erased);
    Lookahead<Reduction> lookahead(rows, run.step[0]);
    RowFunction<void (*)(P...)>::call([&](P... each) { function(lookahead, each...); }, run, rows,
                                      std::index_sequence_for<P...>{});
  }
};

#endif  // UNIFIED_OPS_CPU_LOOKAHEAD_H_
