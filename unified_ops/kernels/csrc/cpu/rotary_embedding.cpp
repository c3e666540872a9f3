// rotary_embedding and its gradient with respect to x.
#include <unified_ops/kernel.h>

namespace {

using uo::Row;
using uo::Sink;

// Rotates each pair (a, b) of a row. The gradient applies the transposed rotation.
template <class T, bool kTransposed, bool kInterleaved>
struct Rotation {
  template <class V>
  static UO_INLINE void rotate(V a, V b, V cos_a, V cos_b, V sin_a, V sin_b, V& out_a, V& out_b) {
    out_a = uo::fma(kTransposed ? b : -b, kTransposed ? sin_b : sin_a, a * cos_a);
    out_b = uo::fma(kTransposed ? -a : a, kTransposed ? sin_a : sin_b, b * cos_b);
  }

  void operator()(Row<const T> x, Row<const T> cosines, Row<const T> sines, Sink<T> out) const {
    // Every head shares them, so they are in the cache.
    const auto cos = cosines.without_prefetch(), sin = sines.without_prefetch();
    if (kInterleaved) {
      return uo::map_neighbours(
          [](auto x, auto cos, auto sin, auto& out) {
            rotate(x.first, x.second, cos.first, cos.second, sin.first, sin.second, out.first,
                   out.second);
          },
          x, cos, sin, out);
    }
    const int64_t half = x.size() / 2;
    uo::map([](auto&... vectors) { rotate(vectors...); }, x.slice(0, half), x.slice(half, half),
            cos.slice(0, half), cos.slice(half, half), sin.slice(0, half), sin.slice(half, half),
            out.slice(0, half), out.slice(half, half));
  }
};

template <bool kTransposed>
void apply(uo::Context& context, uo::Tensor x, uo::Tensor cos, uo::Tensor sin, bool interleaved,
           uo::Tensor out) {
  uo::dispatch(uo::kFloats, x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto each_row = [&](auto row) { uo::for_each_row(context, 1, row, x, cos, sin, out); };
    interleaved ? each_row(Rotation<T, kTransposed, true>{})
                : each_row(Rotation<T, kTransposed, false>{});
  });
}

constexpr auto rotary_embedding = apply<false>;
UO_KERNEL(rotary_embedding, uo::kFloats, uo::kStrided);

constexpr auto rotary_embedding_backward = apply<true>;
UO_KERNEL(rotary_embedding_backward, uo::kFloats, uo::kStrided);

}  // namespace
