"""The built-in kernels take the calls that ACLNN takes, and leave the others to the reference."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import run_python
from support.catalog import BUILT_INS
from support.frameworks import normal

import unified_ops as uo
from unified_ops.core.plugins import registry
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.kernels.runtime import choice
from unified_ops.testing.conformance.cases import Cases

pytestmark = pytest.mark.filterwarnings("ignore:.*reference runs there")


def names(launches):
    return [each.name for each in launches]


def test_each_dtype_that_ascend_computes_in_has_a_kernel_unless_aclnn_has_none():
    declined = set()
    for op in map(registry.get, BUILT_INS):
        if op.name == "quantize_weight":  # It runs once for a model, and ACLNN has nothing like it.
            continue
        cases, kernel = Cases(op), op.kernels["ascend"][0]
        for dtype in set(cases.dtypes()) - {"float64"}:
            values = cases.good(dtype)[0].values
            specs = op.map_tensors(values, lambda x: TensorSpec(x.shape, x.dtype))
            if choice.why_declined(op, kernel, specs, "npu"):
                declined.add((op.name, dtype))
    assert declined == {
        ("add_rms_norm_quant", "float32"),
        ("dynamic_quant", "float32"),
        ("paged_attention", "float32"),
        ("scatter_kv_cache", "float32"),
        ("swiglu_quant", "float32"),
        ("weight_only_matmul", "float32"),
    }


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_the_sign_of_a_narrow_integer_goes_through_int32(npu, launched, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    y = npu.array(npu.ops.sign(npu.tensor([least, -1, 0, 2, most], dtype)))
    assert (y.dtype, y.tolist()) == (dtype, [-1, -1, 0, 1, 1])
    assert names(launched()) == ["aclnnCast", "aclnnSign", "aclnnCast"]


def with_gradients(function, device, *arrays):
    """The result, and the gradients of its sum of squares, on the CPU."""
    inputs = [torch.tensor(array).to(device).requires_grad_() for array in arrays]
    y = function(*inputs)
    return [each.detach().cpu() for each in (y, *torch.autograd.grad(y, inputs, y.detach()))]


@pytest.mark.parametrize(
    ("width", "value_width", "taken"),
    [(192, 128, True), (576, 512, True), (768, 768, True), (769, 8, False), (8, 9, False)],
)
def test_attention_takes_values_that_are_no_wider_than_keys(launched, width, value_width, taken):
    arrays = normal(1, 2, 3, width), normal(1, 2, 3, width, seed=1), normal(1, 2, 3, value_width)
    native = torch.nn.functional.scaled_dot_product_attention
    found = with_gradients(lambda *x: uo.torch.attention(*x, causal=True)[0], "npu", *arrays)
    expected = with_gradients(lambda *x: native(*x, is_causal=True), "cpu", *arrays)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    fused = [name for name in names(launched()) if "Attention" in name]
    assert fused == ["aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"] * taken


def test_causal_attention_fills_no_mask(npu, launched):
    for length in 3, 5:
        q = npu.tensor(normal(1, 1, length, 8))
        out, _ = npu.ops.attention(q, q, q, causal=True)
        # The first query sees only the first key.
        assert_allclose(npu.array(out)[0, 0, 0], npu.array(q)[0, 0, 0], atol=1e-6)
    assert names(launched()) == ["aclnnFlashAttentionScore", "aclnnLog", "aclnnAdd"] * 2
    assert len({each.arguments["attenMaskOptional"].address for each in launched()[::3]}) == 1


ATTENTION_ELSEWHERE = """
    import sys, unified_ops as uo
    simulator = uo.testing.simulate_ascend(soc=sys.argv[1], cann=sys.argv[2])
    import torch

    for value_width in 8, 4:
        arrays = torch.randn(2, 2, 3, 8), torch.randn(2, 2, 3, 8), torch.randn(2, 2, 3, value_width)
        ours = [x.npu().requires_grad_() for x in arrays]
        native = [x.requires_grad_() for x in arrays]
        y, _ = uo.torch.attention(*ours, causal=True)
        expected = torch.nn.functional.scaled_dot_product_attention(*native, is_causal=True)
        for result in y, expected:
            result.backward(result.detach())
        torch.testing.assert_close(
            [x.cpu() for x in (y, *(x.grad for x in ours))],
            [expected, *(x.grad for x in native)],
            atol=1e-4,
            rtol=1e-4,
        )
    print(*(each.name for each in simulator.launches if "Attention" in each.name))
