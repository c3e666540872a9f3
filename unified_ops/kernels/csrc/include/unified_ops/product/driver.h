// Chooses an algorithm for each product, and divides the product's blocks among the threads.
//
// The order in which an element is summed depends only on shapes and strides, never on the blocks.
#ifndef UNIFIED_OPS_PRODUCT_DRIVER_H_
#define UNIFIED_OPS_PRODUCT_DRIVER_H_

#include <unified_ops/product/int4_dots.h>
#include <unified_ops/product/many_rows.h>

#include <atomic>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

using RunBlock = void (*)(const Product&, Block, Scratch&);

// A rectangle of one result, in blocks of one size.
struct Job {
  const Product* product;
  RunBlock run;
  Block whole;
  int64_t height, width;
  int64_t end;  // The number of blocks in this job and all earlier jobs.
};

inline void check_product(const Product& p) {
  const auto is_real = [](const Matrix& m) {
    return m.dtype >> 8 == UO_FLOAT32 >> 8 || m.dtype == UO_BFLOAT16;
  };
  const auto fits = [&](const Matrix& m, int64_t rows, int64_t columns) {
    return !m || (is_real(m) && m.rows == rows && m.columns == columns);
  };
  const int64_t rows = p.left.rows, inner = p.left.columns, columns = p.right.columns;
  const int64_t groups = p.group_size > 0 ? ceil_div(inner, p.group_size) : 1;
  const bool is_exact = p.left.dtype == UO_INT8;
  if (p.right.rows != inner || !p.result || !fits(p.result, rows, columns) ||
      !fits(p.bias, 1, columns) || !fits(p.row_scale, rows, 1) || !fits(p.scale, groups, columns) ||
      !fits(p.offset, groups, columns) || (!p.result.has_dense_rows() && rows && columns)) {
    fail(UO_VALUE_ERROR, "the matrices of a uo::Product do not fit together");
  }
  if (p.group_size < 0 || ((p.offset || p.group_size) && !p.scale)) {
    fail(UO_VALUE_ERROR, "a uo::Product with groups or an offset needs a scale");
  }
  if (is_exact ? p.right.dtype != UO_INT8 || !scales_last(p) : !is_real(p.left)) {
    fail(UO_TYPE_ERROR, "a uo::Product cannot multiply %s by such a factor of %s",
         dtype_name(p.left.dtype), dtype_name(p.right.dtype));
  }
}

inline RunBlock for_many_rows(const Product& product) {
  const UoDType left = product.left.dtype;
  if (left == UO_FLOAT64) return ManyRows<FloatUnit<double>>::run;
#if UO_HAS_DOT_UNITS
  if (left == UO_INT8 && has_unit<Int8Unit>()) return ManyRows<Int8Unit>::run;
  const bool is_bfloat16 = left == UO_BFLOAT16 && product.right.dtype == UO_BFLOAT16;
  if (is_bfloat16 && scales_last(product) && has_unit<Bfloat16Unit>()) {
    return ManyRows<Bfloat16Unit>::run;
  }
#endif
  return left == UO_INT8 ? ManyRows<Int16Unit>::run : ManyRows<FloatUnit<float>>::run;
}

inline void run_int4_dots(const Product& product, Block block, Scratch& scratch) {
  if (!Int4Dots::run(product, block, scratch))
    ManyRows<FloatUnit<float>>::run(product, block, scratch);
}

// for_dots and for_weighted return null for a product that their algorithm does not support.
inline RunBlock for_dots(const Product& product) {
  if (product.left.dtype == UO_INT8) {
#if UO_HAS_DOT_UNITS && defined(__aarch64__)
    if (has_unit<Int8Unit>()) return Dots<Int8Unit, int8_t>::run;
#endif
    return Dots<Int16Unit, int8_t>::run;
  }
  RunBlock run = nullptr;
  dispatch_stored(product.right.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<T, Int4>) {
      if (product.scale && Int4Dots::takes(product)) run = run_int4_dots;
    } else if (Dots<FloatUnit<float>, T>::takes(product)) {
      run = Dots<FloatUnit<float>, T>::run;
    }
  });
  return run;
}

inline RunBlock for_weighted(const Product& product) {
  if (product.left.dtype == UO_INT8) return Weighted<int8_t, int32_t>::run;
  RunBlock run = nullptr;
  dispatch_stored(product.right.dtype, [&](auto zero) {
    using Way = Weighted<decltype(zero), float>;
    if (Way::takes(product)) run = Way::run;
  });
  return run;
}

