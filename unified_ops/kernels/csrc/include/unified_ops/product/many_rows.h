// A compute-bound product, done in blocks that stay in the caches. It supports any factors.
//
// One factor is packed into panels, with its rows across the vector lanes. The other is read in
// strips, and its elements are broadcast one at a time. A weight that is contiguous along the inner
// dimension is read in strips, so that it is never transposed. The block of the result is
// transposed instead.
#ifndef UNIFIED_OPS_PRODUCT_MANY_ROWS_H_
#define UNIFIED_OPS_PRODUCT_MANY_ROWS_H_

#include <unified_ops/product/packing.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

constexpr int kStripRows = 6;
constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
// The packed panels of a block fill half of a small L2 cache.
constexpr int64_t kPanelBytes = 256 << 10;

inline Factor right_factor(const Product& product) {
  const Matrix values = product.right.transposed();
  if (scales_last(product)) return {values};
  const int64_t size =
      product.group_size ? product.group_size : std::max<int64_t>(values.columns, 1);
  return {values, product.scale.transposed(), product.offset.transposed(), size};
}

template <class Unit>
class ManyRows {
  using Lane = typename Unit::Lane;
  using Sum = typename Unit::Sum;
  using Real = std::conditional_t<std::is_same_v<Sum, double>, double, float>;
  static constexpr int kSide = kLanes<Lane>, kDepth = Unit::kDepth;
  static constexpr int64_t kPanel = kPanelVectors * kSide;
  // A factor that is not contiguous along the inner dimension is packed several strips at a time,
  // in whole vectors. kSheet is the number of rows packed at once.
  static constexpr int64_t kSheet = kSide > 8 ? 48 : 24;
  static constexpr int64_t kStripStride = kChunk + kLineBytes / sizeof(Lane);
  static constexpr int kRun = 16;  // The number of lanes summed between two prefetches.

 public:
  static void run(const Product& product, Block block, Scratch& scratch) {
    const Factor left{product.left}, right = right_factor(product);
    const bool flips = right.is_read_along();
    ManyRows work(flips ? right : left, flips ? left : right, flips ? block.transposed() : block,
                  scratch);
    work.sum();
    const Finisher<Real> finisher(product, block.first_column, block.end_column,
                                  scales_last(product), scratch);
    if (flips) return work.write_columns(finisher, scratch);
    for (int64_t row = 0; row < block.rows(); ++row) {
      finisher.write_row(block.first_row + row, work.sums_ + row * work.stride_);
    }
  }

 private:
  // Where the next strip lies in memory.
  struct Ahead {
    const char* first;
    int64_t row_bytes, run_bytes;
  };

  ManyRows(const Factor& strips, const Factor& panels, Block block, Scratch& scratch)
      : strips_(strips),
        block_(block),
        strip_packer_(strips, scratch),
        panel_packer_(panels, scratch),
        inner_(strips.values.columns),
        chunk_(chunk_for(ceil_div(inner_, kDepth))),
        width_(round_up(block.columns(), kPanel)),
        chunks_(std::max<int64_t>(kPanelBytes / (width_ * chunk_ * sizeof(Lane)), 1)),
        stride_(width_ + kLineBytes / sizeof(Sum)),
        panels_(scratch.take<Lane>(std::min(chunks_, ceil_div(inner_, chunk_)) * width_ * chunk_)),
        strip_(scratch.take<Lane>(kSheet * kStripStride)),
        sums_(scratch.take<Sum>((block.rows() + kSheet) * stride_)) {}

  // The length of every chunk. It depends only on the inner dimension.
  static int64_t chunk_for(int64_t lanes) {
    return lanes ? round_up(ceil_div(lanes, ceil_div(lanes, kChunk)), kRun) : kRun;
  }

  void sum() {
    if (inner_ == 0) std::fill_n(sums_, block_.rows() * stride_, Sum{});
    const int64_t elements = chunk_ * kDepth;
    const int64_t height = strips_.is_read_along() ? kStripRows : kSheet;
    for (int64_t begin = 0; begin < inner_; begin += chunks_ * elements) {
      const int64_t end = std::min(inner_, begin + chunks_ * elements);
      const auto panels_at = [&](int64_t inner) {
        return panels_ + (inner - begin) / kDepth * width_;
      };
      for (int64_t inner = begin; inner < end; inner += elements) {
        panel_packer_.pack_panels(block_.first_column, block_.columns(), inner,
                                  std::min(elements, end - inner), panels_at(inner), kPanel,
                                  kPanel * chunk_, Lane(Unit::kRightBias * 0x01010101u));
      }
      for (int64_t row = 0; row < block_.rows(); row += height) {
        for (int64_t inner = begin; inner < end; inner += elements) {
          const bool is_last = inner + elements >= end;
          const int64_t first = block_.first_row + row;
          const char* next = strips_.values.address(is_last ? first + height : first,
                                                    is_last ? begin : inner + elements);
          add_chunk(row, inner, std::min(elements, end - inner), panels_at(inner), next);
        }
      }
    }
  }

