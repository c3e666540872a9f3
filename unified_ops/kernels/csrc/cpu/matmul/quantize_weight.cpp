// quantize_weight. It runs once for a model, so it is not tuned.
#include <unified_ops/kernel.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

using uo::Tensor;

template <class T>
class Quantizer {
  using C = uo::Compute<T>;

 public:
  Quantizer(Tensor weight, int64_t bits, int64_t group_size, bool transpose, Tensor packed,
            Tensor scale)
      : weight_(weight.data<T>()),
        packed_(static_cast<uint8_t*>(packed.raw_data())),
        scale_(scale.data<T>()),
        row_step_(weight.stride(0)),
        column_step_(weight.stride(1)),
        rows_(weight.size(0)),
        columns_(weight.size(1)),
        bits_(bits),
        most_(bits == 8 ? 127 : 7),
        // The rectangle of the weight that shares one scale.
        height_(transpose    ? 1
                : group_size ? group_size
                             : std::max<int64_t>(rows_, 1)),
        width_(!transpose   ? 1
               : group_size ? group_size
                            : std::max<int64_t>(columns_, 1)) {}

  int64_t bands() const { return uo::ceil_div(rows_, height_); }
  int64_t band_size() const { return std::min(height_, rows_) * columns_; }

  void quantize_band(int64_t band) const {
    const int64_t begin = band * height_, end = std::min(rows_, begin + height_);
    std::vector<C> steps(uo::ceil_div(columns_, width_));
    each(begin, end, [&](C value, int64_t, int64_t group) {
      const C size = std::abs(value);
      if (size > steps[group] || size != size) steps[group] = size;
    });
    // Divide by the scale after it is rounded to T, since that is what dequantisation will use.
    for (size_t i = 0; i < steps.size(); ++i) {
      steps[i] = scale_[band * steps.size() + i] = static_cast<T>(steps[i] / most_);
    }
    each(begin, end, [&](C value, int64_t at, int64_t group) {
      const C ratio = value / steps[group];
      const int whole =
          std::isfinite(ratio) ? int(std::nearbyint(std::clamp(ratio, -most_, most_))) : 0;
      if (bits_ == 8) return void(packed_[at] = whole);
      packed_[at / 2] = at % 2 ? packed_[at / 2] | (whole & 15) << 4 : whole & 15;
    });
  }

 private:
  // Calls `visit(value, its place in a dense weight, its group within the band)`.
  template <class Visit>
  void each(int64_t begin, int64_t end, Visit visit) const {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0, group = 0; column < columns_; ++group) {
        for (const int64_t stop = column + std::min(width_, columns_ - column); column < stop;
             ++column) {
          visit(weight_[row * row_step_ + column * column_step_], row * columns_ + column, group);
        }
      }
    }
  }

  const T* const weight_;
  uint8_t* const packed_;
  T* const scale_;
  const int64_t row_step_, column_step_, rows_, columns_, bits_;
  const C most_;
  const int64_t height_, width_;
};

void quantize_weight(uo::Context& context, Tensor weight, int64_t bits, int64_t group_size,
                     bool transpose, Tensor packed, Tensor scale) {
  uo::dispatch(uo::kFloats, weight.dtype(), [&](auto zero) {
    using T = decltype(zero);
    if (weight.numel() == 0) return void(std::fill_n(scale.data<T>(), scale.numel(), T(0)));
    const Quantizer<T> quantizer(weight, bits, group_size, transpose, packed, scale);
    uo::parallel_for(context, quantizer.bands(), quantizer.band_size(),
                     [&](int64_t begin, int64_t end) {
                       for (int64_t band = begin; band < end; ++band) quantizer.quantize_band(band);
                     });
  });
}
UO_KERNEL(quantize_weight, uo::kFloats, uo::kStrided);

}  // namespace
