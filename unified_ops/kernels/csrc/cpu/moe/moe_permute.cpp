// moe_permute and its gradient.
#include <algorithm>
#include <numeric>

#include "../common/copier.h"
#include "../common/indices.h"
#include "weighted_rows.h"

namespace {

// Writes the place of each copy in a stable sort by expert.
void rank_copies(const Indices& experts, int32_t* rows) {
  const int64_t copies = experts.size();
  int64_t highest = 0;
  for (int64_t i = 0; i < copies; ++i) highest = std::max(highest, experts[i]);
  if (highest <= 4 * copies + 256) {
    std::vector<int32_t> next(highest + 2);
    for (int64_t i = 0; i < copies; ++i) ++next[experts[i] + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    for (int64_t i = 0; i < copies; ++i) rows[i] = next[experts[i]]++;
    return;
  }
  std::vector<int32_t> order(copies);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int32_t a, int32_t b) { return experts[a] < experts[b]; });
  for (int32_t place = 0; place < copies; ++place) rows[order[place]] = place;
}

void moe_permute(uo::Context& context, uo::Tensor tokens, uo::Tensor experts, uo::Tensor permuted,
                 uo::Tensor rows) {
  if (experts.numel() > INT32_MAX) {
    uo::fail(UO_VALUE_ERROR, "'experts' has %" PRId64 " entries, more than int32 rows can number",
             experts.numel());
  }
  int32_t* places = rows.data<int32_t>();
  rank_copies(Indices("experts", experts).within(0, INT64_MAX), places);
  const int64_t k = experts.size(1), bytes = tokens.size(1) * tokens.element_size();
  const auto* from = static_cast<const char*>(tokens.raw_data());
  auto* to = static_cast<char*>(permuted.raw_data());
  if (bytes == 0) return;
  uo::detail::balanced_for(
      context, experts.numel(), tokens.size(1), [&](int64_t begin, int64_t end) {
        const Copier copier(context, (tokens.size(0) + experts.numel()) * bytes);
        for (int64_t i = begin; i < end; ++i) {
          copier.copy(to + places[i] * bytes, from + i / k * bytes, bytes);
        }
      });
}
UO_KERNEL(moe_permute, uo::kFloats);

void moe_permute_backward(uo::Context& context, uo::Tensor grad_permuted, uo::Tensor rows,
                          uo::Tensor experts, uo::Tensor grad_tokens) {
  const Indices places = Indices("rows", rows).within(0, grad_permuted.size(0));
  uo::dispatch(uo::kFloats, grad_permuted.dtype(), [&](auto zero) {
    combine_copies<decltype(zero)>(
        context, grad_permuted, places, experts.size(1), [](int64_t) { return 1; }, grad_tokens);
  });
}
UO_KERNEL(moe_permute_backward, uo::kFloats);

}  // namespace