  void add_chunk(int64_t row, int64_t inner, int64_t count, const Lane* panels, const char* next) {
    const int64_t first = block_.first_row + row, lanes = ceil_div(count, kDepth);
    const Matrix& values = strips_.values;
    if (!strips_.is_read_along()) {
      const int64_t rows = std::min(kSheet, block_.rows() - row);
      strip_packer_.pack_panels(first, rows, inner, count, strip_, kSheet, 0);
      for (int64_t i = 0; i < rows; i += kStripRows) {
        add_strip<1, kSheet>(strip_ + i, panels, lanes, row + i, inner == 0, {next, 0, 0});
      }
      return;
    }
    for (int i = 0; i < kStripRows; ++i) {
      const int64_t source = std::min(first + i, block_.end_row - 1);
      strip_packer_.read_along(source, inner, count, strip_ + i * kStripStride);
    }
    const Ahead ahead{next, values.row_step * values.item_size(),
                      kRun * kDepth * UO_DTYPE_BITS(values.dtype) / 8};
    add_strip<kStripStride, 1>(strip_, panels, lanes, row, inner == 0, ahead);
  }

  template <int64_t kRowStep, int64_t kLaneStep>
  void add_strip(const Lane* strip, const Lane* panel, int64_t lanes, int64_t row, bool is_first,
                 Ahead ahead) const {
    Sum starts[kStripRows] = {};
    if constexpr (Unit::kRightBias) {
      for (int i = 0; i < kStripRows; ++i) {
        starts[i] = -Unit::kRightBias * total_of<kLaneStep>(strip + i * kRowStep, lanes);
      }
    }
    Sum* sums = sums_ + row * stride_;
    for (int64_t left = ceil_div(block_.columns(), kSide); left > 0; left -= kPanelVectors) {
      const auto with = [&](auto vectors) {
        add_tile<kRowStep, kLaneStep, vectors()>(strip, panel, lanes, starts, is_first, sums,
                                                 ahead);
      };
      if (left >= kPanelVectors) with(std::integral_constant<int, kPanelVectors>{});
      if (left == 1) with(std::integral_constant<int, 1>{});
      if constexpr (kPanelVectors == 4) {
        if (left == 2) with(std::integral_constant<int, 2>{});
        if (left == 3) with(std::integral_constant<int, 3>{});
      }
      panel += kPanel * chunk_;
      sums += kPanel;
    }
  }

  // The sum of the bytes of one row of a strip.
  template <int64_t kLaneStep>
  static Sum total_of(const Lane* row, int64_t lanes) {
    const Bits ones = splat<Bits>(0x01010101);
    Vec<Sum> totals{};
    if constexpr (kLaneStep == 1) {
      for (int64_t i = 0; i < lanes; i += kSide)
        totals = Unit::step(read<Bits>(row + i), ones, totals);
      return reduce_sum(totals);
    }
    for (int64_t i = 0; i < lanes; ++i)
      totals = Unit::step(splat<Bits>(row[i * kLaneStep]), ones, totals);
    return totals[0];
  }

  template <int64_t kRowStep, int64_t kLaneStep, int kVectors>
  __attribute__((noinline)) void add_tile(const Lane* strip, const Lane* panel, int64_t lanes,
                                          const Sum* starts, bool is_first, Sum* sums,
                                          Ahead ahead) const {
    Tile<Unit, kStripRows, kVectors> tile;
    const int64_t stride = stride_;
    tile.each([&](int r, int v, auto) UO_INLINE_LAMBDA {
      if (v * kVectorBytes % kLineBytes == 0) __builtin_prefetch(sums + r * stride + v * kSide);
    });
    const auto add = [&]() UO_INLINE_LAMBDA {
      tile.add([&](int r) UO_INLINE_LAMBDA { return splat<Vec<Lane>>(strip[r * kRowStep]); },
               [&](int v) UO_INLINE_LAMBDA { return read<Vec<Lane>>(panel + v * kSide); });
      strip += kLaneStep;
      panel += kPanel;
    };
    for (; lanes >= kRun; lanes -= kRun, ahead.first += ahead.run_bytes) {
#pragma GCC unroll 8
      for (int r = 0; r < kStripRows; ++r) __builtin_prefetch(ahead.first + r * ahead.row_bytes);
#pragma GCC unroll 4
      for (int i = 0; i < kRun; ++i) add();
    }
    for (; lanes > 0; --lanes) add();
    tile.each([&](int r, int v, Vec<Sum> part) UO_INLINE_LAMBDA {
      Sum* place = sums + r * stride + v * kSide;
      if constexpr (Unit::kRightBias) part += starts[r];
      write(place, is_first ? part : part + read<Vec<Sum>>(place));
    });
    static_cast<void>(starts);
  }

  // Writes the result when the sums hold the transpose of its block.
  void write_columns(const Finisher<Real>& finisher, Scratch& scratch) const {
    const int64_t length = round_up(block_.rows(), kSide) + kSide;
    Sum* const lines = scratch.take<Sum>(kSide * length);
    for (int64_t column = 0; column < block_.columns(); column += kSide) {
      for (int64_t row = 0; row < block_.rows(); row += kSide) {
        Vec<Sum> square[kSide];
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i)
          square[i] = read<Vec<Sum>>(sums_ + (row + i) * stride_ + column);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) write(lines + i * length + row, square[i]);
      }
      for (int64_t i = 0; i < std::min<int64_t>(kSide, block_.columns() - column); ++i) {
        finisher.write_row(block_.first_column + column + i, lines + i * length);
      }
    }
  }

  const Factor& strips_;
  const Block block_;  // Its rows are those of the strips, and its columns those of the panels.
  Packer<Unit> strip_packer_, panel_packer_;
  const int64_t inner_, chunk_, width_, chunks_, stride_;
  Lane *const panels_, *const strip_;
  Sum* const sums_;
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_MANY_ROWS_H_
