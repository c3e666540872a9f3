// softmax and its gradient: along rows for the last dimension, and down columns for any other.
#include <algorithm>

#include "../common/exponential.h"
#include "../common/inlined.h"
#include "../common/lookahead.h"
#include "../common/ties_away.h"

namespace {

using uo::Row;
using uo::Scratch;
using uo::Sink;
using uo::detail::add_carrying;
using uo::detail::unchanged;

template <class T>
struct Peak {
  using Result = uo::Compute<T>;

  template <class First, class Work, class... Rows>
  static Result over(First x, Work work, Rows... rows) {
    return uo::maximum([=](auto x, auto&... others) { return work(others...), x; }, x, rows...);
  }
};

// Writes the unnormalised exponential of each element, and returns 1 / their sum.
template <class T, class Powers>
uo::Compute<T> write_odds(Row<const T> x, uo::Compute<T> peak, Powers powers) {
  const auto term = [=](auto& sum, auto x, auto& power) {
    sum += power = odds<kPrecisionFor<T>>(x - peak).value();
  };
  return 1 / uo::sum(term, x, powers);
}

template <class T>
void forward_row(Lookahead<Peak<T>>& peaks, Row<const T> x, Sink<T> out, Scratch<T> powers) {
  const auto scale = write_odds(x, peaks.reduce(x), powers);
  peaks.map(
      x, [=](auto& out, auto power) { out = power * scale; }, ties_away(out), unchanged(powers));
}

// If the result is neither rounded nor streamed, its own row serves as scratch. The time to fetch
// that row is then hidden behind the exponentials.
template <class T>
void forward_row_in_place(Lookahead<Peak<T>>& peaks, Row<const T> x, Row<T> out) {
  const T scale = write_odds(x, peaks.reduce(x), out);
  peaks.map(
      x, [=](auto power, auto& out) { out = power * scale; }, out.as_input().without_prefetch(),
      out.without_prefetch());
}

template <class T>
void forward_rows(uo::Context& context, int64_t row_dims, uo::Tensor x, uo::Tensor out) {
  if constexpr (!uo::kIsHalf<T>) {
    if (!context.should_stream(2 * x.numel() * sizeof(T))) {
      return uo::for_each_row(context, row_dims, Inlined<forward_row_in_place<T>>{}, x, out);
    }
  }
  uo::for_each_row(context, row_dims, Inlined<forward_row<T>>{}, x, out);
}

template <class T>
void backward_row(Row<const T> y, Row<const T> grad_y, Sink<T> grad_x) {
  const uo::Compute<T> mean =
      uo::sum([](auto& sum, auto y, auto grad) { sum = uo::fma(y, grad, sum); }, y, grad_y);
  uo::map([=](auto y, auto grad, auto& grad_x) { grad_x = y * (grad - mean); }, y, grad_y, grad_x);
}

// Some neighbouring columns of a dense [outer, length, inner] tensor.
struct Columns {
  static constexpr int64_t kMost = 256;
  int64_t offset, width, length, inner;

  template <class T>
  Row<T> row(T* data, int64_t index) const {
    return {data + offset + index * inner, width, inner};
  }
};

// A value for each of the columns.
template <class T>
struct PerColumn : Scratch<T> {
  PerColumn(const Columns& columns, uo::Compute<T> initial) : Scratch<T>(values, columns.width) {
    std::fill_n(values, Scratch<T>::capacity(columns.width), initial);
  }
  Scratch<T> row() const { return *this; }

  alignas(64) uo::Compute<T> values[Columns::kMost];
};

template <class T>
void forward_columns(const Columns& columns, const T* x, T* out) {
  const PerColumn<T> peak(columns, -__builtin_inff()), sum(columns, 0), lost(columns, 0);
  const auto odds_of = [](auto x) { return odds<kPrecisionFor<T>>(x).value(); };
  for (int64_t i = 0; i < columns.length; ++i) {
    uo::map([](auto x, auto& peak) { peak = uo::max(x, peak); }, columns.row(x, i), peak.row());
  }
  for (int64_t i = 0; i < columns.length; ++i) {
    uo::map([=](auto x, auto peak, auto& sum,
                auto& lost) { add_carrying(sum, lost, odds_of(x - peak)); },
            columns.row(x, i), unchanged(peak), sum.row(), lost.row());
  }
  for (int64_t i = 0; i < columns.length; ++i) {
    uo::map([=](auto x, auto peak, auto sum, auto& out) { out = odds_of(x - peak) / sum; },
            columns.row(x, i), unchanged(peak), unchanged(sum), columns.row(out, i));
  }
}

template <class T>
void backward_columns(const Columns& columns, const T* y, const T* grad_y, T* grad_x) {
  const PerColumn<T> mean(columns, 0), lost(columns, 0);
  for (int64_t i = 0; i < columns.length; ++i) {
    uo::map([](auto y, auto grad, auto& mean, auto& lost) { add_carrying(mean, lost, y * grad); },
            columns.row(y, i), columns.row(grad_y, i), mean.row(), lost.row());
  }
  for (int64_t i = 0; i < columns.length; ++i) {
    uo::map([](auto y, auto grad, auto mean, auto& grad_x) { grad_x = y * (grad - mean); },
            columns.row(y, i), columns.row(grad_y, i), unchanged(mean), columns.row(grad_x, i));
  }
}

// The dimension that is normalised, and the elements between its steps. A scalar is one row.
struct Axis {
  Axis(const uo::Tensor& x, int64_t dim) {
    if (x.ndim() == 0) return;
    row_dims = x.ndim() - x.axis(dim);
    length = x.size(dim);
    for (int64_t d = x.axis(dim) + 1; d < x.ndim(); ++d) inner *= x.size(d);
  }
  int64_t row_dims = 0, length = 1, inner = 1;
};

template <class Body>
void for_each_columns(uo::Context& context, const uo::Tensor& x, Axis axis, Body body) {
  if (x.numel() == 0) return;
  const int64_t slab = axis.length * axis.inner, across = uo::ceil_div(axis.inner, Columns::kMost);
  uo::parallel_for(
      context, x.numel() / slab * across, slab / across, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t first = i % across * Columns::kMost;
          body(Columns{i / across * slab + first, std::min(Columns::kMost, axis.inner - first),
                       axis.length, axis.inner});
        }
      });
}

void softmax(uo::Context& context, uo::Tensor x, int64_t dim, uo::Tensor out) {
  const Axis axis(x, dim);
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    if (axis.inner == 1) return forward_rows<T>(context, axis.row_dims, x, out);
    for_each_columns(context, x, axis, [&](const Columns& columns) {
      forward_columns(columns, x.data<T>(), out.data<T>());
    });
  });
}
UO_KERNEL(softmax, uo::kFloats);

void softmax_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor out, int64_t dim,
                      uo::Tensor grad_x) {
  const Axis axis(out, dim);
  uo::dispatch(uo::kFloats, out.dtype(), [&](auto zero) {
    using T = decltype(zero);
    if (axis.inner == 1) {
      return uo::for_each_row(context, axis.row_dims, Inlined<backward_row<T>>{}, out, grad_out,
                              grad_x);
    }
    for_each_columns(context, out, axis, [&](const Columns& columns) {
      backward_columns(columns, out.data<T>(), grad_out.data<T>(), grad_x.data<T>());
    });
  });
}
UO_KERNEL(softmax_backward, uo::kFloats);

}  // namespace
