// The loss of a linear layer's logits, and its gradients, for one batch of rows.
//
// The classes are taken a chunk at a time, and the threads share the blocks of each chunk. Logits
// are held transposed, as [classes, rows], so a vector has one lane for each of several rows and no
// sum runs across lanes. One task adds up each sum in a fixed order, so no result depends on the
// number of threads.
#ifndef UNIFIED_OPS_CPU_TRAINING_LINEAR_LOSS_H_
#define UNIFIED_OPS_CPU_TRAINING_LINEAR_LOSS_H_

#include <atomic>
#include <vector>

#include "panels.h"
#include "targets.h"

namespace {

using uo::ceil_div;
using uo::Matrix;

// A row of `x` that is not ignored.
template <class C>
struct KeptRow {
  int64_t index, target;
  C lse = 0;
  C loss = 0;       // Written by `forward`, as `lse` is.
  C grad_loss = 1;  // Read by `backward`, as `lse` is.
};

template <class C>
class LinearLoss {
  using V = uo::Vec<C>;
  static constexpr int64_t kSide = uo::kLanes<C>, kWidth = Panels<C>::kWidth;

 public:
  // There must be at least one row. A gradient that is not needed is an empty Matrix.
  LinearLoss(const uo::Context& context, Matrix x, Matrix weight, double softcap, Matrix grad_x,
             Matrix grad_weight, std::vector<KeptRow<C>>& rows)
      : context_(context),
        x_(x),
        weight_(weight),
        grad_x_(grad_x),
        grad_weight_(grad_weight),
        softcap_(softcap),
        rows_(rows.data()),
        count_(rows.size()),
        width_(x.columns),
        classes_(weight.rows),
        chunk_(std::clamp<int64_t>(kChunkLogits / (count_ * kBlock), 1, 8) * kBlock) {
    const int64_t chunk = std::min(chunk_, classes_);
    threads_ = uo::threads_for(
        context,
        ceil_div(count_, kBlock) * ceil_div(classes_, kBlock) * ceil_div(width_ + 1, kBlock),
        std::min(count_ + 8, kBlock) * kBlock);
    scratch_ = allocate(kBlock, threads_ * kBlock);
    weights_ = allocate(chunk, width_);
    x_transposed_ = allocate(width_, count_);
    if (grad_weight) x_packed_ = allocate(count_, width_);
    if (grad_x) {
      weights_transposed_ = allocate(width_, chunk);
      grad_x_transposed_ = allocate(width_, count_);
    }
    if (grad_x || grad_weight) logits_ = allocate(chunk, count_);
    pack_rows();
  }

  // Sets `loss` and `lse` of each row.
  void forward() {
    const int64_t padded = uo::detail::round_up(count_, kWidth);
    // For each block of the chunk's classes and each row, as in a RunningSum.
    std::vector<C> peaks(chunk_ / kBlock * padded), totals(peaks.size());
    std::vector<RunningSum<C>> sums(count_);
    std::vector<C> picked(count_);
    for (int64_t first = 0; first < classes_; first += chunk_) {
      const int64_t size = std::min(chunk_, classes_ - first);
      load_weights(first, size, /*transposes=*/false);
      for_each_block(size, count_, [&](int64_t from, int64_t row, Panels<C> scratch) {
        const Panels<C> logits = scratch.part(0, 0, size - from, count_ - row);
        compute_logits(from, row, logits);
        const int64_t at = from / kBlock * padded + row;
        sum_powers(logits, &peaks[at], &totals[at]);
        for (int64_t i = 0; i < logits.columns; ++i) {
          const int64_t place = rows_[row + i].target - first - from;
          if (place >= 0 && place < logits.rows) picked[row + i] = *logits.at(place, i);
        }
      });
      for (int64_t at = 0; at < ceil_div(size, kBlock) * padded; at += padded) {
        add_sums(&peaks[at], &totals[at], sums);
      }
    }
    for (int64_t i = 0; i < count_; ++i) {
      rows_[i].lse = sums[i].lse();
      rows_[i].loss = sums[i].loss(picked[i]);
    }
  }

