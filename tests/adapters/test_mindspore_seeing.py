"""Our ops in MindSpore's profiler and in its logs, and MindSpore's caches after a replacement."""

import csv
import re
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import ops
from mindspore.profiler import ProfilerActivity, profile, tensorboard_trace_handler
from support import ops as demo_ops  # noqa: F401
from support.cells import Calling

import unified_ops as uo
import unified_ops.mindspore as ours
from unified_ops.adapters.mindspore import internals

KERNEL = """
#include <unified_ops/kernel.h>

void scale(uo::Tensor x, uo::Tensor y) {
  for (int64_t i = 0; i < x.numel(); ++i) y.data<float>()[i] = x.data<float>()[i] * FACTOR;
}
UO_KERNEL(scale);
"""


@pytest.fixture
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


def loss(x):
    """A kernel with a fused backward, a reference, a backward of native ops, and a write."""
    h = ours.demo.cube(ours.rms_norm(x, x[0])[0])
    return ops.sin(ours.add_(ours.add(h, x[0]), x)).sum()


def profiled(function):
    """The number of events of each name in the profiler's table of CPU ops."""
    x = ops.ones((4, 8))
    function(x).asnumpy()
    with profile(activities=[ProfilerActivity.CPU], on_trace_ready=tensorboard_trace_handler(".")):
        function(x).asnumpy()
    (table,) = Path().glob("*/FRAMEWORK/cpu_op_detail_info_0.csv")
    rows = csv.DictReader(table.read_text().splitlines())
    return {row["full_op_name"]: int(row["op_occurrences"]) for row in rows}


@pytest.mark.skipif(not internals.HAS_FAST_PATH, reason="eager events need the fast path")
def test_the_profiler_names_eager_calls():
    events = profiled(ms.grad(loss))
    for name in ("rms_norm", "demo::cube", "add", "add_"):
        assert events[name] == events[f"{name} backward"] == 1
    assert events["rms_norm_backward"] == 1


def test_the_profiler_names_the_nodes_of_a_graph():
    names = "\n".join(profiled(ms.jit(ms.grad(loss))))
    for name in ("rms_norm", "demo::cube", "add", "add_"):
        assert re.search(f"^Default/{name}/", names, re.MULTILINE)
    for name in ("rms_norm", "demo::cube", "add"):
        assert re.search(f"^Gradients/Default/{name}/", names, re.MULTILINE)


def test_a_nodes_name_keeps_the_path_of_its_cell(graph_mode):
    assert list(profiled(Calling(Calling(ours.silu)))) == [
        "Default/function-Calling/silu/Custom-op0"
    ]


def test_an_error_in_a_graph_logs_nothing_about_missing_files(capfd):
    def wrong(x):
        return ours.rms_norm(x, x[:1])

    with pytest.raises(ValueError, match="rms_norm: 'gamma'"):
        ms.jit(wrong)(ops.ones(3))
    logged = capfd.readouterr().err
    assert "source that unified_ops generated" in logged
    assert "realpath" not in logged


def test_a_trace_sees_a_kernel_without_the_fast_path(slow_path):
    with uo.trace() as calls:
        for _ in range(2):
            ours.silu(ops.ones(3))
    assert [(call.op, call.kernel) for call in calls] == [("silu", "Prebuilt('silu')")] * 2


def define(name, factor, arguments="Tensor x", **options):
    """The op multiplies by `factor`, and its backward by 10 times that."""
    op = uo.op(f"again::{name}({arguments}) -> Tensor", **options)(lambda x: x)
    if not options:
        op.reference(lambda xp, x: x * factor)
    op.backward(lambda xp, grad_out: grad_out * (10 * factor))
    uo.register(op, replace=True)


def old_callers(name):
    """Callers that outlive the definition, each with 1 for a value or 10 for a gradient."""
    function, primitive = getattr(ours.again, name), getattr(ours.again, name.title())()

    def call(x):
        return function(x)

    def call_primitive(x):
        return primitive(x)

    return [
        (call_primitive, 1),
        (ms.grad(call), 10),
        (ms.jit(call), 1),
        (ms.jit(call_primitive), 1),
        (ms.jit(ms.grad(call)), 10),
        (ms.grad(ms.jit(call)), 10),
        (ms.jit(call, capture_mode="trace"), 1),
    ]


@pytest.mark.parametrize("has_kernel", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.usefixtures("source_for_every_frame")
def test_old_objects_and_compiled_functions_get_the_new_definition(has_kernel, tmp_path):
    name, source, callers = "scale" if has_kernel else "by", tmp_path / "scale.cpp", []
    for factor in 2, 3:
        source.write_text(KERNEL.replace("FACTOR", str(factor)))
        define(name, factor, **{"cpu": uo.Cpp(source)} if has_kernel else {})
        callers = callers or old_callers(name)
        found = [call(ops.ones(1)).item() for call, _ in callers]
        assert found == [factor * scale for _, scale in callers]


@pytest.mark.slow
def test_without_the_fast_path_a_new_kernel_runs(slow_path, tmp_path):
    source = tmp_path / "scale.cpp"
    for factor in 2, 3:
        source.write_text(KERNEL.replace("FACTOR", str(factor)))
        define("scale", factor, cpu=uo.Cpp(source))
        assert ours.again.scale(ops.ones(1)).item() == factor


def test_a_compiled_cell_gets_the_new_definition(graph_mode):
    define("cell", 2)
    cell = Calling(ours.again.Cell())
    assert cell(ops.ones(1)).item() == 2
    define("cell", 3)
    assert cell(ops.ones(1)).item() == 3


def test_an_object_of_a_schema_that_has_changed_is_refused():
    define("changed", 2)
    primitive = ours.again.Changed()
    define("changed", 3, "Tensor x, int n=0")
    with pytest.raises(RuntimeError, match=r"again::changed: this object is for the schema"):
        primitive(ops.ones(1))
    assert ours.again.Changed()(ops.ones(1)).item() == 3
