// moe_unpermute and its gradient.
#include "../common/indices.h"
#include "weighted_rows.h"

namespace {

// A dense tensor of T or of float.
template <class T>
class Weights {
 public:
  explicit Weights(const uo::Tensor& tensor)
      : data_(tensor.raw_data()), is_float_(tensor.dtype() == UO_FLOAT32) {}

  uo::Compute<T> operator()(int64_t i) const {
    if (is_float_) return static_cast<const float*>(data_)[i];
    return static_cast<const T*>(data_)[i];
  }
  void set(int64_t i, uo::Compute<T> value) const {
    if (is_float_) return void(static_cast<float*>(data_)[i] = value);
    static_cast<T*>(data_)[i] = value;
  }

 private:
  void* data_;
  bool is_float_;
};

void moe_unpermute(uo::Context& context, uo::Tensor permuted, uo::Tensor rows, uo::Tensor weights,
                   uo::Tensor out) {
  const Indices places = Indices("rows", rows).within(INT64_MIN, permuted.size(0));
  uo::dispatch(uo::kFloats, permuted.dtype(), [&](auto zero) {
    using T = decltype(zero);
    combine_copies<T>(context, permuted, places, weights.size(1), Weights<T>(weights), out);
  });
}
UO_KERNEL(moe_unpermute, uo::kFloats);

// For each row, a linked list of the copies that read it. Usually there is one, but any number is
// allowed.
struct Readers {
  static constexpr int64_t kEnd = -1;

  Readers(const Indices& rows, int64_t count) : first(count, kEnd), next(rows.size()) {
    for (int64_t i = rows.size() - 1; i >= 0; --i) {
      if (rows[i] >= 0) next[i] = std::exchange(first[rows[i]], i);
    }
  }
  std::vector<int64_t> first, next;
};

void moe_unpermute_backward(uo::Context& context, uo::Tensor grad_out, uo::Tensor permuted,
                            uo::Tensor rows, uo::Tensor weights, uo::Tensor grad_permuted,
                            uo::Tensor grad_weights) {
  const int64_t count = permuted.size(0), width = permuted.size(1), k = weights.size(1);
  const Indices places = Indices("rows", rows).within(INT64_MIN, count);
  const Readers readers(places, count);
  uo::dispatch(uo::kFloats, permuted.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const Weights<T> weight(weights), grad_weight(grad_weights);
    for (int64_t i = 0; i < places.size(); ++i) {
      if (places[i] < 0) grad_weight.set(i, 0);
    }
    const auto row = [width](const uo::Tensor& matrix, int64_t index) {
      return uo::Row<const T>(matrix.data<T>() + index * width, width, 1024 / sizeof(T));
    };
    uo::parallel_for(context, count, 3 * width, [&](int64_t begin, int64_t end) {
      WeightedRows<T> gradient(context.should_stream(2 * permuted.numel() * sizeof(T)));
      for (int64_t p = begin; p < end; ++p) {
        for (int64_t i = readers.first[p]; i != Readers::kEnd; i = readers.next[i]) {
          const auto dot = [](auto& sum, auto a, auto b) { sum = uo::fma(a, b, sum); };
          grad_weight.set(i, uo::sum(dot, row(grad_out, i / k), row(permuted, p)));
          gradient.add(row(grad_out, i / k).data(), weight(i));
        }
        gradient.write_to(grad_permuted.data<T>() + p * width, width);
      }
    });
  });
}
UO_KERNEL(moe_unpermute_backward, uo::kFloats);

}  // namespace
