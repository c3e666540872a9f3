// layer_norm and its gradient.
#include "../common/inlined.h"
#include "normalization.h"

namespace {

using uo::Row;
using uo::Sink;
using Optional = std::optional<uo::Tensor>;

// A weight or a bias. An absent one is its neutral value, broadcast to the normalised shape.
template <class P>
class Parameter {
 public:
  Parameter(const Optional& given, uo::List<int64_t> shape, float neutral)
      : given_(given), neutral_(neutral) {
    static constexpr int64_t kNoStrides[UO_MAX_RANK] = {};
    constant_.struct_size = sizeof constant_;
    constant_.dtype = uo::dtype_of<P>();
    constant_.data = &neutral_;
    constant_.ndim = static_cast<int32_t>(shape.size());
    constant_.shape = shape.data();
    constant_.strides = kNoStrides;
  }
  uo::Tensor tensor() const { return given_.value_or(uo::Tensor(&constant_)); }

 private:
  const Optional& given_;
  P neutral_;
  UoTensor constant_{};
};

struct Moments {
  double mean, variance;
};

// The moments of `shifted(x)`. `work` and `rows` are as in Lookahead's `over`.
template <class Shifted, class First, class Work, class... Rows>
Moments moments_of(Shifted shifted, First x, Work work, Rows... rows) {
  const auto [sum, energy] = uo::sums<2>(
      [=](auto& sum, auto& energy, auto x, auto&... others) {
        x = shifted(x);
        sum += x;
        energy = uo::fma(x, x, energy);
        work(others...);
      },
      x, rows...);
  const double mean = sum / x.size();
  const double variance = energy / x.size() - mean * mean;
  return {mean, variance < 0 ? 0 : variance};
}

struct MomentsAboutZero {
  using Result = Moments;

  template <class... Arguments>
  static Result over(Arguments... arguments) {
    return moments_of([](auto x) { return x; }, arguments...);
  }
};

template <class T, class P, class C = uo::Compute<T>>
UO_INLINE void forward_row(Lookahead<MomentsAboutZero>& lookahead, Row<const T> x,
                           Row<const P> weight, Row<const P> bias, double eps, Sink<T> y, C& mean,
                           C& rstd) {
  // One pass is accurate enough if the mean is small beside the deviation.
  Moments moments = lookahead.reduce(x);
  if (4 * moments.mean * moments.mean <= moments.variance && moments.variance < __builtin_inf()) {
    const C centre = mean = moments.mean;
    const C gain = rstd = reciprocal_deviation(moments.variance, eps);
    return lookahead.map(
        x,
        [=](auto x, auto weight, auto bias, auto& y) {
          y = uo::fma((x - centre) * gain, weight, bias);
        },
        x.without_prefetch(), weight.without_prefetch(), bias.without_prefetch(), ties_away<P>(y));
  }
  // The variance lost digits to cancellation, or overflowed. Compute it again around the mean.
  const C shift = moments.mean;
  moments = moments_of([=](auto x) { return x - shift; }, x.without_prefetch(), [] {});
  mean = shift + moments.mean;
  const C rest = moments.mean, gain = rstd = reciprocal_deviation(moments.variance, eps);
  uo::map([=](auto x, auto weight, auto bias,
              auto& y) { y = uo::fma((x - shift - rest) * gain, weight, bias); },
          x, weight.without_prefetch(), bias.without_prefetch(), ties_away<P>(y));
}

void layer_norm(uo::Context& context, uo::Tensor x, uo::List<int64_t> shape, Optional weight,
                Optional bias, double eps, uo::Tensor y, uo::Tensor mean, uo::Tensor rstd) {
  const UoDType parameters = weight.value_or(bias.value_or(x)).dtype();
  dispatch_with_parameters(x.dtype(), parameters, [&](auto data, auto parameter) {
    using T = decltype(data);
    using P = decltype(parameter);
    using C = uo::Compute<T>;
    const auto row = [eps](Lookahead<MomentsAboutZero>& lookahead, Row<const T> x,
                           Row<const P> weight, Row<const P> bias, Sink<T> y, Row<C> mean,
                           Row<C> rstd) {
      forward_row(lookahead, x, weight, bias, eps, y, mean[0], rstd[0]);
    };
    uo::for_each_row(context, shape.size(), row, x, Parameter<P>(weight, shape, 1).tensor(),
                     Parameter<P>(bias, shape, -0.0f).tensor(), y, mean, rstd);
  });
}
UO_KERNEL(layer_norm, uo::kFloats, uo::kStrided);

template <class T, class P, class C = uo::Compute<T>>
void backward_row(Row<const T> x, Row<const T> grad_y, Row<const P> weight, Row<const C> means,
                  Row<const C> rstds, Sink<T> grad_x, uo::Total<T> grad_weight,
                  uo::Total<T> grad_bias) {
  const C mean = means[0], rstd = rstds[0];
  const auto [sum, projection] = uo::sums<2>(
      [=](auto& sum, auto& projection, auto x, auto grad, auto weight, auto& grad_weight,
          auto& grad_bias) {
        const auto share = grad * ((x - mean) * rstd);
        grad_weight += share;
        grad_bias += grad;
        sum = uo::fma(grad, weight, sum);
        projection = uo::fma(share, weight, projection);
      },
      x, grad_y, weight, grad_weight, grad_bias);
  const C offset = -sum / x.size(), slope = -projection / x.size() * rstd;
  uo::map(
      [=](auto x, auto grad, auto weight, auto& grad_x) {
        const auto centred = uo::fma(grad, weight, uo::like(x, offset));
        grad_x = uo::fma(x - mean, uo::like(x, slope), centred) * rstd;
      },
      x, grad_y, weight, grad_x);
}

void layer_norm_backward(uo::Context& context, uo::Tensor grad_y, uo::Tensor x,
                         uo::List<int64_t> shape, uo::Tensor mean, uo::Tensor rstd, Optional weight,
                         uo::Tensor grad_x, uo::Tensor grad_weight, uo::Tensor grad_bias) {
  dispatch_with_parameters(x.dtype(), weight.value_or(x).dtype(), [&](auto data, auto parameter) {
    using P = decltype(parameter);
    uo::for_each_row(context, shape.size(), Inlined<backward_row<decltype(data), P>>{}, x, grad_y,
                     Parameter<P>(weight, shape, 1).tensor(), mean, rstd, grad_x, grad_weight,
                     grad_bias);
  });
}
UO_KERNEL(layer_norm_backward, uo::kFloats, uo::kStrided);

}  // namespace