"""


def test_attention_calls_version_4_on_the_ascend_950():
    called = run_python(ATTENTION_ELSEWHERE, "Ascend950PR_9599", "9.0.0").stdout.split()
    assert called == ["aclnnFlashAttentionScoreV4", "aclnnFlashAttentionScoreGradV4"] * 2


def test_attention_leaves_unequal_widths_to_the_reference_on_an_older_cann():
    done = run_python(ATTENTION_ELSEWHERE, "Ascend910_9391", "8.1.RC1")
    assert done.stdout.split() == ["aclnnFlashAttentionScore", "aclnnFlashAttentionScoreGrad"]
    assert "before CANN 8.5" in done.stderr


def rotary_copies(launched, rows, table_rows, width, interleaved):
    """Check the result and the gradient, and say whether each of the two expanded its tables."""
    cos, sin = (torch.tensor(normal(*table_rows, width, seed=seed)) for seed in (1, 2))

    def by_hand(x):
        if interleaved:
            return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin
        return x * cos + torch.cat([-x[..., width // 2 :], x[..., : width // 2]], -1) * sin

    def ours(x):
        return uo.torch.rotary_embedding(x, cos.npu(), sin.npu(), interleaved)

    earlier, x = len(launched()), normal(*rows, width)
    torch.testing.assert_close(with_gradients(ours, "npu", x), with_gradients(by_hand, "cpu", x))
    called = names(launched()[earlier:])
    forward = called.index("aclnnRotaryPositionEmbedding")
    assert called[-1] == "aclnnRotaryPositionEmbeddingGrad"
    return "aclnnInplaceCopy" in called[:forward], "aclnnInplaceCopy" in called[forward:]


@pytest.mark.parametrize(
    ("rows", "table_rows", "width", "interleaved", "copies"),
    [
        ((2, 4, 3), (2, 1, 3), 8, False, (False, False)),
        ((3, 4, 3), (3, 1, 3), 8, False, (False, True)),  # The gradient needs B < S.
        ((2, 4, 3), (2, 1, 3), 8, True, (True, True)),
        ((40, 2, 30), (2, 1), 2, False, (False, False)),
        ((40, 2, 30), (2, 1), 2, True, (True, True)),
        ((40, 30, 1), (), 2, False, (False, False)),
        ((40, 25, 125), (125,), 16, False, (False, False)),
        ((40, 25, 124), (124,), 16, False, (True, True)),  # B * N > 8 * S is refused,
        ((40, 25, 2), (2,), 78, False, (True, True)),  # and so is a narrow, unaligned width.
        ((40, 25, 2), (2,), 82, False, (False, False)),
        ((1000, 2), (2,), 2, False, (True, True)),
    ],
)
def test_rotary_tables_go_as_they_are_where_aclnn_takes_them(
    launched, rows, table_rows, width, interleaved, copies
):
    assert rotary_copies(launched, rows, table_rows, width, interleaved) == copies


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_tables_may_broadcast_along_any_dimensions(launched, interleaved):
    rows = 2, 3, 1, 4, 5
    for table_rows in sorted(set(itertools.product(*((1, size) for size in rows)))):
        rotary_copies(launched, rows, table_rows, 4, interleaved)


@pytest.mark.parametrize(("slots", "taken"), [([1, 0], True), ([1, -1, 0], False)])
def test_more_padded_tokens_than_slots_go_to_the_reference(npu, launched, slots, taken):
    tokens = np.arange(1, len(slots) + 1).reshape(-1, 1, 1)
    key, caches = npu.tensor(tokens, "float16"), np.zeros((2, 1, 2, 1, 1))
    caches = [npu.tensor(cache, "float16") for cache in caches]
    npu.ops.scatter_kv_cache(key, key, *caches, npu.tensor(slots, "int32"))
    assert [npu.array(cache).ravel().tolist() for cache in caches] == [[len(slots), 1]] * 2
    assert ("aclnnScatterPaKvCache" in names(launched())) == taken
