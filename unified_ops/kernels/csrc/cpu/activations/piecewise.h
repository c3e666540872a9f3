// A smooth function as 32 short polynomials, whose coefficients AVX-512 looks up in its registers.
#ifndef UNIFIED_OPS_CPU_PIECEWISE_H_
#define UNIFIED_OPS_CPU_PIECEWISE_H_

#include <unified_ops/kernel.h>

#if UO_ISA == 2

namespace {

// For arguments from zero to kEnd. Piece j is centred on j / 4.
template <int kDegree>
class Piecewise {
 public:
  static constexpr float kEnd = 7.75;

  // Each piece interpolates the function at its Chebyshev nodes.
  constexpr explicit Piecewise(double (*function)(double)) {
    for (int piece = 0; piece < kPieces; ++piece) {
      double nodes[kTerms] = {}, differences[kTerms] = {}, terms[kTerms] = {};
      for (int i = 0; i < kTerms; ++i) {
        nodes[i] = kWidth / 2 * __builtin_cos(3.141592653589793 * (i + 0.5) / kTerms);
        differences[i] = function(piece * kWidth + nodes[i]);
      }
      // Compute Newton's divided differences, then expand the Newton form into coefficients.
      for (int order = 1; order < kTerms; ++order) {
        for (int i = kDegree; i >= order; --i) {
          differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order]);
        }
      }
      for (int i = kDegree; i >= 0; --i) {
        for (int k = kDegree; k >= 0; --k) {
          terms[k] = (k ? terms[k - 1] : differences[i]) - nodes[i] * terms[k];
        }
      }
      for (int k = 0; k < kTerms; ++k) coefficients_[k][piece] = static_cast<float>(terms[k]);
    }
  }

  UO_INLINE uo::Vec<float> operator()(uo::Vec<float> x) const {
    constexpr float kRounder = uo::detail::kRounder * kWidth;
    const auto rounded = x + kRounder, rest = x - (rounded - kRounder);
    const auto coefficient = [&](int k) UO_INLINE_LAMBDA {
      return __builtin_shuffle(uo::load(coefficients_[k]), uo::load(coefficients_[k] + kPieces / 2),
                               (uo::Vec<int32_t>)rounded);
    };
    auto sum = coefficient(kDegree);
#pragma GCC unroll 8
    for (int k = kDegree - 1; k >= 0; --k) sum = uo::fma(sum, rest, coefficient(k));
    return sum;
  }

 private:
  static constexpr int kPieces = 32, kTerms = kDegree + 1;
  static constexpr double kWidth = 0.25;

  alignas(64) float coefficients_[kTerms][kPieces] = {};
};

}  // namespace

#endif

#endif  // UNIFIED_OPS_CPU_PIECEWISE_H_
