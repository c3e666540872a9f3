// One thread's matrix products: in the working type, or with the factors rounded to bfloat16.
#ifndef UNIFIED_OPS_CPU_ATTENTION_MULTIPLIER_H_
#define UNIFIED_OPS_CPU_ATTENTION_MULTIPLIER_H_

#include "bfloat16_units.h"

namespace {

using Pairs = uo::Vec<uint32_t>;

// Two factors as pairs of bfloat16, padded with zeros. Any pairing gives the same product if both
// factors use it. So a value is paired with the one that lies a vector further along the inner
// dimension, which needs no shuffle.
class PackedFactors {
 public:
  static constexpr int64_t kLanes = uo::kLanes<float>, kBlock = 32;

  explicit PackedFactors(int64_t most)
      : left(round_up(most, kBlock), pairs_in(most)),
        right(pairs_in(most), round_up(most, kBlock)) {}

  static int64_t pairs_in(int64_t inner) { return round_up(inner, 2 * kLanes) / 2; }

  void pack(Factor<float> from_left, const Matrix<float>& from_right, Extents size) {
    for (int64_t i = 0; i < pairs_in(size.inner); ++i) {
      for (int64_t c = 0; c < size.columns; c += kLanes) {
        uo::store(right[i] + c, across(from_right[0] + c, from_right.stride(), i, size.inner));
      }
    }
    from_left.inner_step == 1 ? pack_left(from_left, size) : pack_transposed_left(from_left, size);
  }

  Matrix<uint32_t> left, right;

 private:
  using V = uo::Vec<float>;

  // Rounds to the nearest. A NaN whose low bits are all set would carry into its sign, but data
  // in bfloat16 has no such bits.
  static UO_INLINE Pairs paired(V low, V high) {
    return (Pairs)uo::detail::upper_halves((Pairs)low + 0x8000, (Pairs)high + 0x8000);
  }

  // The pairs numbered `pair`, where the inner dimension runs down the rows.
  static UO_INLINE Pairs across(const float* from, int64_t stride, int64_t pair, int64_t inner) {
    const auto row = [=](int64_t i) { return i < inner ? uo::load(from + i * stride) : V{}; };
    const int64_t first = pair + pair / kLanes * kLanes;
    return paired(row(first), row(first + kLanes));
  }

  void pack_left(Factor<float> from, Extents size) {
    for (int64_t row = 0; row < round_up(size.rows, kStepRows); ++row) {
      const float* values = from.data + row * from.row_step;
      const auto part = [&](int64_t i) {
        if (i + kLanes <= size.inner) return uo::load(values + i);
        return i < size.inner ? uo::load(values + i, size.inner - i) : V{};
      };
      for (int64_t i = 0; i < size.inner; i += 2 * kLanes) {
        uo::store(left[row] + i / 2, paired(part(i), part(i + kLanes)));
      }
    }
  }

  void pack_transposed_left(Factor<float> from, Extents size) {
    for (int64_t row = 0; row < size.rows; row += kLanes) {
      for (int64_t i = 0; i < pairs_in(size.inner); i += kLanes) {
        Pairs square[kLanes];
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) {
          square[k] = across(from.data + row, from.inner_step, i + k, size.inner);
        }
        uo::detail::transpose(square);
#pragma GCC unroll 16
        for (int k = 0; k < kLanes; ++k) uo::store(left[row + k] + i, square[k]);
      }
    }
  }
};

template <class C>
class Multiplier {
 public:
  // `most` bounds each extent of every product.
  Multiplier(Unit unit, int64_t most) : unit_(unit), packed_(unit == Unit::kFloats ? 0 : most) {}

  void write(Factor<C> left, const Matrix<C>& right, Extents size, C gain, Target<C> result) {
    run<false>(left, right, size, gain, result);
  }
  void add(Factor<C> left, const Matrix<C>& right, Extents size, C gain, Target<C> result) {
    run<true>(left, right, size, gain, result);
  }

 private:
  // The rounding error of a sum grows with its length, so a longer one is taken in parts.
  static constexpr int64_t kTerms = 64;

  template <bool kAdd>
  void run(Factor<C> left, const Matrix<C>& right, Extents size, C gain, Target<C> result) {
    const auto finish = [&](auto product) {
      kAdd ? product.add_to(result) : product.write_to(result);
    };
#if UO_HAS_DOT_UNITS
    if constexpr (std::is_same_v<C, float>) {
      if (unit_ != Unit::kFloats) {
        packed_.pack(left, right, size);
        size.inner = PackedFactors::pairs_in(size.inner);
#if UO_ISA == 2
        if (unit_ == Unit::kTiles) return by_tiles<kAdd>(size, gain, result);
#endif
        return finish(Product<uo::detail::Bfloat16Unit>(as_is(packed_.left), packed_.right,
                                                        size.rows, size.inner, size.columns, gain));
      }
    }
#endif
    const Product<uo::detail::FloatUnit<C>> product(left, right, size.rows, size.inner,
                                                    size.columns, gain);
    const int64_t parts = std::max<int64_t>(uo::ceil_div(size.inner, kTerms), 1);
    finish(product.part(0, size.inner / parts));
    for (int64_t i = 1; i < parts; ++i) {
      product.part(size.inner * i / parts, size.inner * (i + 1) / parts).add_to(result);
    }
  }

#if UO_HAS_DOT_UNITS && UO_ISA == 2
  template <bool kAdd>
  void by_tiles(Extents size, float gain, Target<float> result) const {
    constexpr int64_t kSide = Tiles::kSide;
    static_assert(kSide == PackedFactors::kBlock);
    const Tiles tiles;
    alignas(64) float block[kSide][kSide];
    for (int64_t row = 0; row < size.rows; row += kSide) {
      for (int64_t column = 0; column < size.columns; column += kSide) {
        tiles.multiply(packed_.left, row, packed_.right, column, size.inner, block);
        for (int64_t r = 0; r < std::min(kSide, size.rows - row); ++r) {
          for (int64_t c = 0; c < std::min(kSide, size.columns - column); c += uo::kLanes<float>) {
            float* place = result.data + (row + r) * result.stride + column + c;
            const auto sum = uo::load(block[r] + c) * gain;
            uo::store(place, kAdd ? uo::load(place) + sum : sum);
          }
        }
      }
    }
  }
#endif

  Unit unit_;
  PackedFactors packed_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_MULTIPLIER_H_
