// merge_attention.
#include <unified_ops/kernel.h>

#include <algorithm>

namespace {

using uo::Tensor;

// The rows of a tensor at any strides, counted through its first `dims` dimensions.
template <class T>
class Rows {
 public:
  Rows(const Tensor& tensor, int64_t dims)
      : tensor_(tensor),
        data_(tensor.data<T>()),
        dims_(dims),
        is_dense_(tensor.is_dense()),
        width_(dims < tensor.ndim() ? tensor.size(-1) : 1),
        step_(dims < tensor.ndim() ? tensor.stride(-1) : 1) {}

  const T* operator[](int64_t row) const {
    if (is_dense_) return data_ + row * width_;
    const T* found = data_;
    for (int64_t d = dims_ - 1; d >= 0; row /= tensor_.size(d--)) {
      found += row % tensor_.size(d) * tensor_.stride(d);
    }
    return found;
  }

  // The row itself, or a copy in `room` if its elements lie apart.
  uo::Row<const T> dense(int64_t row, T* room) const {
    const T* const from = (*this)[row];
    if (step_ == 1) return {from, width_};
    for (int64_t i = 0; i < width_; ++i) room[i] = from[i * step_];
    return {room, width_};
  }
  int64_t room() const { return step_ == 1 ? 0 : width_; }

 private:
  const Tensor& tensor_;
  const T* data_;
  int64_t dims_;
  bool is_dense_;
  int64_t width_, step_;
};

template <class V>
struct Shares {
  Shares(V lse_a, V lse_b) {
    constexpr float kNothing = -__builtin_inff();
    const V peak = uo::max(lse_a, lse_b), shift = peak == kNothing ? V{} : peak;
    a = uo::exp(lse_a - shift), b = uo::exp(lse_b - shift);
    const V total = a + b, divisor = total == 0 ? uo::like(total, 1) : total;
    // The larger weight is 1.
    lse = peak + uo::log1p(total != total ? total : uo::min(a, b));
    a /= divisor, b /= divisor;
  }

  V a, b, lse;
};

template <class T>
void merge(uo::Context& context, const Tensor& out_a, const Tensor& lse_a, const Tensor& out_b,
           const Tensor& lse_b, const Tensor& out, const Tensor& lse) {
  using C = uo::Compute<T>;
  using V = uo::Vec<C>;
  constexpr int64_t kLanes = uo::kLanes<C>;
  const int64_t dims = lse.ndim(), width = out.size(-1);
  const Rows<T> rows_a(out_a, dims), rows_b(out_b, dims);
  const Rows<C> logs_a(lse_a, dims), logs_b(lse_b, dims);
  T* const merged = out.data<T>();
  C* const logs = lse.data<C>();
  uo::parallel_for(context, lse.numel(), 3 * (width + 1), [&](int64_t begin, int64_t end) {
    const uo::Buffer<T> room_a(rows_a.room()), room_b(rows_b.room());
    for (int64_t first = begin; first < end; first += kLanes) {
      const int64_t count = std::min(kLanes, end - first);
      V log_a{}, log_b{};
      for (int64_t i = 0; i < count; ++i) {
        log_a[i] = *logs_a[first + i], log_b[i] = *logs_b[first + i];
      }
      const Shares<V> shares(log_a, log_b);
      uo::store(logs + first, shares.lse, count);
      for (int64_t i = 0; i < count; ++i) {
        // A side with no keys may hold anything.
        const auto has_a = uo::splat<V>(log_a[i]) != -__builtin_inff();
        const auto has_b = uo::splat<V>(log_b[i]) != -__builtin_inff();
        const V share_a = uo::splat<V>(shares.a[i]), share_b = uo::splat<V>(shares.b[i]);
        uo::map(
            [=](V a, V b, V& sum) {
              sum = uo::fma(has_a ? a : V{}, share_a, (has_b ? b : V{}) * share_b);
            },
            rows_a.dense(first + i, room_a.data()), rows_b.dense(first + i, room_b.data()),
            uo::Row<T>(merged + (first + i) * width, width));
      }
    }
  });
}

void merge_attention(uo::Context& context, Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b,
                     Tensor out, Tensor lse) {
  if (lse.numel() == 0) return;
  uo::dispatch(uo::kFloats, out.dtype(), [&](auto zero) {
    merge<decltype(zero)>(context, out_a, lse_a, out_b, lse_b, out, lse);
  });
}
UO_KERNEL(merge_attention, uo::kFloats, uo::kStrided);

}  // namespace
