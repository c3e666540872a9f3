"""torch_npu is an outside oracle for the built-in ops' Ascend kernels.

Each op and its counterpart get the same input, forward and backward. They must make the same ACLNN
calls, with the same parameters, and give the same values, but for the differences listed here.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import torch_npu
from support import ROOT, run_python
from support.catalog import BUILT_INS, DIFFERENTIABLE, RELEASED
from support.frameworks import normal
from support.oracle import differences
from support.simulated import of_torch_npu_2_13
from torch.nn import functional

import unified_ops as uo

ours = uo.torch


@dataclass
class Pair:
    inputs: dict
    ours: Callable
    theirs: Callable
    explained: dict = field(default_factory=dict)
    """For each reason, the differences that it explains."""
    constant: tuple = ()
    """The floating-point inputs that get no gradient."""
    composed_backward: bool = False
    """Whether our backward is made of torch's own ops, so that only its values are compared."""


def tensors(dtype=torch.float16, **shapes):
    numbered = enumerate(shapes.items())
    return {name: torch.tensor(normal(*shape, seed=n)).to(dtype) for n, (name, shape) in numbered}


def only_ours(*functions):
    return [f"only ours calls aclnn{name}" for name in functions]


def in_both_passes(function, *lines):
    return [f"aclnn{function}{part}.{line}" for part in ("", "Grad") for line in lines]


def rotary(rows, table_rows, mode, explained=()):
    return Pair(
        tensors(x=(*rows, 32), cos=(*table_rows, 32), sin=(*table_rows, 32)),
        lambda x, cos, sin: ours.rotary_embedding(x, cos, sin, mode == "interleave"),
        lambda x, cos, sin: torch_npu.npu_rotary_mul(x, cos, sin, mode),
        dict(explained),
        constant=("cos", "sin"),
    )


def fusion_attention(q, k, v, **options):
    return torch_npu.npu_fusion_attention(q, k, v, 4, "BNSD", scale=0.25, **options)[0]


def scatter_with(function, **options):
    def scatter(key, value, key_cache, value_cache, slots):
        function(key, value, key_cache, value_cache, slots, **options)
        return key_cache, value_cache

    return scatter


def seeded(function, *values):
    torch.manual_seed(3)
    return function(*values)


def gelu(approximate, explained):
    return Pair(
        tensors(torch.float32, x=(2, 3, 8)),
        lambda x: ours.gelu(x, approximate),
        lambda x: functional.gelu(x, approximate=approximate),
        explained,
    )


X, XY = tensors(x=(2, 3, 8)), tensors(x=(2, 3, 4, 8), y=(2, 3, 4, 8))
QKV = tensors(torch.float32, q=(2, 4, 3, 16), k=(2, 2, 5, 16), v=(2, 2, 5, 8))
CAUSAL = ~torch.ones(2048, 2048, dtype=torch.bool).tril()
EXPERTS = torch.tensor([[1, 0], [0, 2], [2, 1]], dtype=torch.int32)
ROWS = torch.tensor([2, 0, 1, 4, 5, 3], dtype=torch.int32)

NO_GRADIENT = {"torch_npu defines no backward for it": ["only ours has a gradient"]}
ATTENTION = {
    "our op returns and saves one `lse`, where ACLNN has a maximum and a sum": only_ours(
        "Log", "Add", "InplaceCopy", "InplaceFillScalar"
    ),
}
GELU = {
    "only version 2 has both forms, and by default torch_npu calls the tanh form for both": [
        "aclnnGeluV2, not aclnnGelu",
        "aclnnGeluBackwardV2, not aclnnGeluBackward",
    ]
}

