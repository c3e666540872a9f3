// rotary_embedding and its gradient with respect to x.
#include <unified_ops/kernel.h>

namespace {

using uo::Row;
using uo::Sink;

// Rotates each pair (a, b) in the columns that the tables cover, and copies the other columns. The
// gradient applies the transposed rotation.
template <class T, class Table, bool kTransposed, bool kInterleaved>
struct Rotation {
  template <class V>
  static UO_INLINE void rotate(V cos_a, V cos_b, V sin_a, V sin_b, V a, V b, V& out_a, V& out_b) {
    out_a = uo::fma(kTransposed ? b : -b, kTransposed ? sin_b : sin_a, a * cos_a);
    out_b = uo::fma(kTransposed ? -a : a, kTransposed ? sin_a : sin_b, b * cos_b);
  }

  template <int kHalf>
  static constexpr auto half_of_rotation =
      [](auto cos_a, auto cos_b, auto sin_a, auto sin_b, auto a, auto b, auto& out) {
        decltype(a) both[2];
        rotate(cos_a, cos_b, sin_a, sin_b, a, b, both[0], both[1]);
        out = both[kHalf];
      };

  void operator()(Row<const T> x, Row<const Table> cosines, Row<const Table> sines,
                  Sink<T> out) const {
    if (const int64_t width = cosines.size(); width < x.size()) {
      __builtin_memcpy(out.data() + width, x.data() + width, (x.size() - width) * sizeof(T));
      x = x.slice(0, width);
      out = out.slice(0, width);
    }
    // All heads share the tables, so those are already in the cache.
    const auto cos = cosines.without_prefetch(), sin = sines.without_prefetch();
    if (kInterleaved) {
      return uo::map_neighbours(
          [](auto x, auto cos, auto sin, auto& out) {
            rotate(cos.first, cos.second, sin.first, sin.second, x.first, x.second, out.first,
                   out.second);
          },
          x, cos, sin, out);
    }
    const int64_t half = x.size() / 2;
    const auto a = x.slice(0, half), b = x.slice(half, half);
    // The first row decides how a loop orders its lanes. With the tables first, float32 tables
    // beside bfloat16 data need no shuffles.
    const auto pass = [&](auto function, auto... rows) {
      uo::map(function, cos.slice(0, half), cos.slice(half, half), sin.slice(0, half),
              sin.slice(half, half), rows...);
    };
    if constexpr (uo::kIsHalf<T>) {
      pass([](auto&... vectors) { rotate(vectors...); }, a, b, out.slice(0, half),
           out.slice(half, half));
    } else {
      // Two passes write the row in order, which is faster. Half precision takes one pass, because
      // two would convert each input twice.
      pass(half_of_rotation<0>, a, b.without_prefetch(), out.slice(0, half));
      pass(half_of_rotation<1>, a.without_prefetch(), b, out.slice(half, half));
    }
  }
};

template <class T, class Table, bool kTransposed>
void rotate_rows(uo::Context& context, uo::Tensor x, uo::Tensor cos, uo::Tensor sin,
                 bool interleaved, uo::Tensor out) {
  const auto each_row = [&](auto row) { uo::for_each_row(context, 1, row, x, cos, sin, out); };
  interleaved ? each_row(Rotation<T, Table, kTransposed, true>{})
              : each_row(Rotation<T, Table, kTransposed, false>{});
}

template <bool kTransposed>
void apply(uo::Context& context, uo::Tensor x, uo::Tensor cos, uo::Tensor sin, bool interleaved,
           uo::Tensor out) {
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    cos.dtype() == x.dtype()
        ? rotate_rows<T, T, kTransposed>(context, x, cos, sin, interleaved, out)
        : rotate_rows<T, uo::Compute<T>, kTransposed>(context, x, cos, sin, interleaved, out);
  });
}

constexpr auto rotary_embedding = apply<false>;
UO_KERNEL(rotary_embedding, uo::kFloats, uo::kStrided);

constexpr auto rotary_embedding_backward = apply<true>;
UO_KERNEL(rotary_embedding_backward, uo::kFloats, uo::kStrided);

}  // namespace
