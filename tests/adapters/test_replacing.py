"""`uo.register(op, replace=True)`, as when a notebook's cell runs again."""

import itertools

import pytest
import torch
from support import FRAMEWORKS
from support.frameworks import Framework

import unified_ops as uo

_serial = itertools.count()
KERNEL = """
#include <unified_ops/kernel.h>

void scale(uo::Context&, uo::Tensor x, uo::Tensor y) {
  for (int64_t i = 0; i < x.numel(); ++i) y.data<float>()[i] = x.data<float>()[i] * FACTOR;
}
UO_KERNEL(scale);
"""


def cell(name, factor, arguments="Tensor x", **options):
    """The op multiplies by `factor`, and its backward by 10 times that."""
    op = uo.op(f"cells::{name}({arguments}) -> Tensor", **options)(lambda x: x)
    if not options:
        op.reference(lambda xp, x: x * factor)
    op.backward(lambda xp, grad_out: grad_out * (10 * factor))
    return uo.register(op, replace=True)


def value_and_slope(framework, name, graph):
    x = framework.tensor([1])
    (y,) = framework.call(f"cells::{name}", x, graph=graph)
    (slope,) = framework.gradients(f"cells::{name}", (x,), [0], [x * 1], graph)
    return framework.array(y).item(), slope.item()


@pytest.mark.slow
def test_an_edited_kernel_is_rebuilt_in_every_framework(tmp_path):
    source, frameworks = tmp_path / "scale.cpp", list(map(Framework, FRAMEWORKS))
    for factor in 2, 3:
        source.write_text(KERNEL.replace("FACTOR", str(factor)))
        cell("scale", factor, cpu=uo.Cpp(source))
        for framework, graph in itertools.product(frameworks, (False, True)):
            assert value_and_slope(framework, "scale", graph) == (factor, 10 * factor)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_later_calls_get_the_new_reference_and_backward(framework, graph):
    name = f"op_{next(_serial)}"
    for factor in 2, 3:
        cell(name, factor)
        assert value_and_slope(framework, name, graph) == (factor, 10 * factor)


def test_the_schema_may_change_and_an_imported_function_follows(framework_or_numpy):
    framework, name = framework_or_numpy, f"op_{next(_serial)}"
    cell(name, 2)
    imported, x = getattr(framework.ops.cells, name), framework.tensor([1])
    assert framework.array(imported(x)).item() == 2

    op = uo.op(f"cells::{name}(Tensor(a!) x, float by=5.0) -> ()")(lambda: None)
    op.reference(lambda xp, x, by: x + by)
    uo.register(op, replace=True)
    imported(x)
    getattr(framework.ops.cells, name)(x, by=1.0)
    assert framework.array(x).item() == 7

    cell(name, 4, "Tensor x, Generator? generator=None")
    assert framework.array(imported(x)).item() == 28


def test_a_compiled_function_and_a_held_overload_follow_in_torch():
    ops = Framework("torch").ops
    cell("held", 2)
    overload, x = torch.ops.cells.held.default, torch.ones(1, requires_grad=True)
    compiled = torch.compile(lambda x: ops.cells.held(x), backend="aot_eager", fullgraph=True)
    assert torch.autograd.grad(compiled(x), x)[0].item() == 20
    cell("held", 3)
    assert torch.autograd.grad(compiled(x), x)[0].item() == 30
    assert overload(x).item() == 3


def test_an_earlier_definition_can_come_back(framework_or_numpy):
    framework, name = framework_or_numpy, f"op_{next(_serial)}"
    x = framework.tensor([-1])
    first = cell(name, 1, cpu=uo.Prebuilt("abs"))
    for op, expected in (first, 1), (cell(name, 3), -3), (first, 1):
        uo.register(op, replace=True)
        assert framework.array(getattr(framework.ops.cells, name)(x)).item() == expected


def test_other_overloads_of_the_name_stay(framework_or_numpy):
    framework, name = framework_or_numpy, f"op_{next(_serial)}"
    cell(f"{name}.one", 2)
    cell(f"{name}.two", 3, "Tensor x, int n")
    cell(f"{name}.one", 4)
    function, x = getattr(framework.ops.cells, name), framework.tensor([1])
    assert [framework.array(y).item() for y in (function(x), function(x, 0))] == [4, 3]


def test_a_refused_replacement_leaves_the_op_as_it_was():
    framework = Framework("numpy")
    cell("kept", 2)
    empty = uo.op("cells::kept(Tensor x) -> Tensor")(lambda x: x)
    with pytest.raises(ValueError, match=r"cells::kept: .*replace=True"):
        uo.register(empty)
    with pytest.raises(ValueError, match="cells::kept: an op needs a kernel or a reference"):
        uo.register(empty, replace=True)
    with pytest.raises(ValueError, match="silu: an op needs a namespace"):
        uo.register(uo.op("silu(Tensor x) -> Tensor")(lambda x: x), replace=True)
    assert framework.ops.cells.kept(framework.tensor([1])).item() == 2