# The op's name comes before any colon.
PAIRS = {
    "abs": Pair(
        X,
        ours.abs,
        lambda x: torch.abs(x),
        {
            "the signs are multiplied in place, which saves a tensor": [
                *only_ours("InplaceMul"),
                "only theirs calls aclnnMul",
            ]
        },
    ),
    "add": Pair(XY, lambda x, y: ours.add(x, y, 2), lambda x, y: torch.add(x, y, alpha=2)),
    "add_": Pair(XY, ours.add_, lambda x, y: x.add_(y), constant=("x", "y")),
    "add_: with a gradient": Pair(
        XY,
        ours.add_,
        lambda x, y: x.add_(y),
        {
            "under autograd a write goes to a copy, and torch's own copy_ records it": [
                "aclnnInplaceAdd.selfRef: new memory, not x",
                *only_ours("InplaceCopy") * 2,
            ]
        },
        constant=("x",),
    ),
    "add_rms_norm": Pair(
        tensors(x=(2, 3, 8), residual=(2, 3, 8), gamma=(8,)),
        ours.add_rms_norm,
        lambda x, residual, gamma: torch_npu.npu_add_rms_norm(x, residual, gamma),
        NO_GRADIENT,
    ),
    "attention": Pair(
        QKV, lambda q, k, v: ours.attention(q, k, v, scale=0.25)[0], fusion_attention, ATTENTION
    ),
    "attention: causal": Pair(
        {**QKV, "hidden": CAUSAL},
        lambda q, k, v, hidden: ours.attention(q, k, v, causal=True, scale=0.25)[0],
        lambda q, k, v, hidden: fusion_attention(q, k, v, atten_mask=hidden, sparse_mode=3),
        {
            **ATTENTION,
            "our kernel keeps this mask, and torch_npu's caller brings it": in_both_passes(
                "FlashAttentionScore", "attenMaskOptional: new memory, not hidden"
            ),
        },
    ),
    "attention: scaled_dot_product_attention with a mask": Pair(
        {**QKV, "mask": torch.arange(30).view(2, 1, 3, 5) % 4 > 0},
        lambda q, k, v, mask: ours.attention(q, k, v, mask)[0],
        lambda q, k, v, mask: functional.scaled_dot_product_attention(
            q, k, v, mask, enable_gqa=True
        ),
        {
            **ATTENTION,
            "with no window the two modes are one": in_both_passes(
                "FlashAttentionScore", "sparseMode: 1, not 0"
            ),
            "the mask is inverted in the workspace, where it can be broadcast and made causal": [
                *only_ours("InplaceCopy", "InplaceLogicalNot") * 2,
                "only theirs calls aclnnLogicalNot",
            ],
            "a query with no key must give zeros, which ACLNN does not promise, so it sees none": [
                *in_both_passes("FlashAttentionScore", "innerPrecise: 0, not 2"),
                *only_ours("All") * 2,
                *only_ours("InplaceMaskedFillScalar") * 5,
            ],
        },
    ),
    "dropout": Pair(
        X,
        lambda x: seeded(ours.dropout, x, 0.25),
        lambda x: seeded(torch_npu._npu_dropout, x, 0.25),
    ),
    "dynamic_quant": Pair(
        tensors(x=(2, 3, 8), smooth=(8,)),
        ours.dynamic_quant,
        lambda x, smooth: torch_npu.npu_dynamic_quant(x, smooth_scales=smooth),
        {
            "version 2 adds only groups and offsets, and older releases lack it": [
                "aclnnDynamicQuant, not aclnnDynamicQuantV2"
            ],
            "a row of zeros must give zeros, and ACLNN divides by its maximum": only_ours(
                "EqScalar", "InplaceMaskedFillScalar"
            ),
        },
        constant=("x", "smooth"),
    ),
    "gelu": gelu(
        "none",
        {
            **GELU,
            "ours is the exact form, as torch's is on the CPU": [
                "result 0 differs",
                "the gradient of x differs",
            ],
        },
    ),
    "gelu: tanh": gelu("tanh", GELU),
    "layer_norm": Pair(
        tensors(x=(2, 3, 8), weight=(8,), bias=(8,)),
        lambda x, weight, bias: ours.layer_norm(x, [8], weight, bias),
        lambda x, weight, bias: torch.native_layer_norm(x, [8], weight, bias, 1e-5),
        {
            "no gradient depends on the bias, so it is not saved": [
                "aclnnLayerNormBackward.biasOptional: null, not float16[8]"
            ]
        },
    ),
    "masked_select": Pair(
        {**X, "mask": torch.arange(24).view(3, 8) % 5 > 1},
        ours.masked_select,
        lambda x, mask: torch.masked_select(x, mask),
        {"the result is copied out of the memory for its largest size": only_ours("InplaceCopy")},
        composed_backward=True,
    ),
    "moe_gating_topk": Pair(
        tensors(logits=(2, 3, 8)),
        lambda logits: ours.moe_gating_topk(logits, 2),
        lambda logits: torch_npu.npu_moe_gating_top_k_softmax(logits, None, 2)[:2],
        NO_GRADIENT,
    ),
    "moe_permute": Pair(
        {**tensors(tokens=(3, 8)), "experts": EXPERTS},
        ours.moe_permute,
        lambda tokens, experts: torch_npu.npu_moe_token_permute(tokens, experts),
    ),
    "moe_unpermute": Pair(
        {**tensors(permuted=(6, 8), weights=(3, 2)), "rows": ROWS},
        ours.moe_unpermute,
        lambda permuted, rows, weights: torch_npu.npu_moe_token_unpermute(permuted, rows, weights),
        {
            "it is unused, and CANN's reference allows only a null": in_both_passes(
                "MoeTokenUnpermute", "restoreShapeOptional: null, not [1]"
            ),
            "a negative row is moved past the end, where ACLNN skips it": [
                *only_ours("Threshold", "Threshold", "InplaceZero"),
                *in_both_passes("MoeTokenUnpermute", "sortedIndices: new memory, not rows"),
            ],
        },
    ),
    "mul": Pair(XY, ours.mul, lambda x, y: torch.mul(x, y)),
    "rms_norm": Pair(
        tensors(x=(2, 3, 8), gamma=(8,)),
        ours.rms_norm,
        lambda x, gamma: torch_npu.npu_rms_norm(x, gamma),
    ),
    "rotary_embedding": rotary((2, 5, 3), (1, 5, 1), "half"),
    "rotary_embedding: interleaved": rotary((2, 5, 3), (1, 5, 1), "interleave"),
    "rotary_embedding: a table for each sequence": rotary((2, 3, 5), (2, 1, 5), "half"),
    "rotary_embedding: heads first": rotary(
        (2, 3, 5),
        (1, 1, 5),
        "half",
        {
            "batch and heads are merged, since ACLNN refuses some shapes with heads first": [
                *in_both_passes(
                    "RotaryPositionEmbedding",
                    *(f"{table}: [1, 5, 1, 32], not [1, 1, 5, 32]" for table in ("cos", "sin")),
                ),
                *(
                    f"aclnnRotaryPositionEmbeddingGrad.{name}: [1, 5, 1, 32], not [1, 1, 5, 32]"
                    for name in ("dcosOut", "dsinOut")
                ),
                *(
                    f"aclnnRotaryPositionEmbedding{name}: [6, 5, 1, 32], not [2, 3, 5, 32]"
                    for name in (".x", ".out", "Grad.dy", "Grad.dxOut")
                ),
            ]
        },
    ),
    "scatter_kv_cache": Pair(
        {
            **tensors(key=(2, 2, 8), value=(2, 2, 8)),
            **tensors(key_cache=(2, 4, 2, 8), value_cache=(2, 4, 2, 8)),
            "slots": torch.tensor([5, 0], dtype=torch.int32),
        },
        scatter_with(ours.scatter_kv_cache),
        scatter_with(torch_npu.npu_scatter_pa_kv_cache, cache_mode="Norm"),
        constant=("key", "value", "key_cache", "value_cache"),
    ),
    "sign": Pair(X, ours.sign, lambda x: torch.sign(x)),
    "silu": Pair(X, ours.silu, lambda x: functional.silu(x)),
    "softmax": Pair(X, lambda x: ours.softmax(x, 1), lambda x: torch.softmax(x, 1)),
    "swiglu": Pair(X, ours.swiglu, lambda x: torch_npu.npu_swiglu(x)),
}

