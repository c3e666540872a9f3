// Copies a block of a factor into the cache, as the lanes that a unit takes.
#ifndef UNIFIED_OPS_PRODUCT_PACKING_H_
#define UNIFIED_OPS_PRODUCT_PACKING_H_

#include <unified_ops/product/lines.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

// The most lanes of the inner dimension that are summed in registers. The rounding error of a sum
// grows with its length, and a strip of this length fits in the L1 cache.
constexpr int64_t kChunk = 256;
// The most rows of a factor that are read across at once.
constexpr int64_t kWidestBlock = 256;

// Either factor, viewed so that each row runs along the inner dimension. A factor that is
// dequantised as it is read also has `scale` and `offset`, viewed the same way.
struct Factor {
  Matrix values, scale = {}, offset = {};
  int64_t group_size = 0;

  bool is_read_along() const {
    return values.has_dense_rows() || !values.transposed().has_dense_rows();
  }
};

template <class Unit>
class Packer {
  using Element = typename Unit::Element;
  using Lane = typename Unit::Lane;
  using V = Vec<Lane>;
  static constexpr int kSide = kLanes<Lane>, kDepth = Unit::kDepth;
  static constexpr int64_t kLine = std::max(kChunk, kWidestBlock) + kSide;

 public:
  Packer(const Factor& factor, Scratch& scratch)
      : factor_(factor),
        across_(factor.values.transposed()),
        lines_(scratch.take<Lane>(kSide * kLine)),
        scales_(scratch.take<Lane>(2 * kLine)) {}

  // Reads `count` elements of a row, starting at `inner`. `count` is at most one chunk.
  void read_along(int64_t row, int64_t inner, int64_t count, Lane* to) const {
    read_line<Unit>(factor_.values, row, inner, count, reinterpret_cast<Element*>(to));
    if constexpr (kDepth == 1) {
      if (factor_.scale) dequantize_along(row, inner, count, to);
    }
  }

  // Writes `to[lane * stride + row]` for `rows` rows from `first`, in panels of `stride` rows that
  // are `gap` apart. The rest of the last vector of rows is zeros.
  void pack_panels(int64_t first, int64_t rows, int64_t inner, int64_t count, Lane* to,
                   int64_t stride, int64_t gap, Lane flipped = 0) {
    const auto put = [&](Lane* place, V lanes) UO_INLINE_LAMBDA {
      if constexpr (Unit::kRightBias) lanes ^= flipped;
      write(place, lanes);
    };
    static_cast<void>(flipped);
    const int64_t lanes = ceil_div(count, kDepth);
    if (!factor_.is_read_along()) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        read_across(inner + lane * kDepth, inner + count, first, rows);
        Lane* panel = to + lane * stride;
        for (int64_t row = 0, at = 0; row < rows; row += kSide, at += kSide) {
          if (at == stride) panel += gap, at = 0;
          put(panel + at, interleaved(row));
        }
      }
      return;
    }
    for (int64_t row = 0; row < rows; row += kSide) {
      for (int i = 0; i < kSide; ++i) {
        Lane* line = lines_ + i * kLine;
        if (row + i >= rows) std::fill_n(line, round_up(lanes, kSide), Lane{});
        if (row + i < rows) read_along(first + row + i, inner, count, line);
      }
      Lane* panel = to + row / stride * gap + row % stride;
      for (int64_t lane = 0; lane < lanes; lane += kSide) {
        V square[kSide];
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) square[i] = read<V>(lines_ + i * kLine + lane);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) put(panel + (lane + i) * stride, square[i]);
      }
    }
  }

 private:
  Element* line(int depth) const { return reinterpret_cast<Element*>(lines_ + depth * kLine); }

  // Reads the elements of one lane, for each of `rows` rows, into a line for each depth.
  void read_across(int64_t inner, int64_t end, int64_t first, int64_t rows) {
    constexpr int64_t kAhead = 8;
    for (int depth = 0; depth < kDepth; ++depth) {
      if (inner + depth >= end) {
        std::memset(static_cast<void*>(line(depth)), 0, round_up(rows, kSide) * sizeof(Element));
        continue;
      }
      // The lines are short and far apart, so the hardware prefetcher would miss them.
      const char* next = across_.address(inner + depth + kAhead, first);
      for (int64_t at = 0; at < rows * UO_DTYPE_BITS(across_.dtype) / 8; at += kLineBytes) {
        __builtin_prefetch(next + at);
      }
      read_line<Unit>(across_, inner + depth, first, rows, line(depth));
    }
    if constexpr (kDepth == 1) {
      if (factor_.scale) dequantize_across(inner, first, rows);
    }
  }

  UO_INLINE V interleaved(int64_t row) const {
    if constexpr (kDepth == 1) {
      return read<V>(lines_ + row);
    } else if constexpr (kDepth == 2) {
      return zero_extend(read<HalfBits>(line(0) + row)) | zero_extend(read<HalfBits>(line(1) + row))
                                                              << 16;
    } else {
      const auto byte = [&](int depth) { return (V)widen_bytes_to_ints(line(depth) + row) & 255; };
      return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
    }
  }

  void dequantize_along(int64_t row, int64_t inner, int64_t count, Lane* values) const {
    const int64_t size = factor_.group_size, first = inner / size;
    const int64_t groups = (inner + count - 1) / size + 1 - first;
    Lane* const offsets = scales_ + kLine;
    read_line<Unit>(factor_.scale, row, first, groups, scales_);
    if (factor_.offset) read_line<Unit>(factor_.offset, row, first, groups, offsets);
    for (int64_t group = 0, i = 0; group < groups; ++group) {
      const Lane scale = scales_[group], offset = factor_.offset ? offsets[group] : 0;
      const int64_t end = std::min(count, (first + group + 1) * size - inner);
      for (; i + kSide <= end; i += kSide)
        write(values + i, (read<V>(values + i) + offset) * scale);
      for (; i < end; ++i) values[i] = (values[i] + offset) * scale;
    }
  }

  void dequantize_across(int64_t inner, int64_t first, int64_t rows) {
    Lane* const offsets = scales_ + kLine;
    if (const std::pair key(inner / factor_.group_size, first); key != scales_key_) {
      scales_key_ = key;
      read_line<Unit>(factor_.scale.transposed(), key.first, first, rows, scales_);
      if (factor_.offset)
        read_line<Unit>(factor_.offset.transposed(), key.first, first, rows, offsets);
    }
    for (int64_t i = 0; i < rows; i += kSide) {
      const V offset = factor_.offset ? read<V>(offsets + i) : V{};
      write(lines_ + i, (read<V>(lines_ + i) + offset) * read<V>(scales_ + i));
    }
  }

  const Factor& factor_;
  const Matrix across_;
  Lane *const lines_, *const scales_;
  // The group and the first row whose scales were last read across.
  std::pair<int64_t, int64_t> scales_key_{-1, -1};
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_PACKING_H_
