// moe_permute and its gradient.
#include <algorithm>
#include <numeric>

#include "token_copies.h"
#include "weighted_rows.h"

namespace {

// Writes the place of each copy in a stable sort by expert.
void rank_copies(const Indices& experts, int32_t* rows) {
  const int64_t copies = experts.size();
  int64_t highest = 0;
  for (int64_t i = 0; i < copies; ++i) highest = std::max(highest, experts[i]);
  if (highest <= 4 * copies + 256) {
    std::vector<int64_t> ends(highest + 1);
    return rank_by_counting(experts, 0, highest + 1, rows, ends.data());
  }
  std::vector<int32_t> order(copies);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int32_t a, int32_t b) { return experts[a] < experts[b]; });
  for (int32_t place = 0; place < copies; ++place) rows[order[place]] = place;
}

void moe_permute(uo::Context& context, uo::Tensor tokens, uo::Tensor experts, uo::Tensor permuted,
                 uo::Tensor rows) {
  rank_copies(experts_of_copies(experts, INT64_MAX), rows.data<int32_t>());
  copy_tokens(context, tokens, rows, permuted);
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
