"""Which options of attention ACLNN takes, and that it then gives what torch's own ops give."""

import functools
import math

import pytest
import torch
from support import ROOT, run_python
from support import attention as oracle
from support.attention import assert_near, exactly, operands, packed, with_gradients

import unified_ops as uo

pytestmark = pytest.mark.filterwarnings("ignore:.*reference")

SCORE, GRAD = "aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"
PACKED = ["aclnnFlashAttentionVarLenScore", "aclnnFlashAttentionUnpaddingScoreGrad"]


def on_npu(x):
    return x.npu()


def fused(launches):
    return [each.name for each in launches if "Attention" in each.name]


def bias_that_hides_a_row():
    bias = torch.randn(4, 5, 7)
    bias[1, 2] = bias[0, :, 3] = -math.inf
    return bias


@pytest.mark.parametrize(
    ("keys", "options", "constant", "expected"),
    [
        (7, {"window": (2, 1)}, (), [SCORE, GRAD]),
        (3, {"window": (1, 0), "sinks": torch.ones(4)}, (), [SCORE, GRAD]),
        (7, {"bias": bias_that_hides_a_row()}, ("bias",), [f"{SCORE}V2", f"{GRAD}V2"]),
        (7, {"bias": torch.tensor(0.5), "causal": True}, ("bias",), [f"{SCORE}V2", f"{GRAD}V2"]),
        (7, {"bias": bias_that_hides_a_row()}, (), [f"{SCORE}V2"]),
        (7, {"softcap": 2.0}, (), []),
    ],
)
def test_options(launched, keys, options, constant, expected):
    arguments = operands(5, keys) | options
    found = with_gradients(uo.torch.attention, arguments, on_npu, constant=constant)
    assert_near(found, exactly(oracle.attention, arguments, constant=constant), 1e-5)
    assert fused(launched()) == expected


def test_a_window_fills_no_mask(launched):
    uo.torch.attention(*map(on_npu, operands(9, 9).values()), causal=True, window=(3, -1))
    assert [each.name for each in launched()][-3:] == [SCORE, "aclnnLog", "aclnnAdd"]


def test_a_gradient_through_lse_is_left_to_the_reference(launched):
    arguments, attend = operands(5, 7), functools.partial(uo.torch.attention, lse_gradient=True)
    found = with_gradients(attend, arguments, on_npu, through_lse=True)
    assert_near(found, exactly(oracle.attention, arguments, through_lse=True), 1e-5)
    assert fused(launched()) == [SCORE]


def check_dropout(**options):
    def attend(**arguments):
        torch.manual_seed(5)
        return uo.torch.attention(**{**options, **arguments}, dropout=0.25)

    arguments = operands(5, 7) | {n: x for n, x in options.items() if n == "bias"}
    options |= {n: on_npu(x) for n, x in options.items() if n == "bias"}
    kept = oracle.kept_weights(attend, arguments, on_npu)
    assert 0.6 < kept.double().mean() < 0.9
    native = functools.partial(oracle.attention, kept=kept.double() / 0.75)
    assert_near(with_gradients(attend, arguments, on_npu), exactly(native, arguments), 1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {SCORE, GRAD}), ({"bias": torch.ones(7)}, set()), ({"lse_gradient": True}, set())],
)
def test_with_dropout_aclnn_takes_both_directions_or_neither(launched, options, expected):
    check_dropout(**options)
    assert set(fused(launched())) == expected


def check_packed(queries, keys, **options):
    arguments = packed(queries, keys) | options
    found = with_gradients(uo.torch.varlen_attention, arguments, on_npu)
    assert_near(found, exactly(oracle.varlen_attention, arguments), 1e-5)


@pytest.mark.parametrize(
    ("queries", "keys", "options", "is_taken"),
    [
        ([3, 0, 5], [4, 0, 5], {"causal": True, "window": (2, -1)}, True),
        ([3, 5], [4, 2], {}, True),
        ([3, 5], [4, 2], {"causal": True}, False),
        ([3, 0], [4, 2], {}, False),
    ],
)
def test_a_packed_batch(launched, queries, keys, options, is_taken):
    check_packed(queries, keys, **options)
    assert fused(launched()) == [f"{name}V4" for name in PACKED] * is_taken


def test_lengths_that_do_not_add_up_launch_nothing(launched):
    x = torch.ones(5, 1, 8).npu()
    with pytest.raises(ValueError, match=r"'cu_seqlens_k' is \[0, 2, 4\].* 5 tokens of 'k'"):
        uo.torch.varlen_attention(x, x, x, [0, 2, 5], [0, 2, 4])
    assert fused(launched()) == []


ELSEWHERE = """
    import runpy, sys, unified_ops as uo
    simulator = uo.testing.simulate_ascend(soc=sys.argv[1], cann=sys.argv[2])
    sys.path.append(sys.argv[4])
    tests = runpy.run_path(sys.argv[3])
    tests["check_dropout"]()
    tests["check_packed"]([3, 3, 5, 1], [3, 4, 5, 2], causal=True)
    print(*set(tests["fused"](simulator.launches)))
"""


@pytest.mark.parametrize(
    ("soc", "cann", "expected"),
    [
        ("Ascend910_9391", "8.1.RC1", {SCORE, GRAD, *PACKED}),
        ("Ascend950PR_9599", "9.0.0", {f"{SCORE}V4", f"{GRAD}V4"}),
    ],
)
def test_an_older_cann_and_a_newer_chip(soc, cann, expected):
    printed = run_python(ELSEWHERE, soc, cann, __file__, ROOT / "tests").stdout
    assert set(printed.split()) == expected
