"""paged_attention sends ACLNN what torch_npu does, when that is called as vllm-ascend calls it."""

import pytest
import torch
import torch_npu
from support.frameworks import normal
from support.oracle import differences

import unified_ops as uo

LENGTHS = [200, 70]
HIDDEN = ~torch.ones(2048, 2048, dtype=torch.bool).tril()
FUSED = "aclnnFusedInferAttentionScoreV3"
OWN_MASK = f"{FUSED}.attenMaskOptional: new memory, not hidden"
# These give an `lse` of minus infinity to a query that sees no key.
NO_KEYS = ["only ours calls aclnnEqScalar", "only ours calls aclnnInplaceMaskedFillScalar"]


def compared(bounds, layout, window_left=-1, **options):
    shapes = {"q": (bounds[-1], 4, 128), "keys": (4, 128, 2, 128), "values": (4, 128, 2, 128)}
    inputs = {n: torch.tensor(normal(*s, seed=len(n))).half() for n, s in shapes.items()}
    inputs |= {"table": torch.tensor([[3, 0], [1, 2]], dtype=torch.int32), "hidden": HIDDEN}

    def ours(q, keys, values, table, hidden):
        return uo.torch.paged_attention(
            q, keys, values, table, bounds, LENGTHS, window_left=window_left, scale=0.125
        )

    def theirs(q, keys, values, table, hidden):
        out, lse = torch_npu.npu_fused_infer_attention_score(
            q if layout == "TND" else q.view(2, -1, 512),
            keys.view(4, 128, 256),
            values.view(4, 128, 256),
            atten_mask=hidden if "sparse_mode" in options else None,
            block_table=table,
            block_size=128,
            actual_seq_lengths_kv=LENGTHS,
            input_layout=layout,
            num_heads=4,
            num_key_value_heads=2,
            scale=0.125,
            softmax_lse_flag=True,
            **options,
        )
        lse = lse.cpu() if layout == "TND" else lse.cpu().transpose(1, 2)
        return out.view(q.shape), lse.reshape(q.shape[:2])

    return differences(ours, theirs, inputs, ())


def test_decoding_makes_the_same_call():
    assert compared([0, 1, 2], "BSH") == NO_KEYS


def test_an_even_prefill_has_its_own_mask_and_reorders_lse():
    found = compared([0, 5, 10], "BSH", sparse_mode=3)
    assert found == [OWN_MASK, "only ours calls aclnnPermute", *NO_KEYS]


@pytest.mark.parametrize(
    ("window_left", "options"),
    [(-1, {"sparse_mode": 3}), (31, {"sparse_mode": 4, "pre_tokens": 31, "next_tokens": 0})],
)
def test_a_ragged_batch_has_its_own_mask(window_left, options):
    found = compared([0, 9, 10], "TND", window_left, actual_seq_lengths=[9, 10], **options)
    assert found == [OWN_MASK, *NO_KEYS]
