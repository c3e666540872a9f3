"""Steps of adamw_ with a changing learning rate, in any framework."""

import importlib

import numpy as np
from numpy.testing import assert_allclose

from unified_ops.kernels.runtime.native import native

RATES = 0.5, 0.25, 0.125, 0.0625


def _compiled(f, function):
    """`function` as one graph, and a function that counts the graphs made for it."""
    package = importlib.import_module(f.name)
    if f.name == "torch":
        from torch._dynamo.testing import CompileCounterWithBackend

        package.compiler.reset()
        backend = CompileCounterWithBackend("aot_eager")
        return package.compile(
            function, fullgraph=True, backend=backend
        ), lambda: backend.frame_count
    if f.name == "paddle":
        graph = package.jit.to_static(function, full_graph=True)
        return graph, graph.get_traced_count
    from mindspore.common.api import ms_compile_cache

    before = set(ms_compile_cache)
    return package.jit(function), lambda: len(ms_compile_cache - before)


def check_schedule(f, graph):
    """Each rate takes effect, and only the first makes a plan or a graph."""
    adamw_ = f.ops.adamw_

    def update(param, exp_avg, exp_avg_sq, grad, step, lr):
        adamw_(param, exp_avg, exp_avg_sq, grad, step, lr, weight_decay=0.0)
        return param * 1

    run, graphs = _compiled(f, update) if graph else (update, lambda: 1)
    state, plans = [f.tensor([0, 0]) for _ in range(3)], []
    for step, lr in enumerate(RATES, start=1):
        given = f.tensor([3, -5]), f.tensor(step, "int64"), f.tensor(lr) if graph else lr
        found = f.array(run(*state, *given))
        # By hand: with a constant gradient, each step moves by `lr` against the gradient's sign.
        assert_allclose(found, np.array([-1, 1]) * sum(RATES[:step]), rtol=1e-4)
        plans.append(native.cached_plans())
    assert_allclose(f.array(state[0]), found)
    assert len(set(plans)) == 1 and graphs() == 1
