// Quantising a row to int8 by its largest magnitude.
#ifndef UNIFIED_OPS_CPU_QUANTIZED_ROWS_H_
#define UNIFIED_OPS_CPU_QUANTIZED_ROWS_H_

#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

// Adding this leaves no bits for a fraction, so the sum's low bits are the nearest integer.
template <class C>
constexpr C kRounder = std::is_same_v<C, float> ? uo::detail::kRounder : 0x1.8p52;

// A row of int8 to which a loop writes `value + kRounder`. The row removes the bias.
struct Biased : uo::Sink<int8_t> {
  template <uo::Order kOrder, class C, bool kTail>
  UO_INLINE void write(int64_t at, uo::Pair<C> pair) const {
    if constexpr (std::is_same_v<C, float>) {
      using uo::detail::Bits;
      // Only AVX2 saturates as it narrows, and so needs the bias removed. The others read only the
      // low bits.
      const Bits bias = UO_ISA == 1 && kOrder == uo::Order::kHalves
                            ? (Bits)uo::like(pair.first, kRounder<C>)
                            : Bits{};
      Sink::write<kOrder, C, kTail>(
          at, uo::detail::RoundedPair{(Bits)pair.first - bias, (Bits)pair.second - bias});
    } else {
      Sink::write<kOrder, C, kTail>(at, {pair.first - kRounder<C>, pair.second - kRounder<C>});
    }
  }
};

// A dense tensor with a last dimension of one added, so that the driver takes each value as a row.
class Column {
 public:
  explicit Column(const uo::Tensor& values) : raw_(*values.raw()) {
    *std::copy_n(values.shape().data(), values.ndim(), shape_) = 1;
    raw_.shape = shape_;
    raw_.strides = nullptr;
    ++raw_.ndim;
  }
  Column(const Column&) = delete;

  uo::Tensor tensor() const { return uo::Tensor(&raw_); }

 private:
  int64_t shape_[UO_MAX_RANK];
  UoTensor raw_;
};

// The absolute value, and infinity for a NaN.
template <class V>
UO_INLINE V magnitude(V x) {
  return uo::min(uo::abs(x), uo::like(x, __builtin_inff()));
}

// The values are the product of one or two `factors`, and `peak` is their largest `magnitude`.
template <class C, class... Factors>
void quantize_by_peak(C peak, uo::Sink<int8_t> y, float& scale, Factors... factors) {
  constexpr C kInfinity = __builtin_inff();
  if (peak == kInfinity) {
    peak = uo::sum([](auto& sum, auto... each) { sum += uo::abs((each * ...)); }, factors...);
  }
  scale = y.size() ? peak / 127 : 0;
  const C divisor = scale;
  if (!(divisor > 0 && divisor < kInfinity)) return void(std::fill_n(y.data(), y.size(), 0));
  const auto quantize = [divisor](auto value) {
    // A subnormal scale is imprecise, so the ratio may exceed 127.
    const auto ratio = uo::max(uo::like(value, -127), value / divisor);
    return uo::min(uo::like(value, 127), ratio) + kRounder<C>;
  };
  if constexpr (sizeof...(factors) == 1) {
    uo::map([=](auto x, auto& y) { y = quantize(x); }, factors..., Biased{y});
  } else {
    uo::map([=](auto x, auto smooth, auto& y) { y = quantize(x * smooth); }, factors..., Biased{y});
  }
}

// Quantises the results of `function(vectors of the rows...)`. `values` holds them unrounded.
template <class T, class Function, class... Rows>
void quantize_results(uo::Sink<int8_t> y, float& scale, uo::Scratch<T> values, Function function,
                      Rows... rows) {
  const auto peak =
      uo::maximum([=](auto& value, auto... each) { return magnitude(value = function(each...)); },
                  values, rows...);
  const auto results = uo::detail::unchanged(values);
  scale = peak / 127;
  if (!__builtin_isnormal(scale)) return quantize_by_peak(peak, y, scale, results);
  // The values are already inexact, so multiplying by the inverse is accurate enough.
  using C = uo::Compute<T>;
  const auto inverse = uo::splat<uo::Vec<C>>(1 / C{scale});
  uo::map([=](auto x, auto& y) { y = uo::fma(x, inverse, uo::like(x, kRounder<C>)); }, results,
          Biased{y});
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_QUANTIZED_ROWS_H_
