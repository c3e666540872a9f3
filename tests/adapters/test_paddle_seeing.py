"""Our ops in Paddle's profiler and tracebacks, and a replaced op in Paddle's graphs."""

import gc
import traceback
from pathlib import Path

import paddle
import pytest
from paddle import profiler
from paddle.jit.sot.utils import min_graph_size_guard
from paddle.profiler.profiler_statistic import StatisticData
from support.paddle_modes import eager, modes, sot, whole

import unified_ops as uo

ours = uo.paddle


@pytest.fixture(autouse=True)
def even_the_smallest_graphs():
    with min_graph_size_guard(0):
        yield


def define(name, factor, **options):
    """Register `paddle_seeing::<name>`, which multiplies by `factor`, or replace it."""
    op = uo.op(f"paddle_seeing::{name}(Tensor x) -> Tensor", **options)(lambda x: x)
    op.reference(lambda xp, x: x * factor)
    op.backward(lambda xp, grad_out: grad_out * factor)
    uo.register(op, replace=True)


def leaf():
    return paddle.to_tensor([1.0, -2.0], stop_gradient=False)


@modes
def test_the_profiler_lists_each_op_forward_and_backward(mode):
    def model(x):
        return ours.paddle_seeing.profiled(ours.silu(ours.silu(x)))

    define("profiled", 2)
    function = mode(model)
    function(leaf()).sum().backward()
    with profiler.Profiler(targets=[profiler.ProfilerTarget.CPU], on_trace_ready=id) as profile:
        function(leaf()).sum().backward()
    result = profile.profiler_result
    operators = StatisticData(result.get_data(), result.get_extra_info()).event_summary.items
    assert {name: each.call for name, each in operators.items() if "::" in name} == {
        "unified_ops::silu": 2,
        "unified_ops::silu backward": 2,
        "unified_ops::silu_backward": 2,
        "paddle_seeing::profiled": 1,
        "paddle_seeing::profiled backward": 1,
    }


@pytest.mark.parametrize("mode", [whole, sot])
def test_a_traceback_names_the_generated_function(mode):
    def model(x):
        return ours.rms_norm(x, paddle.ones([3]))

    with pytest.raises(Exception, match="rms_norm: 'gamma'") as caught:
        mode(model)(leaf())
    assert "<unified_ops generated rms_norm for paddle" in "".join(
        traceback.format_exception(caught.value)
    )


KERNEL = """
#include <unified_ops/kernel.h>
void rebuilt(uo::Tensor x, uo::Tensor out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = FACTOR * x.data<float>()[i];
}
UO_KERNEL(rebuilt);
"""


def test_graphs_and_old_imports_run_the_new_kernel_and_backward(monkeypatch):
    def rebuild(factor):
        source = Path("rebuilt.cpp").resolve()
        source.write_text(KERNEL.replace("FACTOR", str(factor)))
        define("rebuilt", factor, cpu=uo.Cpp(source))

    def model(x):
        return ours.paddle_seeing.rebuilt(x) + 0

    def through_an_old_import(x):
        return imported(x) + 0

    def check(functions, factor):
        for function in functions:
            x = leaf()
            y = function(x)
            y.sum().backward()
            assert (y.tolist(), x.grad.tolist()) == ([factor, -2 * factor], [factor, factor])

    monkeypatch.setenv("UNIFIED_OPS_STRICT", "1")
    rebuild(2)
    imported = ours.paddle_seeing.rebuilt
    cases = [(mode, f) for mode in (eager, whole, sot) for f in (model, through_an_old_import)]
    compiled_before = [mode(function) for mode, function in cases]
    check(compiled_before, 2)
    rebuild(3)
    check([*compiled_before, *(mode(function) for mode, function in cases)], 3)


@modes
def test_a_compiled_function_is_traced_again_with_the_new_shapes(mode):
    def model(x):
        y = ours.paddle_seeing.resized(x)
        return y + y.shape[0]

    define("resized", 2)
    function = mode(model)
    assert function(leaf()).tolist() == [4, -2]
    new = uo.op("paddle_seeing::resized(Tensor x) -> Tensor")(lambda x: uo.TensorSpec([1], x.dtype))
    new.reference(lambda xp, x: x[1:] * 5)
    uo.register(new, replace=True)
    assert function(leaf()).tolist() == mode(model)(leaf()).tolist() == [-9]


@modes
def test_a_backward_outlives_the_replacement_of_another_op(mode):
    def model(x):
        return ours.mul(x, x) + 0

    def other(x):
        return ours.paddle_seeing.other(x) + 0

    define("other", 2)
    mode(other)(leaf())
    x = leaf()
    y = mode(model)(x)
    define("other", 3)
    gc.collect()
    y.sum().backward()
    assert x.grad.tolist() == [2, -4]


def test_a_loaded_model_runs_a_replacement_or_refuses_it():
    def model(x):
        return ours.paddle_seeing.saved(x)

    define("saved", 2)
    paddle.jit.save(whole(model), "model", [paddle.static.InputSpec([2])])
    loaded = paddle.jit.load("model")
    assert loaded(leaf()).tolist() == [2, -4]
    define("saved", 3)
    assert loaded(leaf()).tolist() == [3, -6]
    new = uo.op("paddle_seeing::saved(Tensor x) -> (Tensor a, Tensor b)")(lambda x: (x, x))
    new.reference(lambda xp, x: (x + 1, x - 1))
    uo.register(new, replace=True)
    with pytest.raises(ValueError, match=r"paddle_seeing::saved.*cannot run"):
        loaded(leaf())


def test_a_trace_of_a_graph_has_its_references_and_the_ops_of_its_backwards():
    def model(x):
        return ours.paddle_seeing.traced(ours.silu(x))

    define("traced", 2)
    with uo.trace() as calls:
        whole(model)(leaf()).sum().backward()
    found = [(each.op, each.framework, each.kernel is None) for each in calls]
    assert found == [("paddle_seeing::traced", "paddle", True), ("silu_backward", "paddle", False)]


def test_strict_mode_refuses_a_fallback_under_sot(monkeypatch):
    def model(x):
        return ours.silu(x)

    x = paddle.to_tensor([1.0])
    monkeypatch.setenv("UNIFIED_OPS_STRICT", "1")
    assert sot(model)(x).item() == pytest.approx(0.7310586)
    define("declining", 2, cpu=uo.Python(lambda x: x * 2, framework="paddle", when=lambda: False))

    def declined(x):
        return ours.paddle_seeing.declining(x) + 0

    with pytest.raises(NotImplementedError, match=r"(?s)declining.*its when= is false"):
        sot(declined)(x)
