// What `attention`, `varlen_attention` and `paged_attention` pass to the core that they share.
#ifndef UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_
#define UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_

#include <unified_ops/kernel.h>

#include <algorithm>

namespace uo {
inline namespace UO_ISA_NAMESPACE {
namespace attending {

// How many keys a query sees before and after its own. A negative number is unlimited.
struct Window {
  int64_t left = -1, right = -1;
};

inline Window window_of(bool causal, int64_t left, int64_t right = -1) {
  return {left, causal ? 0 : right};
}

struct Sequence {
  // The last query lines up with the last key. So this is negative if there are more queries.
  int64_t own_key(int64_t query) const { return query + keys - queries; }

  // A query sees the keys from `first_seen` up to, but not including, `reach`.
  int64_t first_seen(int64_t query, int64_t left) const {
    const int64_t own = own_key(query);
    return left < 0 || own < left ? 0 : own - left;
  }
  int64_t reach(int64_t query, int64_t right) const {
    return right < 0 || right >= queries - query ? keys
                                                 : std::max<int64_t>(own_key(query) + right + 1, 0);
  }

  int64_t first_query = 0, queries = 0, first_key = 0, keys = 0;
};

// Where each sequence of a packed batch lies among all tokens.
struct Packing {
  int64_t sequences() const { return query_totals.size() - 1; }
  Sequence sequence(int64_t i) const {
    return {query_totals[i], query_totals[i + 1] - query_totals[i], key_totals[i],
            key_totals[i + 1] - key_totals[i]};
  }

  List<int64_t> query_totals, key_totals;
};

// Where the queries of each sequence lie among all tokens, and where its keys lie in the caches.
class Paging {
 public:
  Paging(const Tensor& table, int64_t block_size, List<int64_t> totals, List<int64_t> lengths)
      : table_(table.raw_data()),
        row_step_(table.stride(0)),
        step_(table.stride(1)),
        wide_(table.dtype() == UO_INT64),
        block_size_(block_size),
        totals_(totals),
        lengths_(lengths) {}

  int64_t sequences() const { return lengths_.size(); }
  Sequence sequence(int64_t i) const {
    return {totals_[i], totals_[i + 1] - totals_[i], 0, lengths_[i]};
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
  List<int64_t> totals_, lengths_;
};

// Fails unless the list called `name` rises from 0 to the number of tokens in `tensor`.
inline void check_totals(const char* name, List<int64_t> totals, const char* tensor,
                         int64_t tokens) {
  if (totals.size() == 0) fail(UO_VALUE_ERROR, "'%s' is empty, but must begin with 0", name);
  const int64_t last = totals[totals.size() - 1];
  if (totals[0] != 0 || last != tokens) {
    fail(UO_VALUE_ERROR,
         "'%s' goes from %" PRId64 " to %" PRId64 ", but must go from 0 to the %" PRId64
         " tokens of '%s'",
         name, totals[0], last, tokens, tensor);
  }
  for (int64_t i = 1; i < totals.size(); ++i) {
    if (totals[i] >= totals[i - 1]) continue;
    fail(UO_VALUE_ERROR,
         "'%s' falls from %" PRId64 " to %" PRId64 " at position %" PRId64
         ", but must hold running totals",
         name, totals[i - 1], totals[i], i);
  }
}

// The tensors are [batch, heads, sequence, width]. With `packing` they are [tokens, heads, width].
// With `paging` the queries are packed, and the keys and values are [blocks, block_size, heads,
// width]. Only the first layout takes a mask, a bias, sinks and dropout.
struct Operands {
  Tensor q, k, v;
  Window window;
  std::optional<double> scale;
  double softcap = 0;
  std::optional<Tensor> mask = {}, bias = {}, sinks = {};
  double dropout = 0;
  Generator generator = {};
  const Packing* packing = nullptr;
  const Paging* paging = nullptr;
};

// What a backward takes beside the operands, and the gradients that it writes.
struct BackwardTensors {
  Tensor grad_out, out, lse, grad_q, grad_k, grad_v;
  std::optional<Tensor> grad_lse = {}, grad_bias = {}, grad_sinks = {};
};

// Both are compiled once, in attention.cpp.
void forward(const Context& context, const Operands& operands, const Tensor& out,
             const Tensor& lse);
void backward(const Context& context, const Operands& operands, const BackwardTensors& tensors);

}  // namespace attending
}  // namespace UO_ISA_NAMESPACE
}  // namespace uo

#endif  // UNIFIED_OPS_CPU_ATTENTION_OPERANDS_H_
