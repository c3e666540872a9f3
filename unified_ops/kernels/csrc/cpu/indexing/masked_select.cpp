// masked_select. Each thread counts the selected elements in its part, and then copies them to
// their position in the result.
#include <unified_ops/kernel.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace {

// The two tensors, broadcast to one shape, with the dimensions merged that can be.
class Rows {
 public:
  struct Axis {
    int64_t size, x_step, mask_step;
  };

  Rows(const uo::Tensor& x, const uo::Tensor& mask) {
    const auto size = [](const uo::Tensor& t, int64_t d) { return -d > t.ndim() ? 1 : t.size(d); };
    for (int64_t d = -1; -d <= std::max(x.ndim(), mask.ndim()); --d) {
      const bool x_spreads = size(x, d) == 1, mask_spreads = size(mask, d) == 1;
      if (x_spreads && mask_spreads) continue;
      const Axis next{x_spreads ? size(mask, d) : size(x, d), x_spreads ? 0 : x.stride(d),
                      mask_spreads ? 0 : mask.stride(d)};
      Axis& last = axes_[count_ ? count_ - 1 : 0];
      const bool merges = count_ && next.x_step == last.size * last.x_step &&
                          next.mask_step == last.size * last.mask_step;
      merges ? void(last.size *= next.size) : void(axes_[count_++] = next);
    }
  }

  // Calls `visit(x offset, mask offset, run)` for the runs from element `begin` to `end`.
  template <class Visit>
  void each(int64_t begin, int64_t end, const Visit& visit) const {
    while (begin < end) {
      int64_t x_at = 0, mask_at = 0, rest = begin;
      for (int d = 0; d < count_; rest /= axes_[d++].size) {
        x_at += rest % axes_[d].size * axes_[d].x_step;
        mask_at += rest % axes_[d].size * axes_[d].mask_step;
      }
      Axis run = axes_[0];
      run.size = std::min(end - begin, run.size - begin % run.size);
      visit(x_at, mask_at, run);
      begin += run.size;
    }
  }

 private:
  Axis axes_[UO_MAX_RANK] = {{1, 0, 0}};  // The innermost comes first.
  int count_ = 0;
};

int64_t count_true(const uint8_t* mask, Rows::Axis run) {
  constexpr int kStretch = 128;  // The compiler vectorises a loop of fixed length.
  int64_t count = 0, i = 0;
  for (; run.mask_step == 1 && i + kStretch <= run.size; i += kStretch) {
    uint8_t some = 0;
    for (int j = 0; j < kStretch; ++j) some += mask[i + j] != 0;
    count += some;
  }
  for (; i < run.size; ++i) count += mask[i * run.mask_step] != 0;
  return count;
}

// Writes every element, but advances only past the selected ones. A branch on the mask would often
// be mispredicted.
template <class T>
void copy_selected(const Rows& rows, int64_t begin, int64_t end, const T* x, const uint8_t* mask,
                   T* to, const T* const stop) {
  rows.each(begin, end, [&](int64_t x_at, int64_t mask_at, Rows::Axis run) {
    T* next = to;
    for (int64_t i = 0; i < run.size && next < stop; ++i) {
      *next = x[x_at + i * run.x_step];
      next += mask[mask_at + i * run.mask_step] != 0;
    }
    to = next;
  });
}

void masked_select(uo::Context& context, uo::Tensor x, uo::Tensor mask, uo::Tensor out) {
  const Rows rows(x, mask);
  const auto* flags = static_cast<const uint8_t*>(mask.raw_data());
  const int32_t threads = uo::threads_for(context, out.numel(), 1);
  const auto edge = [&](int32_t thread) { return out.numel() * thread / threads; };
  std::vector<int64_t> starts(threads + 1);
  context.parallel(threads, [&](int32_t thread) {
    int64_t count = 0;
    rows.each(edge(thread), edge(thread + 1),
              [&](int64_t, int64_t at, Rows::Axis run) { count += count_true(flags + at, run); });
    starts[thread + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  context.parallel(threads, [&](int32_t thread) {
    const auto copy = [&](auto zero) {
      using T = decltype(zero);
      T* to = static_cast<T*>(out.raw_data());
      copy_selected(rows, edge(thread), edge(thread + 1), static_cast<const T*>(x.raw_data()),
                    flags, to + starts[thread], to + starts[thread + 1]);
    };
    const int64_t size = x.element_size();
    size == 1   ? copy(uint8_t{})
    : size == 2 ? copy(uint16_t{})
    : size == 4 ? copy(uint32_t{})
                : copy(uint64_t{});
  });
  uo::shrink(context, out, {starts.back()});
}
UO_KERNEL(masked_select, uo::kFloats, uo::kSignedIntegers, UO_UINT8, UO_BOOL, uo::kStrided);

}  // namespace
