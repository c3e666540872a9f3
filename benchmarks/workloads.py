"""The call that each op is timed on, for `rows` rows of 4096 elements.

It is the op's first sample at those sizes, unless models call the op in another form.
"""

import functools
from typing import NamedTuple

import numpy as np

from unified_ops.core.autodiff.gradient import has_gradient
from unified_ops.core.definition.samples import SampleTensor, cases_of
from unified_ops.core.plugins import registry

WIDTH, HEAD, TOP_K, EXPERTS = 4096, 128, 8, 256


class Exact(NamedTuple):
    """An array that stays float32 when the other arrays are cast to half precision."""

    array: np.ndarray


class Workload(NamedTuple):
    """`arrays` are the leading arguments, and the first `learned` of them get gradients."""

    arrays: list
    learned: int
    attributes: dict


def from_samples(op, rows):
    case = cases_of(op, "float32", {"rows": rows, "width": WIDTH})[0]
    count = max(index for index in op.tensor_arguments if case.values[index] is not None) + 1
    arrays = [x.array if isinstance(x, SampleTensor) else x for x in case.values[:count]]
    later = zip(op.schema.arguments[count:], case.values[count:], strict=True)
    attributes = {each.python_name: value for each, value in later if value != each.default}
    return Workload(arrays, count if has_gradient(op) and not op.mutated else 0, attributes)


def _has_a_suite(op):
    attentions = "attention", "paged_attention", "varlen_attention"
    return op.directory.name in ("matmul", "training") or op.name in attentions


def workloads(rows):
    """For each built-in op that works on rows, a function that makes its workload."""
    rng = np.random.default_rng(0)

    def data(*shape):
        return rng.standard_normal(shape, np.float32)

    def layer_norm():
        return Workload([data(rows, WIDTH), (WIDTH,), data(WIDTH), data(WIDTH)], 4, {})

    def rotary_embedding():
        tables = [np.tile(data(rows, 1, HEAD // 2), 2) for _ in range(2)]
        return Workload([data(rows, WIDTH // HEAD, HEAD), *tables], 1, {})

    def scatter_kv_cache():
        heads, blocks = WIDTH // HEAD // 2, rows // 16 + 1
        caches = [np.zeros((blocks, 16, heads, HEAD), np.float32) for _ in range(2)]
        tokens = [data(rows, heads, HEAD) for _ in range(2)]
        return Workload([*tokens, *caches, rng.permutation(blocks * 16)[:rows]], 0, {})

    def moe_permute():
        return Workload([data(rows, WIDTH), rng.integers(0, 8, (rows, 2), np.int32)], 1, {})

    def moe_unpermute():
        order = rng.permutation(2 * rows).astype(np.int32)
        return Workload([data(2 * rows, WIDTH), order, data(rows, 2)], 3, {})

    def moe_gating_topk():
        return Workload([data(rows, WIDTH)], 1, {"k": TOP_K})

    def moe_route():
        return Workload([data(rows, EXPERTS)], 1, {"k": TOP_K})

    def moe_group():
        experts = rng.integers(0, 8, (rows, 2), np.int32)
        return Workload([data(rows, WIDTH), experts], 1, {"num_experts": 8})

    def merge_attention():
        shape = rows, WIDTH // HEAD
        return Workload(
            [data(*shape, HEAD), Exact(data(*shape)), data(*shape, HEAD), Exact(data(*shape))],
            0,
            {},
        )

    def top_k_top_p():
        return Workload(
            [data(rows, WIDTH), np.full(rows, 50, np.int32), np.full(rows, 0.9, np.float32)], 0, {}
        )

    def swiglu_quant():
        return Workload([data(rows, WIDTH)], 0, {})

    def masked_select():
        return Workload([data(rows, WIDTH), data(rows, WIDTH) > 0], 1, {})

    forms = layer_norm, rotary_embedding, scatter_kv_cache, merge_attention, top_k_top_p
    forms += moe_gating_topk, moe_permute, moe_unpermute, moe_route, moe_group, masked_select
    forms += (swiglu_quant,)
    written = {each.__name__: each for each in forms}
    return {
        op.name: written.get(op.name, functools.partial(from_samples, op, rows))
        for op in registry.definitions()
        if op.package == "unified_ops" and not op.private and not _has_a_suite(op)
    }
