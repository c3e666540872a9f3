// top_k_top_p. It narrows a row to a few candidates, finds the lowest logit to keep among them, and
// then writes the row.
#include <vector>

#include "../common/exponential.h"
#include "../common/indices.h"
#include "candidates.h"

namespace {

using uo::Row;

// Each thread needs its own Filter.
template <class T>
class Filter {
 public:
  explicit Filter(int64_t width) : candidates_(width) {}

  void write_row(Row<const T> logits, int64_t k, double p, Row<T> out) {
    const bool has_k = k > 0 && k < logits.size();
    Limit limit{has_k ? kth_largest(logits, k) : -kInfinity, 0};
    if (p < 1) limit = nucleus(logits, limit.lowest, std::max(p, 0.0));
    uo::map([=](auto x, auto& out) { out = x < limit.lowest ? uo::like(x, -kInfinity) : x; },
            logits, out);
    drop_ties(out, limit);
  }

 private:
  using C = uo::Compute<T>;
  using V = uo::Vec<C>;
  static constexpr C kInfinity = __builtin_inff();

  struct Limit {
    C lowest;
    // How many logits equal to `lowest` are dropped too. The last one is always kept.
    double dropped_ties;
  };

  C kth_largest(Row<const T> logits, int64_t k) {
    // Fold the row into columns. Each column's maximum is a different logit, so the k-th largest
    // maximum is a lower bound on the k-th largest logit. With at least 4 * k columns it is close.
    const int64_t columns = uo::ceil_div(4 * k, 256) * 256;
    C floor = -kInfinity;
    if (2 * columns <= logits.size()) {
      peaks_.assign(columns, -kInfinity);
      for (int64_t at = 0; at + columns <= logits.size(); at += columns) {
        uo::map([](auto x, auto& peak) { peak = uo::max(x, peak); }, logits.slice(at, columns),
                uo::Scratch<T>(peaks_.data(), columns));
      }
      candidates_.collect(peaks_.data(), columns, floor);
      floor = candidates_.largest(k);
    }
    candidates_.collect(logits.data(), logits.size(), floor);
    return candidates_.largest(k);
  }

  // For the logits that are not below `floor`.
  Limit nucleus(Row<const T> logits, C floor, double p) {
    const bool is_narrowed = floor > -kInfinity;
    if (is_narrowed) candidates_.collect(logits.data(), logits.size(), floor);
    // NaN becomes infinity.
    const auto ranked = [](V x) { return uo::min(x, uo::like(x, kInfinity)); };
    const C peak =
        is_narrowed ? uo::maximum(ranked, candidates_.values()) : uo::maximum(ranked, logits);
    if (!__builtin_isfinite(peak)) return {floor, 0};  // There are no probabilities.
    const auto weigh = [=](V x) { return odds<Precision::kFull>(x - peak).value(); };
    double budget;
    if (is_narrowed) {
      budget = (1 - p) * uo::sum([=](V& sum, V x) { sum += weigh(x); }, candidates_.values());
    } else {
      // All the logits below this floor together weigh less than the mass that may be dropped.
      floor = peak + C(__builtin_log((1 - p) / (2 * logits.size())));
      const auto [total, below] = uo::sums<2>(
          [=](V& total, V& below, V x) {
            const V weight = weigh(x);
            total += weight;
            below += x < floor ? weight : V{};
          },
          logits);
      budget = (1 - p) * total - below;
      candidates_.collect(logits.data(), logits.size(), floor);
    }
    const auto [lowest, unspent] = candidates_.cut(budget, peak, weigh);
    return {lowest, unspent / weigh(uo::splat<V>(lowest))[0]};
  }

  // Ties at the lowest indices are dropped first, as with a stable ascending sort.
  static void drop_ties(Row<T> out, Limit limit) {
    constexpr int64_t kLanes = uo::kLanes<C>;
    T* previous = nullptr;
    for (int64_t at = 0; at < out.size() && limit.dropped_ties >= 1; at += kLanes) {
      const int64_t end = std::min(at + kLanes, out.size());
      if (end - at == kLanes && !uo::any(uo::load(out.data() + at) == limit.lowest)) continue;
      for (int64_t i = at; i < end && limit.dropped_ties >= 1; ++i) {
        if (static_cast<C>(out[i]) != limit.lowest) continue;
        if (previous) *previous = -kInfinity, --limit.dropped_ties;
        previous = &out[i];
      }
    }
  }

  Candidates<C> candidates_;
  std::vector<C> peaks_;
};

void top_k_top_p(uo::Context& context, uo::Tensor logits, std::optional<uo::Tensor> k,
                 std::optional<uo::Tensor> p, uo::Tensor out) {
  if (logits.numel() == 0) return;
  const int64_t width = logits.size(-1), ahead = uo::detail::kPrefetchBytes / logits.element_size();
  uo::dispatch(uo::kFloats, logits.dtype(), [&](auto zero) {
    using T = decltype(zero);
    const auto mass = [&](int64_t row) -> uo::Compute<T> {
      if (p->dtype() == UO_FLOAT32) return p->data<float>()[row];
      return p->data<T>()[row];
    };
    uo::parallel_for(context, logits.numel() / width, 4 * width, [&](int64_t begin, int64_t end) {
      Filter<T> filter(width);
      for (int64_t row = begin; row < end; ++row) {
        filter.write_row({logits.data<T>() + row * width, width, ahead},
                         k ? Indices("k", *k)[row] : 0, p ? mass(row) : 1,
                         {out.data<T>() + row * width, width, ahead});
      }
    });
  });
}
UO_KERNEL(top_k_top_p, uo::kFloats);

}  // namespace