# A built-in op that torch_npu has nothing like, and why that is so.
WITHOUT_COUNTERPART = {
    "merge_attention": "it is made of element-wise operators",
    "quantize_weight": "it has no Ascend kernel",
}


def differentiable(pair):
    floating = (name for name, x in pair.inputs.items() if x.is_floating_point())
    return [name for name in floating if name not in pair.constant]


def compare(pair):
    sides = pair.ours, pair.theirs
    return sorted(differences(*sides, pair.inputs, differentiable(pair), pair.composed_backward))


def explained(pair):
    return sorted(line for lines in pair.explained.values() for line in lines)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[of_torch_npu_2_13] * (name == "moe_unpermute")) for name in PAIRS],
)
def test_it_differs_from_torch_npu_only_as_explained(name):
    assert compare(PAIRS[name]) == explained(PAIRS[name])


def test_every_released_op_is_compared_or_has_no_counterpart():
    compared = {name.partition(":")[0] for name in PAIRS}
    beside = (path.read_text() for path in Path(__file__).parent.glob("test_*_on_torch_npu.py"))
    comparisons = "".join(text for text in beside if "support.oracle" in text)
    elsewhere = set(re.findall(r"\w+", comparisons)).intersection(BUILT_INS)
    assert set(RELEASED) <= {*compared, *elsewhere, *WITHOUT_COUNTERPART} <= set(BUILT_INS)
    assert compared.isdisjoint(WITHOUT_COUNTERPART)
    backward = {name.partition(":")[0] for name, pair in PAIRS.items() if differentiable(pair)}
    assert backward == compared.intersection(DIFFERENTIABLE)