  // Writes the batch's rows of `grad_x`, and all of `grad_weight`.
  void backward() {
    for (int64_t first = 0; first < classes_; first += chunk_) {
      const int64_t size = std::min(chunk_, classes_ - first);
      load_weights(first, size, /*transposes=*/bool(grad_x_));
      const Panels<C> slopes = logits_.part(0, 0, size, count_);
      for_each_block(size, count_, [&](int64_t from, int64_t row, Panels<C>) {
        compute_logits(from, row, slopes.block(from, row));
        differentiate(slopes.block(from, row), first + from, row);
      });
      add_to_gradients(slopes, first);
    }
    if (!grad_x_) return;
    for_each_block(count_, width_, [&](int64_t row, int64_t column, Panels<C> scratch) {
      const Panels<C> block = scratch.part(0, 0, count_ - row, width_ - column);
      transpose(grad_x_transposed_.block(column, row), block);
      unpack(block, grad_x_, [&](int64_t i) { return rows_[row + i].index; }, column);
    });
  }

 private:
  // A chunk has at most this many logits, unless it is one block of classes.
  static constexpr int64_t kChunkLogits = 1 << 22;

  Panels<C> allocate(int64_t rows, int64_t columns) const {
    constexpr uintptr_t kAlignment = 64;
    const size_t bytes = Panels<C>::size_for(rows, columns) * sizeof(C) + kAlignment;
    char* const memory = static_cast<char*>(context_.workspace(bytes));
    return {reinterpret_cast<C*>(memory + -reinterpret_cast<uintptr_t>(memory) % kAlignment), rows,
            columns};
  }

  // Packs the batch's rows of `x`.
  void pack_rows() {
    for_each_block(count_, width_, [&](int64_t row, int64_t column, Panels<C> scratch) {
      const Panels<C> block = grad_weight_ ? x_packed_.block(row, column)
                                           : scratch.part(0, 0, count_ - row, width_ - column);
      pack(x_, [&](int64_t i) { return rows_[row + i].index; }, column, block);
      transpose(block, x_transposed_.block(column, row));
    });
  }

  // Calls `task(index, scratch)` for each index below `count`. `scratch` is the thread's own block.
  template <class Task>
  void for_each_task(int64_t count, const Task& task) const {
    std::atomic<int64_t> next{0};
    context_.parallel(std::min<int64_t>(threads_, count), [&](int32_t thread) {
      for (int64_t index; (index = next++) < count;)
        task(index, scratch_.block(0, thread * kBlock));
    });
  }

  // Calls `task(row, column, scratch)` with the corner of each block of a matrix of that size.
  template <class Task>
  void for_each_block(int64_t rows, int64_t columns, const Task& task) const {
    const int64_t across = ceil_div(columns, kBlock);
    for_each_task(ceil_div(rows, kBlock) * across, [&](int64_t index, Panels<C> scratch) {
      task(index / across * kBlock, index % across * kBlock, scratch);
    });
  }

  // Packs the chunk of the weight that begins at class `first`.
  void load_weights(int64_t first, int64_t size, bool transposes) {
    weights_.rows = weights_transposed_.columns = size;
    for_each_block(size, width_, [&](int64_t from, int64_t column, Panels<C>) {
      const Panels<C> block = weights_.block(from, column);
      pack(weight_, [=](int64_t i) { return first + from + i; }, column, block);
      if (transposes) transpose(block, weights_transposed_.block(column, from));
    });
  }

  // One block of logits, from class `from` of the chunk and from `row` of the batch.
  void compute_logits(int64_t from, int64_t row, Panels<C> logits) const {
    multiply(weights_.part(from, 0, kBlock, width_), x_transposed_.part(0, row, width_, kBlock),
             logits, false);
    if (softcap_ == 0) return;
    const C cap = softcap_;
    for (int64_t column = 0; column < logits.columns; column += kWidth) {
      C* const panel = logits.at(0, column);
      for (int64_t at = 0; at < logits.rows * kWidth; at += kSide) {
        uo::store(panel + at, cap * uo::tanh(uo::load(panel + at) / cap));
      }
    }
  }

  // For each column of `logits`: its largest value, and the sum of exp(logit - that value).
  static void sum_powers(Panels<C> logits, C* peaks, C* totals) {
    for (int64_t column = 0; column < logits.columns; column += kWidth) {
      const C* const panel = logits.at(0, column);
      V peak[kTileVectors], total[kTileVectors] = {};
      const auto for_each_vector = [&](auto visit) UO_INLINE_LAMBDA {
        for (int64_t i = 0; i < logits.rows; ++i) {
#pragma GCC unroll 4
          for (int v = 0; v < kTileVectors; ++v) visit(v, uo::load(panel + i * kWidth + v * kSide));
        }
      };
      std::fill_n(peak, kTileVectors, uo::splat<V>(RunningSum<C>().peak));
      for_each_vector([&](int v, V logit) UO_INLINE_LAMBDA { peak[v] = uo::max(logit, peak[v]); });
      for_each_vector([&](int v, V logit) UO_INLINE_LAMBDA {
        total[v] = odds<Precision::kSum>(logit - peak[v]).plus(total[v]);
      });
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) {
        uo::store(peaks + column + v * kSide, peak[v]);
        uo::store(totals + column + v * kSide, total[v] * kOddsUnit<C>);
      }
    }
  }