// Reading a weight takes about as long as multiplying it by a few rows.
inline double cost_of(const Product& p) {
  return p.left.rows ? (p.left.rows + 8.0) * (p.left.columns + 8) * p.right.columns : 0;
}

class Schedule {
 public:
  Schedule(const Product* products, int64_t count, const Context& context) {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) check_product(products[i]), total += cost_of(products[i]);
    constexpr double kCostPerThread = 1 << 18;
    threads_ =
        static_cast<int32_t>(std::clamp<double>(total / kCostPerThread, 1, context.num_threads()));
    for (int64_t i = 0; i < count; ++i) {
      const double cost = cost_of(products[i]);
      if (cost > 0) add(products[i], static_cast<int64_t>(threads_ * cost / total + 0.999));
    }
  }

  void run(const Context& context) const {
    if (jobs_.empty()) return;
    std::atomic<int64_t> next{0};
    context.parallel(threads_, [&](int32_t) {
      Scratch& scratch = Scratch::of_this_thread();
      const Job* job = jobs_.data();
      for (int64_t index; (index = next++) < jobs_.back().end;) {
        while (index >= job->end) ++job;
        scratch.reset();
        job->run(*job->product, block_of(*job, job->end - 1 - index), scratch);
      }
    });
  }

 private:
  // `index` counts back from the job's last block.
  static Block block_of(const Job& job, int64_t index) {
    const Block& whole = job.whole;
    const int64_t down = ceil_div(whole.rows(), job.height);
    const int64_t forward = down * ceil_div(whole.columns(), job.width) - 1 - index;
    const int64_t row = forward % down * job.height;
    const int64_t column = whole.first_column + forward / down * job.width;
    return {row, std::min(row + job.height, whole.end_row), column,
            std::min(column + job.width, whole.end_column)};
  }

  // Splits `size` into equal parts of at most `most`, whose count is a multiple of `shares`.
  // Returns the size of a part, rounded up to `unit`.
  static int64_t part_of(int64_t size, int64_t most, int64_t shares, int64_t unit) {
    return round_up(ceil_div(size, round_up(ceil_div(size, most), shares)), unit);
  }

  // `shares` is the number of threads that this product should keep busy.
  void add(const Product& product, int64_t shares) {
    Block whole{0, product.left.rows, 0, product.right.columns};
    const bool is_along = right_factor(product).is_read_along();
    const bool has_few_rows = whole.rows() <= kFewRows && product.left.dtype != UO_FLOAT64;
    if (has_few_rows && product.right.transposed().has_dense_rows()) {
      if (const RunBlock run = for_dots(product)) {
        const int64_t width = part_of(whole.columns(), kWidestDots, shares, 8);
        return add_job({&product, run, whole, whole.rows(), width, 0});
      }
    } else if (const RunBlock run = has_few_rows && !is_along ? for_weighted(product) : nullptr) {
      constexpr int64_t kUnit = Weighted<float, float>::kWidth;
      Block even = whole;
      whole.first_column = even.end_column = whole.columns() / kUnit * kUnit;
      const int64_t most = kWidestWeighted / whole.rows();
      if (even.columns())
        add_job(
            {&product, run, even, whole.rows(), part_of(even.columns(), most, shares, kUnit), 0});
      if (!whole.columns()) return;
    }
    // In `own`, rows are the dimension packed into strips, and columns the one packed into panels.
    const Block own = is_along ? whole.transposed() : whole;
    const int64_t unit = kPanelVectors * kFloatLanes;
    const bool splits_panels = own.rows() < own.columns();
    const int64_t across = part_of(own.columns(), kWidestBlock, splits_panels ? shares : 1, unit);
    const int64_t down =
        part_of(own.rows(), kSumsOfABlock / across, splits_panels ? 1 : shares, 24);
    add_job({&product, for_many_rows(product), whole, is_along ? across : down,
             is_along ? down : across, 0});
  }

  void add_job(Job job) {
    job.end = ceil_div(job.whole.rows(), job.height) * ceil_div(job.whole.columns(), job.width);
    job.end += jobs_.empty() ? 0 : jobs_.back().end;
    jobs_.push_back(job);
  }

  static constexpr int64_t kWidestDots = 2048, kWidestWeighted = 8192, kSumsOfABlock = 1 << 17;

  int32_t threads_;
  std::vector<Job> jobs_;
};

}  // namespace detail

// The kernel library compiles this once. A plugin compiles it in each file that includes it.
#if !defined(UO_EXTERN_DRIVERS)
inline
#endif
    void multiply(const Context& context, const Product* products, int64_t count) {
  detail::Schedule(products, count, context).run(context);
}

}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_DRIVER_H_
