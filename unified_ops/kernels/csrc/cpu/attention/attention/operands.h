// What `attention` and `paged_attention` hand to the code that they share.
#ifndef UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_
#define UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_

#include <unified_ops/kernel.h>

#include <algorithm>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace attending {

struct Sequence {
  // The last query lines up with the last key.
  int64_t key_beside(int64_t query) const { return query + keys - queries; }
  int64_t first_seen(int64_t query, int64_t window_left) const {
    const int64_t own = key_beside(query);
    return window_left < 0 || own < window_left ? 0 : own - window_left;
  }

  int64_t first_query, queries, keys;
};

// Where the queries of each sequence lie among all tokens, and its keys in the caches.
class Paging {
 public:
  Paging(const Tensor& table, int64_t block_size, List<int64_t> bounds, List<int64_t> lengths)
      : table_(table.raw_data()),
        row_step_(table.stride(0)),
        step_(table.stride(1)),
        wide_(table.dtype() == UO_INT64),
        block_size_(block_size),
        bounds_(bounds),
        lengths_(lengths) {}

  int64_t sequences() const { return lengths_.size(); }
  Sequence sequence(int64_t i) const {
    return {bounds_[i], bounds_[i + 1] - bounds_[i], lengths_[i]};
  }

  int64_t block_size() const { return block_size_; }
  int64_t block(int64_t sequence, int64_t number) const {
    const int64_t at = sequence * row_step_ + number * step_;
    return wide_ ? static_cast<const int64_t*>(table_)[at]
                 : static_cast<const int32_t*>(table_)[at];
  }

 private:
  const void* table_;
  int64_t row_step_, step_;
  bool wide_;
  int64_t block_size_;
  List<int64_t> bounds_, lengths_;
};

// The tensors are [batch, heads, sequence, width]. With `paging`, the queries and the results are
// [tokens, heads, width], and the keys and values [blocks, block_size, heads, width].
struct Operands {
  Tensor q, k, v;
  std::optional<Tensor> mask;
  bool causal;
  std::optional<double> scale;
  int64_t window_left = -1;
  double softcap = 0;
  const Paging* paging = nullptr;
};

// It is compiled once, in attention.cpp.
void forward(const Context& context, const Operands& operands, const Tensor& out,
             const Tensor& lse);

}  // namespace attending
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_
