// varlen_attention and its gradient. They check the lengths, and then run the core of attention.
#include "attention/operands.h"

namespace {

using uo::Tensor;
using uo::attending::Operands;
using uo::attending::Packing;
using Numbers = uo::List<int64_t>;

Operands checked_operands(const Tensor& q, const Tensor& k, const Tensor& v, const Packing& packing,
                          bool causal, Numbers window, std::optional<double> scale,
                          double softcap) {
  uo::attending::check_totals("cu_seqlens_q", packing.query_totals, "q", q.size(0));
  uo::attending::check_totals("cu_seqlens_k", packing.key_totals, "k", k.size(0));
  if (packing.key_totals.size() != packing.query_totals.size()) {
    uo::fail(UO_VALUE_ERROR,
             "'cu_seqlens_k' has %" PRId64 " entries, but 'cu_seqlens_q' has %" PRId64
             ". Each needs a 0, and one entry for each sequence",
             packing.key_totals.size(), packing.query_totals.size());
  }
  Operands found{q, k, v, uo::attending::window_of(causal, window[0], window[1]), scale, softcap};
  found.packing = &packing;
  return found;
}

void varlen_attention(uo::Context& context, Tensor q, Tensor k, Tensor v, Numbers cu_seqlens_q,
                      Numbers cu_seqlens_k, bool causal, Numbers window,
                      std::optional<double> scale, double softcap, Tensor out, Tensor lse) {
  const Packing packing{cu_seqlens_q, cu_seqlens_k};
  uo::attending::forward(
      context, checked_operands(q, k, v, packing, causal, window, scale, softcap), out, lse);
}
UO_KERNEL(varlen_attention, uo::kFloats, uo::kStrided);

void varlen_attention_backward(uo::Context& context, Tensor grad_out, Tensor q, Tensor k, Tensor v,
                               Tensor out, Tensor lse, Numbers cu_seqlens_q, Numbers cu_seqlens_k,
                               bool causal, Numbers window, std::optional<double> scale,
                               double softcap, Tensor grad_q, Tensor grad_k, Tensor grad_v) {
  const Packing packing{cu_seqlens_q, cu_seqlens_k};
  uo::attending::backward(context,
                          checked_operands(q, k, v, packing, causal, window, scale, softcap),
                          {grad_out, out, lse, grad_q, grad_k, grad_v});
}
UO_KERNEL(varlen_attention_backward, uo::kFloats, uo::kStrided);

}  // namespace
