// Sorting the copies of tokens by their experts.
#ifndef UNIFIED_OPS_CPU_TOKEN_COPIES_H_
#define UNIFIED_OPS_CPU_TOKEN_COPIES_H_

#include <algorithm>

#include "../common/copier.h"
#include "../common/indices.h"

namespace {

// Fails unless each expert is at least 0 and below `end`.
inline Indices experts_of_copies(const uo::Tensor& experts, int64_t end) {
  if (experts.numel() > INT32_MAX) {
    uo::fail(UO_VALUE_ERROR, "'experts' has %" PRId64 " entries, more than int32 rows can number",
             experts.numel());
  }
  return Indices("experts", experts).within(0, end);
}

// A stable counting sort of the copies that go to the `count` experts starting at `first`. Writes
// each copy's position to `rows` (-1 if it goes to another expert), and the end of each expert's
// copies to `ends`.
inline void rank_by_counting(const Indices& experts, int64_t first, int64_t count, int32_t* rows,
                             int64_t* ends) {
  const auto is_kept = [&](int64_t i) { return experts[i] >= first && experts[i] - first < count; };
  std::fill_n(ends, count, 0);
  for (int64_t i = 0; i < experts.size(); ++i) {
    if (is_kept(i)) ++ends[experts[i] - first];
  }
  for (int64_t e = 0, start = 0; e < count; ++e) start += std::exchange(ends[e], start);
  for (int64_t i = 0; i < experts.size(); ++i) {
    rows[i] = is_kept(i) ? static_cast<int32_t>(ends[experts[i] - first]++) : -1;
  }
}

// Copies each token to those of its `rows` that are not negative.
inline void copy_tokens(const uo::Context& context, const uo::Tensor& tokens,
                        const uo::Tensor& rows, const uo::Tensor& permuted) {
  if (permuted.numel() == 0) return;
  const int64_t k = rows.numel() / tokens.size(0), bytes = tokens.size(1) * tokens.element_size();
  const int32_t* places = rows.data<int32_t>();
  const auto* from = static_cast<const char*>(tokens.raw_data());
  auto* to = static_cast<char*>(permuted.raw_data());
  uo::detail::balanced_for(context, rows.numel(), tokens.size(1), [&](int64_t begin, int64_t end) {
    const Copier copier(context, (tokens.size(0) + rows.numel()) * bytes);
    for (int64_t i = begin; i < end; ++i) {
      if (places[i] >= 0) copier.copy(to + places[i] * bytes, from + i / k * bytes, bytes);
    }
  });
}

}  // namespace

#endif  // UNIFIED_OPS_CPU_TOKEN_COPIES_H_