  // Adds what `sum_powers` gave for one block of classes to the sum of each row.
  void add_sums(const C* peaks, const C* totals, std::vector<RunningSum<C>>& sums) const {
    for (int64_t row = 0; row < count_; row += kSide) {
      const int64_t count = std::min(kSide, count_ - row);
      V before{};
      for (int64_t i = 0; i < count; ++i) before[i] = sums[row + i].peak;
      const V added = uo::load(peaks + row), peak = uo::max(before, added);
      const V decay = uo::exp(before - peak), more = uo::load(totals + row) * uo::exp(added - peak);
      for (int64_t i = 0; i < count; ++i) {
        sums[row + i] = {peak[i], sums[row + i].total * decay[i] + more[i]};
      }
    }
  }

  // Turns a block of logits, from class `first` and from `row`, into the gradients of the products.
  void differentiate(Panels<C> logits, int64_t first, int64_t row) const {
    const C cap = softcap_;
    for (int64_t column = 0; column < logits.columns; column += kWidth) {
      // `places` has the target's row in the block, or -1.
      C lses[kWidth] = {}, grads[kWidth] = {}, places[kWidth] = {};
      for (int64_t i = 0; i < std::min(kWidth, logits.columns - column); ++i) {
        const KeptRow<C>& kept = rows_[row + column + i];
        lses[i] = kept.lse;
        grads[i] = kept.grad_loss;
        places[i] = kept.target >= first && kept.target < first + kBlock ? kept.target - first : -1;
      }
      C* line = logits.at(0, column);
      const C* const next_panel = logits.at(0, column + kWidth);
      V place{};
      for (int64_t i = 0; i < logits.rows; ++i, line += kWidth, place += 1) {
#pragma GCC unroll 4
        for (int64_t at = 0; at < kWidth; at += kSide) {
          if (at * sizeof(C) % 64 == 0) __builtin_prefetch(next_panel + i * kWidth + at, 0, 2);
          const V logit = uo::load(line + at), share = probability(logit - uo::load(lses + at));
          V slope = (share - (uo::load(places + at) == place ? uo::like(share, 1) : V{})) *
                    uo::load(grads + at);
          if (cap != 0) slope *= 1 - logit / cap * (logit / cap);
          uo::store(line + at, slope);
        }
      }
    }
  }

  // grad_weight[chunk] = slopes @ x, and grad_x += slopes.T @ weight[chunk].
  void add_to_gradients(Panels<C> slopes, int64_t first) const {
    const int64_t across = ceil_div(width_, kBlock), size = slopes.rows;
    const int64_t for_x = grad_x_ ? ceil_div(count_, kBlock) * across : 0;
    const int64_t for_weight = grad_weight_ ? ceil_div(size, kBlock) * across : 0;
    // The longer tasks go first, so that the threads end together.
    const int64_t skipped = count_ > size ? for_x : 0;
    for_each_task(for_x + for_weight, [&](int64_t index, Panels<C> scratch) {
      index = (index + skipped) % (for_x + for_weight);
      const int64_t column = index % across * kBlock;
      if (index < for_x) {
        const int64_t row = index / across * kBlock;
        multiply(weights_transposed_.part(column, 0, kBlock, size),
                 slopes.part(0, row, size, kBlock), grad_x_transposed_.block(column, row),
                 first > 0);
      } else {
        const int64_t from = (index - for_x) / across * kBlock;
        const Panels<C> block = scratch.part(0, 0, size - from, width_ - column);
        multiply(slopes.part(from, 0, kBlock, count_), x_packed_.part(0, column, count_, kBlock),
                 block, false);
        unpack(block, grad_weight_, [=](int64_t i) { return first + from + i; }, column);
      }
    });
  }

  const uo::Context& context_;
  const Matrix x_, weight_, grad_x_, grad_weight_;
  const C softcap_;
  KeptRow<C>* const rows_;
  const int64_t count_;
  const int64_t width_, classes_, chunk_;
  int32_t threads_;

  Panels<C> scratch_, weights_, weights_transposed_, x_packed_, x_transposed_, grad_x_transposed_,
      logits_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_TRAINING_LINEAR_LOSS_H_
