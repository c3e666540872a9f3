"""examples/aclnn_signatures.py, against doubles that have the parameters of CANN's headers."""

import runpy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import ROOT
from support.frameworks import normal

import unified_ops as uo
from unified_ops.kernels.runtime.native import native

runpy.run_path(ROOT / "examples/aclnn_signatures.py")


def inputs(kind, *names):
    return "".join(f"const {kind}* {name}, " for name in names)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_grouped_matmul_over_tensor_lists(simulator, npu, graph):
    unused = [f"{name}Optional" for name in ("scale", "offset", "antiScale", "antiOffset")]
    declared = inputs("aclTensorList", "x", "weight", "biasOptional", *unused)
    declared += "const aclIntArray* groupListOptional, int64_t splitItem, aclTensorList* y"

    @simulator.operator("aclnnGroupedMatmul", declared)
    def _(x, weight, bias, *others):
        assert others[:-1] == (None, None, None, None, None, 0)
        for group, y in enumerate(others[-1]):
            y[...] = x[group] @ weight[group] + (bias[group] if bias else 0)

    x, weight = [normal(2, 3), normal(5, 4)], [normal(3, 6), normal(4, 1)]
    bias = [normal(6), normal(1)]
    given = ([npu.tensor(item) for item in each] for each in (x, weight, bias))
    (found,) = npu.call("example::grouped_matmul", *given, graph=graph)
    for y, a, b, c in zip(found, x, weight, bias, strict=True):
        assert_allclose(npu.array(y), a @ b + c, atol=1e-5)


def test_a_quantised_matmul_with_a_tiled_weight(simulator, launched):
    unused = [f"{name}Optional" for name in ("yScale", "x1Offset", "x2Offset", "yOffset", "bias")]
    declared = inputs("aclTensor", "x1", "x2", "x1Scale", "x2Scale", *unused)
    declared += "bool transposeX1, bool transposeX2, int64_t groupSize, aclTensor* out"

    @simulator.operator("aclnnQuantMatmulWeightNz", declared, formats={"x2": "FRACTAL_NZ"})
    def _(x1, x2, x1_scale, x2_scale, *others):
        assert others[:-1] == (*[None] * 5, False, False, 0)
        others[-1][...] = x1.astype(int) @ x2.astype(int) * x2_scale * x1_scale[:, None]

    x, weight = (torch.randint(-9, 9, shape, dtype=torch.int8) for shape in ((3, 40), (40, 70)))
    rows, columns = torch.rand(3), torch.rand(70)
    tiled = torch.npu.npu_format_cast(weight.npu(), 29)
    y = uo.torch.example.quant_matmul(x.npu(), tiled, rows.npu(), columns.npu())
    expected = x.float() @ weight.float() * columns * rows[:, None]
    torch.testing.assert_close(y.cpu(), expected.half())
    assert launched()[-1].arguments["x2"].address == tiled.data_ptr()


def test_sequence_lengths_change_on_every_call_with_no_new_plan(simulator, npu):
    declared = inputs("aclTensor", "query") + inputs("aclTensorList", "key", "value")
    declared += inputs("aclTensor", "pseShiftOptional", "attenMaskOptional")
    declared += "const aclIntArray* actualSeqLengths, int64_t numHeads, double scaleValue, "
    declared += "char* inputLayout, int64_t numKeyValueHeads, aclTensor* attentionOut"

    @simulator.operator("aclnnIncreFlashAttention", declared)
    def _(query, key, value, shift, mask, lengths, heads, scale, layout, key_heads, out):
        assert (layout, heads, key_heads) == ("BNSD", 4, 2)
        for row, length in enumerate(lengths):
            k, v = (np.repeat(each[0][row, :, :length], 2, 0) for each in (key, value))
            weights = np.exp(query[row] @ k.swapaxes(1, 2) * scale)
            out[row] = weights / weights.sum(-1, keepdims=True) @ v

    arrays = normal(2, 4, 1, 16), normal(2, 2, 9, 16), normal(2, 2, 9, 16, seed=1)
    tensors, plans = list(map(npu.tensor, arrays)), set()
    for lengths in [1, 4], [2, 5], [9, 6]:
        y = npu.array(npu.ops.example.incremental_attention(*tensors, lengths))
        mask = torch.arange(9) < torch.tensor(lengths).view(2, 1, 1, 1)
        attend = torch.nn.functional.scaled_dot_product_attention
        assert_allclose(y, attend(*map(torch.tensor, arrays), mask, enable_gqa=True), atol=1e-5)
        plans.add(native.cached_plans())
    assert len(plans) == 1
