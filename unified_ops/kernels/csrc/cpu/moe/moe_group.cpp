// moe_group. Its gradient is that of moe_permute, or a moe_unpermute.
#include "token_copies.h"

namespace {

void moe_group(uo::Context& context, uo::Tensor tokens, uo::Tensor experts, int64_t num_experts,
               int64_t first, std::optional<int64_t>, uo::Tensor permuted, uo::Tensor rows,
               uo::Tensor offsets) {
  int64_t* const ends = offsets.data<int64_t>();
  const int64_t count = offsets.numel(), bytes = tokens.size(1) * tokens.element_size();
  rank_by_counting(experts_of_copies(experts, num_experts), first, count, rows.data<int32_t>(),
                   ends);
  copy_tokens(context, tokens, rows, permuted);
  if (permuted.numel() == 0) return;
  const int64_t used = ends[count - 1];
  char* const unused = static_cast<char*>(permuted.raw_data()) + used * bytes;
  uo::parallel_for(context, rows.numel() - used, tokens.size(1), [&](int64_t begin, int64_t end) {
    __builtin_memset(unused + begin * bytes, 0, (end - begin) * bytes);
  });
}
UO_KERNEL(moe_group, uo::kFloats);

}  // namespace
