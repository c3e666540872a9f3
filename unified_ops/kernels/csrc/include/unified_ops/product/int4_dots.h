// A few rows times int4 weights that are contiguous along the inner dimension.
//
// Each 32-bit lane holds eight int4 values. They are extracted one position at a time, and the left
// factor is laid out to match. A value is masked in place instead of being shifted down, and the
// left factor is divided by the matching power of 16. The values are first made unsigned by adding
// 8. To cancel that, each lane's sum starts at -8 times the sum of its part of the left factor.
#ifndef UNIFIED_OPS_PRODUCT_INT4_DOTS_H_
#define UNIFIED_OPS_PRODUCT_INT4_DOTS_H_

#include <unified_ops/product/few_rows.h>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace detail {

class Int4Dots {
  using V = Vec<float>;
  static constexpr int kStreams = 4, kPlaces = 8;
  static constexpr int64_t kStep = kPlaces * kFloatLanes;

  // What one vector of words is multiplied by.
  struct Step {
    V places[kPlaces], start;
  };
  // The scale groups of one vector of words: lane i uses group `first + lanes[i]`.
  struct Groups {
    Vec<int> lanes;
    int64_t first;
  };

 public:
  static bool takes(const Product& product) {
    return !product.offset && (scales_last(product) || product.group_size % kPlaces == 0);
  }

  // Returns false, and writes nothing, if the left factor is not finite or is near the limits of
  // float32. Adding 8 and subtracting it again would give wrong sums for such values.
  static bool run(const Product& product, Block block, Scratch& scratch) {
    Int4Dots work(product, block, scratch);
    if (!work.lay_out(product, scratch)) return false;
    for (int64_t index = 0; index < work.streams_.length(); ++index) {
      for (int64_t row = 0; row < block.rows(); ++row) work.sum(row, index);
    }
    const Finisher<float> finisher(product, block.first_column, block.end_column, false, scratch);
    for (int64_t row = 0; row < block.rows(); ++row) {
      finisher.write_row(row, work.sums_ + row * block.columns());
    }
    return true;
  }

 private:
  Int4Dots(const Product& product, Block block, Scratch& scratch)
      : streams_(product.right, block),
        inner_(product.left.columns),
        count_(ceil_div(inner_, kStep)),
        columns_(block.columns()),
        scale_count_(product.scale.rows),
        steps_(scratch.take<Step>(block.rows() * count_)),
        groups_(scratch.take<Groups>(count_)),
        scales_(read_group_scales(product.scale, block, scratch)),
        sums_(scratch.take<float>(block.rows() * columns_)) {}

  bool lay_out(const Product& product, Scratch& scratch) {
    const int64_t stride = count_ * kStep;
    const float* const left = read_left<FloatUnit<float>>(product.left, stride, scratch);
    Mask<V> is_extreme{};
    for (int64_t i = 0; i < product.left.rows * count_; ++i) {
      const float* values = left + i * kStep;
      V total{};
      for (int place = 0; place < kPlaces; ++place) {
        V part;
#pragma GCC unroll 16
        for (int lane = 0; lane < kFloatLanes; ++lane) part[lane] = values[lane * kPlaces + place];
        const V size = abs(part);
        is_extreme |= ~(size < 0x1p100f) | ((size < 0x1p-110f) & (size != 0));
        steps_[i].places[place] = part * (1.0f / (1 << 4 * (place % 4)));
        total += part;
      }
      steps_[i].start = total * -8;
    }
    const int64_t size = scales_last(product) ? inner_ : product.group_size;
    for (int64_t i = 0, inner = 0, group = 0, end = size; i < count_; ++i) {
      for (int lane = 0; lane < kFloatLanes; ++lane, inner += kPlaces) {
        if (inner == end && inner < inner_) ++group, end += size;
        if (lane == 0) groups_[i].first = group;
        groups_[i].lanes[lane] = static_cast<int>(group - groups_[i].first);
      }
    }
    return !any(is_extreme);
  }

  __attribute__((noinline)) void sum(int64_t row, int64_t index) const {
    const Step* step = steps_ + row * count_;
    const Groups* groups = groups_;
    const float* scales[kStreams];
    for (int s = 0; s < kStreams; ++s)
      scales[s] = scales_ + streams_.column(s, index) * scale_count_;
    V totals[kStreams] = {};
    in_steps<kVectorBytes>(
        streams_.starts(index), 0, inner_ / 2, [&](auto& lines, int64_t at) UO_INLINE_LAMBDA {
          Tile<FloatUnit<float>, 1, kStreams> tile;
          Bits words[kStreams];
#pragma GCC unroll 4
          for (int s = 0; s < kStreams; ++s) {
            words[s] = read<Bits>(lines[s] + at) ^ 0x88888888u;
            tile.sums[0][s] = step->start;
          }
#pragma GCC unroll 8
          for (int place = 0; place < kPlaces; ++place) {
            tile.add([&](int) UO_INLINE_LAMBDA { return step->places[place]; },
                     [&](int s) UO_INLINE_LAMBDA {
                       if (place == 4) words[s] >>= 16;
                       return __builtin_convertvector((Vec<int>)(words[s] & 15u << 4 * (place % 4)),
                                                      V);
                     });
          }
          tile.each([&](int, int s, V part) UO_INLINE_LAMBDA {
            totals[s] = fma(part, __builtin_shuffle(load(scales[s] + groups->first), groups->lanes),
                            totals[s]);
          });
          ++step, ++groups;
        });
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s)
      sums_[row * columns_ + streams_.column(s, index)] = reduce_sum(totals[s]);
  }

  const Streams<kStreams> streams_;
  const int64_t inner_, count_, columns_, scale_count_;
  Step* const steps_;
  Groups* const groups_;
  const float* const scales_;
  float* const sums_;
};

}  // namespace detail
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_PRODUCT_INT4_DOTS_H_
