// paged_attention. It checks the lengths and the block table, and runs the forward of attention.
#include "attention/operands.h"

namespace {

using uo::Tensor;
using uo::attending::Paging;
using Lengths = uo::List<int64_t>;

void check_queries(Lengths bounds, int64_t sequences, int64_t tokens) {
  if (bounds.size() != sequences + 1) {
    uo::fail(UO_VALUE_ERROR,
             "'cu_seqlens_q' has %" PRId64 " entries, but must have %" PRId64
             ": a 0, and one for each row of 'block_table'",
             bounds.size(), sequences + 1);
  }
  uo::attending::check_totals("cu_seqlens_q", bounds, "q", tokens);
}

void check_keys(Lengths lengths, const Tensor& table, int64_t block_size) {
  if (lengths.size() != table.size(0)) {
    uo::fail(UO_VALUE_ERROR,
             "'seqlens_k' has %" PRId64 " entries, but 'block_table' has %" PRId64 " rows",
             lengths.size(), table.size(0));
  }
  for (int64_t i = 0; i < lengths.size(); ++i) {
    const int64_t length = lengths[i];
    if (length == 0 || (length > 0 && block_size && (length - 1) / block_size < table.size(1))) {
      continue;
    }
    uo::fail(UO_VALUE_ERROR,
             "'seqlens_k' holds %" PRId64 " at position %" PRId64
             ", but must be from 0 to what a row of 'block_table' holds: %" PRId64
             " blocks of %" PRId64 " keys",
             length, i, table.size(1), block_size);
  }
}

// Checks only the entries that will be read. The others are padding, or lie before the window.
void check_blocks(const Paging& paging, int64_t blocks, int64_t window_left) {
  for (int64_t i = 0; i < paging.sequences(); ++i) {
    const uo::attending::Sequence sequence = paging.sequence(i);
    if (sequence.queries == 0 || sequence.keys == 0) continue;
    const int64_t first = sequence.first_seen(0, window_left) / paging.block_size();
    const int64_t last = (sequence.keys - 1) / paging.block_size();
    for (int64_t number = first; number <= last; ++number) {
      const int64_t block = paging.block(i, number);
      if (block >= 0 && block < blocks) continue;
      uo::fail(UO_INDEX_ERROR,
               "'block_table' holds %" PRId64 " at [%" PRId64 ", %" PRId64
               "], but the caches have %" PRId64 " blocks",
               block, i, number, blocks);
    }
  }
}

void paged_attention(uo::Context& context, Tensor q, Tensor key_cache, Tensor value_cache,
                     Tensor block_table, Lengths cu_seqlens_q, Lengths seqlens_k, bool causal,
                     int64_t window_left, std::optional<double> scale, double softcap, Tensor out,
                     Tensor lse) {
  check_keys(seqlens_k, block_table, key_cache.size(1));
  check_queries(cu_seqlens_q, block_table.size(0), q.size(0));
  const Paging paging(block_table, key_cache.size(1), cu_seqlens_q, seqlens_k);
  check_blocks(paging, key_cache.size(0), window_left);
  const auto window = uo::attending::window_of(causal, window_left);
  uo::attending::Operands operands{q, key_cache, value_cache, window, scale, softcap};
  operands.paging = &paging;
  uo::attending::forward(context, operands, out, lse);
}
UO_KERNEL(paged_attention, uo::kFloats, uo::kStrided);

}  // namespace
