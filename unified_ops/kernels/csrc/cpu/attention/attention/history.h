// The sums of some columns over earlier stretches of keys, kept in double.
//
// In a long context one key may have a far larger weight than all others. If the small terms were
// added to a float that holds the large one, rounding would lose them.
#ifndef UNIFIED_OPS_CPU_ATTENTION_HISTORY_H_
#define UNIFIED_OPS_CPU_ATTENTION_HISTORY_H_

#include <vector>

#include "problem.h"

namespace {

// A column's online softmax: its sums of `width` values, `step` apart, and the sum of its weights.
template <class C>
struct Running {
  C* sums;
  int64_t step;
  C peak;
  C& total;
};

template <class C>
class History {
 public:
  History(int64_t columns, int64_t width) : columns_(columns), width_(width) {}

  void clear() { entries_.clear(); }

  // Moves the column's running sums into the history, and sets them to zero.
  void take(int64_t column, Running<C> from) {
    entries_.resize(columns_ * (width_ + 2));
    double *const sums = sums_of(column), &total = sums[width_], &peak = sums[width_ + 1];
    const double fade = total == 0 ? 1 : __builtin_exp(peak - from.peak);
    for (int64_t d = 0; d < width_; ++d) {
      sums[d] = sums[d] * fade + std::exchange(from.sums[d * from.step], C{});
    }
    total = total * fade + std::exchange(from.total, C{});
    peak = from.peak;
  }

  // Adds the history back to the column's running sums.
  void restore(int64_t column, Running<C> to) {
    if (entries_.empty()) return;
    take(column, to);
    const double* const sums = sums_of(column);
    for (int64_t d = 0; d < width_; ++d) to.sums[d * to.step] = sums[d];
    to.total = sums[width_];
  }

 private:
  double* sums_of(int64_t column) { return entries_.data() + column * (width_ + 2); }

  int64_t columns_, width_;
  std::vector<double> entries_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_HISTORY_H_
