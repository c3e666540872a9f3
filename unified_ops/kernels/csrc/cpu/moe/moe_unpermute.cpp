// moe_unpermute and its gradient.
#include "../common/indices.h"
#include "weighted_rows.h"

namespace {

void moe_unpermute(uo::Context& context, uo::Tensor permuted, uo::Tensor rows, uo::Tensor weights,
                   uo::Tensor out) {
  const Indices places = Indices("rows", rows).within(0, permuted.size(0));
  uo::dispatch(uo::kFloats, permuted.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto weight = [data = weights.data<T>()](int64_t i) { return data[i]; };
    combine_copies<T>(context, permuted, places, weights.size(1), weight, out);
  });
}
UO_KERNEL(moe_unpermute, uo::kFloats);

// For each row, the copies that were read from it, as linked lists: usually one, but any number.
struct Readers {
  static constexpr int64_t kEnd = -1;

  Readers(const Indices& rows, int64_t count) : first(count, kEnd), next(rows.size()) {
    for (int64_t i = rows.size() - 1; i >= 0; --i) next[i] = std::exchange(first[rows[i]], i);
  }
  std::vector<int64_t> first, next;
};

void moe_unpermute_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor permuted,
                            uo::Tensor rows, uo::Tensor weights, uo::Tensor grad_permuted,
                            uo::Tensor grad_weights) {
  const int64_t count = permuted.size(0), width = permuted.size(1), k = weights.size(1);
  const Readers readers(Indices("rows", rows).within(0, count), count);
  uo::dispatch(uo::kFloats, permuted.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto row = [width](const uo::Tensor& matrix, int64_t index) {
      return uo::Row<const T>(matrix.data<T>() + index * width, width, 1024 / sizeof(T));
    };
    uo::parallel_for(context, count, 3 * width, [&](int64_t begin, int64_t end) {
      WeightedRows<T> gradient(context.should_stream(2 * permuted.numel() * sizeof(T)));
      for (int64_t p = begin; p < end; ++p) {
        for (int64_t i = readers.first[p]; i != Readers::kEnd; i = readers.next[i]) {
          const auto dot = [](auto& sum, auto a, auto b) { sum = uo::fma(a, b, sum); };
          const uo::Compute<T> product = uo::sum(dot, row(grad_out, i / k), row(permuted, p));
          grad_weights.data<T>()[i] = product;
          gradient.add(row(grad_out, i / k).data(), weights.data<T>()[i]);
        }
        gradient.write_to(grad_permuted.data<T>() + p * width, width);
      }
    });
  });
}
UO_KERNEL(moe_unpermute_backward, uo::kFloats);

}  // namespace