def test_the_comparison_notices_an_order_and_an_attribute_that_change_no_value():
    swapped = Pair(XY, lambda x, y: ours.mul(y, x), lambda x, y: x * y, constant=("x", "y"))
    assert compare(swapped) == ["aclnnMul.other: x, not y", "aclnnMul.self: y, not x"]
    other_end = Pair(X, lambda x: ours.softmax(x, -2), lambda x: x.softmax(1), constant=("x",))
    assert compare(other_end) == ["aclnnSoftmax.dim: -2, not 1"]


ON_THE_950 = """
    import json, runpy, sys, unified_ops as uo
    uo.testing.simulate_ascend(real=True, soc="Ascend950PR_9599", cann="9.0.0")
    sys.path.append(sys.argv[2])
    table = runpy.run_path(sys.argv[1])
    print(json.dumps({name: table["compare"](pair) for name, pair in table["PAIRS"].items()}))
"""


@of_torch_npu_2_13
def test_on_the_ascend_950_both_call_newer_versions():
    expected = {name: explained(pair) for name, pair in PAIRS.items()}
    for name, lines in expected.items():
        if name.startswith("gelu"):
            lines.clear()  # There torch_npu calls version 2 as well.
        if name == "dropout":  # There torch_npu fuses the two.
            lines += only_ours("DropoutDoMask", "DropoutGenMaskV2")
            lines.append("only theirs calls aclnnDropoutV3")
        if name.startswith("attention"):
            lines[:] = [re.sub(r"(AttentionScore\w*)", r"\1V4", line) for line in lines]
            # With no sink it may be null, as in CANN's own examples.
            lines.append("aclnnFlashAttentionScoreGradV4.dsinkOut: null, not float32[0]")
            lines.sort()
    printed = run_python(ON_THE_950, __file__, ROOT / "tests").stdout
    assert json.loads(printed.splitlines()[-1]) == expected
