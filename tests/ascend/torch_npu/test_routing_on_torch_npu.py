"""Routing, sampling and the fused quantisations send ACLNN what torch_npu does, or say why not."""

import pytest
import torch
import torch_npu
from support.frameworks import normal
from support.oracle import differences
from support.routers import DEEPSEEK_V3
from support.simulated import of_torch_npu_2_13

import unified_ops as uo

ours = uo.torch
pytestmark = of_torch_npu_2_13
EXPERTS = torch.tensor([[2, 0], [1, 3], [0, 2]], dtype=torch.int32)


def tensors(**shapes):
    numbered = enumerate(shapes.items())
    return {name: torch.tensor(normal(*shape, seed=n)).half() for n, (name, shape) in numbered}


def only_ours(*functions):
    return [f"only ours calls aclnn{name}" for name in functions]


ROWS_OF_ZEROS = only_ours("EqScalar", "InplaceMaskedFillScalar")


@pytest.mark.parametrize("renormalize", [False, True])
def test_a_softmax_router(renormalize):
    assert not differences(
        lambda logits: ours.moe_route(logits, 2, renormalize=renormalize),
        lambda logits: torch_npu.npu_moe_gating_top_k_softmax_v2(
            logits, k=2, renorm=int(renormalize)
        )[:2],
        tensors(logits=(2, 3, 8)),
        (),
    )


def test_the_router_of_deepseek_v3():
    options = {"k_group": 4, "group_count": 8, "group_select_mode": 1, "norm_type": 1}
    assert not differences(
        lambda logits, bias: ours.moe_route(logits, 8, bias, **DEEPSEEK_V3),
        lambda logits, bias: torch_npu.npu_moe_gating_top_k(
            logits, 8, bias=bias, routed_scaling_factor=2.5, **options
        )[:2],
        tensors(logits=(3, 256), bias=(256,)),
        (),
    )


def grouped(first, count):
    def theirs(tokens, experts):
        permuted, rows, counts, _ = torch_npu.npu_moe_init_routing_v2(
            tokens,
            experts,
            active_num=6,
            expert_capacity=0,
            expert_num=4,
            expert_tokens_num_type=1,
            expert_tokens_num_flag=True,
            quant_mode=-1,
            active_expert_range=[first, first + count],
        )
        offsets, permuted = counts.cumsum(0), permuted.cpu()
        permuted[offsets.cpu()[-1] :] = 0
        return permuted, rows, offsets

    inputs = {**tensors(tokens=(3, 8)), "experts": EXPERTS}
    return differences(
        lambda tokens, experts: ours.moe_group(tokens, experts, 4, first, count), theirs, inputs, ()
    )


def test_grouping_for_some_experts_also_clears_the_unused_rows():
    assert grouped(1, 2) == only_ours("ReduceSum", "Arange", "GeTensor", "InplaceMaskedFillScalar")


def test_grouping_for_all_experts_calls_the_version_that_gives_running_totals():
    assert grouped(0, 4) == [
        "aclnnMoeInitRoutingV2, not aclnnMoeInitRoutingV3",
        "only ours calls aclnnCast",
        "only theirs calls aclnnCumsum",
    ]


def filtered(width, **limits):
    inputs = {**tensors(logits=(2, width)), **limits}
    return differences(ours.top_k_top_p, torch_npu.npu_top_k_top_p, inputs, ())


def test_top_k_top_p_keeps_k_within_what_the_operator_can_take():
    k, p = torch.tensor([3, 40], dtype=torch.int32), torch.tensor([0.5, 0.9]).half()
    assert filtered(2000, p=p) == []
    bounding = only_ours("Clamp", "Threshold")
    assert filtered(1024, k=k, p=p) == [*bounding, "aclnnApplyTopKTopP.k: new memory, not k"]
    assert filtered(2000, k=k, p=p) == [
        *bounding,
        *only_ours("Sort", "InplaceSubs", "Gather", "LtTensor"),
        *only_ours("InplaceCopy", "InplaceMaskedFillScalar"),
        "aclnnApplyTopKTopP.logits: new memory, not logits",
        "aclnnApplyTopKTopP.k: null, not int32[2]",
    ]


def test_swiglu_quant():
    def theirs(x, smooth):
        options = {"quant_scale": smooth.float(), "activate_left": True, "quant_mode": 1}
        return torch_npu.npu_dequant_swiglu_quant(x, **options)

    inputs = tensors(x=(3, 128), smooth=(64,))
    assert differences(ours.swiglu_quant, theirs, inputs, ()) == [
        *only_ours("Cast"),
        *ROWS_OF_ZEROS,
        "only theirs calls aclnnInplaceCopy",  # Each side widens `smooth` in its own way.
    ]


def test_add_rms_norm_quant():
    def theirs(x, residual, gamma, smooth):
        y, _, total, scale, _ = torch_npu.npu_add_rms_norm_dynamic_quant(
            x, residual, gamma, smooth_scale1=smooth
        )
        return y, scale, total

    inputs = tensors(x=(3, 32), residual=(3, 32), gamma=(32,), smooth=(32,))
    assert differences(ours.add_rms_norm_quant, theirs, inputs, ()) == [
        # Older releases lack the second version, and document the shape [1] for unused results.
        "aclnnAddRmsNormDynamicQuant, not aclnnAddRmsNormDynamicQuantV2",
        "aclnnAddRmsNormDynamicQuant.y2Out: [1], not []",
        "aclnnAddRmsNormDynamicQuant.scale2Out: [1], not []",
        *ROWS_OF_ZEROS,
    ]
