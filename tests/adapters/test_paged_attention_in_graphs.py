"""paged_attention with lengths that are inputs of a graph, as a decoding loop has them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.frameworks import Framework, normal

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.kernels.runtime import choice

Q, KEYS, VALUES = normal(3, 2, 8), normal(4, 4, 1, 8), normal(4, 4, 1, 8, seed=1)
TABLE = [[2, 0], [1, 3]]
STEPS = [([0, 1, 3], [5, 2]), ([0, 2, 3], [8, 3]), ([0, 0, 3], [0, 7])]


def expected(bounds, lengths):
    rows = []
    for blocks, begin, end, length in zip(TABLE, bounds, bounds[1:], lengths, strict=False):
        k, v = (cache[blocks].reshape(-1, 8) for cache in (KEYS, VALUES))
        for token in range(begin, end):
            seen = length - (end - 1 - token)
            weights = np.exp(Q[token] @ k[:seen].T / np.sqrt(8))
            rows.append(weights / weights.sum(1, keepdims=True) @ v[:seen])
    return rows


def compiled(name, op):
    def step(q, keys, values, table, bounds, lengths):
        return op(q, keys, values, table, bounds, lengths)[0]

    if name == "mindspore":
        import mindspore

        return mindspore.jit(step)
    import paddle

    return paddle.jit.to_static(step, full_graph=True)


def check_steps(f, run, after_each=lambda: None):
    tensors = *map(f.tensor, (Q, KEYS, VALUES)), f.tensor(TABLE, "int32")
    for lengths in STEPS:
        out = run(*tensors, *(f.tensor(each, "int64") for each in lengths))
        assert_allclose(f.array(out), expected(*lengths), atol=1e-5)
        after_each()


@pytest.mark.parametrize("name", ["mindspore", "paddle"])
def test_new_lengths_make_no_new_graph_and_no_new_plan(name, monkeypatch):
    f = Framework(name)
    run = compiled(name, f.ops.paged_attention)
    check_steps(f, run, lambda: monkeypatch.setattr(choice, "choose", None))


@pytest.mark.parametrize("name", ["mindspore", "paddle"])
def test_the_reference_takes_them_too(name):
    built_in = definition_of("paged_attention")
    op = uo.op(f"no_kernel_in_{name}::{built_in.schema}")(built_in.inference.function)
    op.reference(built_in.reference.function)
    uo.register(op)
    f = Framework(name)
    check_steps(f, compiled(name, getattr(f.ops, f"no_kernel_in_{name}").paged_attention))
