"""The options of attention, and varlen_attention, over many tiles and against torch in float64."""

import functools
import math

import pytest
import torch
from support import attention as oracle
from support.attention import assert_near, exactly, operands, packed, with_gradients

import unified_ops as uo

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def documents(queries, keys):
    """A mask that hides some tiles wholly, and shows others wholly."""
    return (torch.arange(queries)[:, None] + keys - queries) // 130 == torch.arange(keys) // 130


def with_holes(*shape):
    return torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)


# Each gives options for that many queries and keys.
OPTIONS = {
    "sliding window": lambda n, m: {"causal": True, "window": (101, -1)},
    "window on both sides": lambda n, m: {"window": (7, 130), "softcap": 2.0},
    "own key only": lambda n, m: {"window": (0, 0), "sinks": torch.randn(4)},
    "bias by head": lambda n, m: {"bias": torch.randn(4, n, m), "mask": documents(n, m)},
    "bias by key": lambda n, m: {"bias": with_holes(2, 1, 1, m), "causal": True},
    "transposed bias": lambda n, m: {"bias": with_holes(m, n).T, "softcap": 1.5},
    "documents": lambda n, m: {"mask": documents(n, m), "sinks": torch.randn(4)},
}


@pytest.mark.parametrize(("queries", "keys"), [(203, 301), (210, 99), (3, 333)])
@pytest.mark.parametrize("name", OPTIONS)
def test_results_and_gradients(name, queries, keys):
    for dtype, tolerance in TOLERANCES.items():
        arguments = operands(queries, keys, dtype) | OPTIONS[name](queries, keys)
        found = with_gradients(uo.torch.attention, arguments)
        # A float32 bias or sink has a float32 gradient.
        is_mixed = "bias" in arguments or "sinks" in arguments
        assert_near(found, exactly(oracle.attention, arguments), max(tolerance, 1e-6 * is_mixed))


@pytest.mark.parametrize("queries", [2, 150])
@pytest.mark.parametrize("lse_gradient", [False, True])
def test_dropout_drops_the_same_weights_in_both_directions(queries, lse_gradient):
    def attend(**arguments):
        generator = torch.Generator().manual_seed(5)
        options = {"dropout": 0.25, "generator": generator, "lse_gradient": lse_gradient}
        return uo.torch.attention(**arguments, **options)

    arguments = operands(queries, 201) | {"bias": torch.randn(201), "sinks": torch.randn(4)}
    arguments |= {"window": (120, 9), "softcap": 3.0}
    kept = oracle.kept_weights(attend, arguments)
    assert kept.double().mean() == pytest.approx(0.75, abs=0.03)
    native = functools.partial(oracle.attention, kept=kept.double() / 0.75)
    found = with_gradients(attend, arguments, through_lse=lse_gradient)
    assert_near(found, exactly(native, arguments, through_lse=lse_gradient), 1e-5)


def test_two_halves_of_the_keys_merge_into_the_gradients_of_the_whole():
    def in_halves(q, k, v):
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        a, b = (uo.torch.attention(q, *half, lse_gradient=True) for half in halves)
        return uo.torch.merge_attention(*a, *b)

    arguments = operands(70, 200)
    found = with_gradients(in_halves, arguments, through_lse=True)
    assert_near(found, exactly(oracle.attention, arguments, through_lse=True), 1e-5)


@pytest.mark.parametrize("shape", [(), (40, 1), (40, 50), (4, 1, 50), (20, 1, 40, 50)])
def test_no_gradient_depends_on_the_number_of_threads(shape):
    arguments = operands(40, 50, batch=20) | {"bias": torch.randn(shape), "sinks": torch.randn(4)}
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(with_gradients(uo.torch.attention, arguments))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *found))
    assert_near(found[0], exactly(oracle.attention, arguments), 1e-5)


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (40, 3), "softcap": 2.0}])
def test_each_packed_sequence_attends_only_to_itself(options):
    for dtype, tolerance in TOLERANCES.items():
        arguments = packed([200, 1, 0, 37, 4, 9, 0], [200, 150, 5, 20, 4, 0, 0], dtype) | options
        found = with_gradients(uo.torch.varlen_attention, arguments)
        assert_near(found, exactly(oracle.varlen_attention, arguments), tolerance)


def test_nan_in_one_sequence_reaches_no_other():
    arguments = packed([50, 30], [50, 30])
    expected = with_gradients(uo.torch.varlen_attention, arguments)
    for name in "qkv":
        arguments[name][:50] = math.nan
    found = with_gradients(uo.torch.varlen_attention, arguments)
    assert all(torch.equal(a[50:], b[50:]) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("queries", "keys", "message"),
    [
        ([0, 2, 4], [0, 2, 5], "'cu_seqlens_q' goes from 0 to 4, but must go from 0 to the 5"),
        ([0, 2, 5], [1, 2, 5], "'cu_seqlens_k' goes from 1 to 5"),
        ([0, 6, 5], [0, 2, 5], "'cu_seqlens_q' falls from 6 to 5 at position 2"),
        ([0, 2, 5], [0, 5], "'cu_seqlens_k' has 2 entries, but 'cu_seqlens_q' has 3"),
        ([], [], "'cu_seqlens_q' is empty"),
    ],
)
def test_lengths_that_do_not_add_up_are_named(queries, keys, message):
    x = torch.ones(5, 1, 4)
    with pytest.raises(ValueError, match=f"varlen_attention: {message}"):
        uo.torch.varlen_attention(x, x, x, queries, keys)


def test_the_largest_window_hides_nothing():
    arguments = operands(30, 20)
    found = uo.torch.attention(**arguments, window=(2**63 - 1,) * 2)
    assert all(map(torch.equal, found, uo.torch.attention(**arguments)))
