"""What a server needs beyond single calls."""

import numpy as np
import pytest
from cases import CASES
from cases.attention import FIRST
from cases.rows import rms_norm
from data import floats, given, integers, scales, zeros
from npu_ops import fused_infer_attention_score


def test_decoding_steps_in_one_graph(framework):
    """A quantised projection, a write to the cache and attention, as batches and lengths vary."""
    ops, float16 = framework.ops, framework.module.float16
    parts = floats(64), integers(64, 64), scales(64), zeros(4, 16, 2, 32), zeros(4, 16, 2, 32)
    gamma, weight, scale, keys, values = map(framework.value, parts)

    def step(x, keys, values, slots, table, lengths):
        normed = ops.npu_rms_norm(x, gamma)[0]
        rows, by_row = ops.npu_dynamic_quant(normed)
        q = ops.npu_quant_matmul(rows, weight, scale, pertoken_scale=by_row, output_dtype=float16)
        heads = q.reshape((-1, 2, 32))
        ops.npu_scatter_pa_kv_cache(heads, heads * 2, keys, values, slots, cache_mode="Norm")
        return ops.npu_fused_infer_attention_score(
            q.reshape((-1, 1, 64)),
            keys.reshape((4, 16, 64)),
            values.reshape((4, 16, 64)),
            block_table=table,
            block_size=16,
            actual_seq_lengths_kv=lengths,
            num_heads=2,
            scale=0.01,
        )[0]

    graph, history = framework.with_dynamic_shapes(step), [[] for _ in range(4)]
    for batch in (2, 3, 4, 3):
        x, table = floats(batch, 64), given(np.arange(batch)[:, None])
        slots = given([16 * row + len(history[row]) for row in range(batch)])
        lengths = framework.lengths([len(each) + 1 for each in history[:batch]])
        inputs = framework.value(x), keys, values, framework.value(slots), framework.value(table)
        found = framework.array(graph(*inputs, lengths))
        projected = rms_norm(x.values, parts[0].values, 1e-6)[0] @ parts[1].values * parts[2].values
        for row, q in enumerate(projected.reshape(batch, 2, 32)):
            history[row].append(q)
            weights = np.exp(np.einsum("hd,thd->th", q, history[row]) * 0.01)
            wanted = 2 * np.einsum("th,thd->hd", weights / weights.sum(0), history[row])
            np.testing.assert_allclose(found[row, 0], wanted.ravel(), atol=0.02 * abs(wanted).max())


def test_new_lengths_need_no_new_plan(framework, monkeypatch):
    arguments = framework.arguments(CASES[f"{FIRST}: paged"].arguments)
    before = framework.array(getattr(framework.ops, FIRST)(**arguments)[0])
    monkeypatch.setattr(fused_infer_attention_score, "results", lambda *_: pytest.fail("inferred"))
    arguments["actual_seq_lengths_kv"] = (20, 6)
    after = framework.array(getattr(framework.ops, FIRST)(**arguments)[0])
    assert (after[:3] == before[:3]).all()
    assert (after[3:] != before[3:]).any()


def test_a_weight_goes_into_tiles_and_back(framework, simulator, request):
    weight = integers(40, 20).but(swapped=(0, 1))
    tensor = framework.value(weight)
    tiled = framework.ops.npu_format_cast(tensor, 29)
    assert (framework.array(framework.ops.npu_format_cast(tiled, 2)) == weight.values).all()
    if request.config.getoption("chip") == "950":
        assert simulator.count("aclnnNpuFormatCast") == 2
