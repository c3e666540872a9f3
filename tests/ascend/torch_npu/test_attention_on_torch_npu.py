"""A window, dropout and a packed batch send ACLNN what `npu_fusion_attention` sends."""

import torch
import torch_npu
from support.frameworks import normal
from support.oracle import differences

import unified_ops as uo

HIDDEN = ~torch.ones(2048, 2048, dtype=torch.bool).tril()
# Our op returns and saves one `lse`, where ACLNN has a maximum and a sum.
LSE = [f"only ours calls aclnn{n}" for n in ("Log", "Add", "InplaceCopy", "InplaceFillScalar")]
DENSE = "aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"
PACKED = "aclnnFlashAttentionVarLenScoreV4", "aclnnFlashAttentionUnpaddingScoreGradV4"


def own_mask(functions):
    return [f"{name}.attenMaskOptional: new memory, not hidden" for name in functions]


def compared(shape, attend, layout, **options):
    inputs = {name: torch.tensor(normal(*shape, seed=ord(name))) for name in "qkv"}

    def ours(q, k, v, hidden):
        torch.manual_seed(3)
        return attend(q, k, v)[0]

    def theirs(q, k, v, hidden):
        torch.manual_seed(3)
        mask = hidden if "sparse_mode" in options else None
        native = torch_npu.npu_fusion_attention
        return native(q, k, v, 4, layout, atten_mask=mask, scale=0.25, **options)[0]

    return sorted(differences(ours, theirs, inputs | {"hidden": HIDDEN}, "qkv"))


def test_a_window_has_its_own_mask():
    def attend(q, k, v):
        return uo.torch.attention(q, k, v, causal=True, window=(2, -1))

    found = compared((2, 4, 6, 16), attend, "BNSD", sparse_mode=4, pre_tockens=2, next_tockens=0)
    assert found == sorted([*LSE, *own_mask(DENSE)])


def test_dropout_drops_the_same_weights():
    def attend(q, k, v):
        return uo.torch.attention(q, k, v, dropout=0.25)

    found = compared((2, 4, 6, 16), attend, "BNSD", keep_prob=0.75, gen_mask_parallel=False)
    # The zeros are the gradient of `lse`, which this call does not use.
    assert found == sorted([*LSE, "only ours calls aclnnInplaceZero"])


def test_a_packed_batch_has_its_own_mask():
    def attend(q, k, v):
        return uo.torch.varlen_attention(q, k, v, [0, 2, 7], [0, 2, 7], causal=True)

    lengths = {"actual_seq_qlen": [2, 7], "actual_seq_kvlen": [2, 7]}
    found = compared((7, 4, 16), attend, "TND", sparse_mode=3, softmax_layout="TND", **lengths)
    assert found == sorted([*LSE, *own_mask(PACKED)])
