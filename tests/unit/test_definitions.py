"""Defining and registering an op, and inference."""

import functools

import numpy as np
import pytest
from support import ops  # noqa: F401

import unified_ops as uo
from unified_ops.core.autodiff import policy
from unified_ops.core.plugins.registry import definition_of
from unified_ops.core.shapes.dims import UNKNOWN


def define(schema, infer=lambda x: x, reference=lambda xp, x: x):
    op = uo.op(schema)(infer)
    op.reference(reference)
    return op


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: uo.register(define("plain(Tensor x) -> Tensor")), "needs a namespace"),
        (lambda: uo.register(define("aten::f(Tensor x) -> Tensor")), "'aten' is reserved"),
        (lambda: uo.register(define("demo::cube(Tensor x) -> Tensor")), "already registered"),
        (lambda: uo.register(uo.op("a::f(Tensor x) -> Tensor")(lambda x: x)), "has neither"),
        (lambda: define("a::f(Tensor y) -> Tensor"), "asks for 'x', but can only have: y"),
        (lambda: define("a::f(Tensor x) -> Tensor", reference=lambda x: x), "must take 'xp'"),
        (lambda: uo.op("a::f(Tensor x) -> Tensor", cpu="f.cpp")(lambda x: x), "takes kernels"),
        (lambda: uo.op("a::f(Tensor x) -> Tensor", nondifferentiable="y")(lambda x: x), r"\['y'\]"),
        (lambda: uo.get_op("abs")(1), "Call it through a framework"),
        (lambda: uo.get_op("sofmax"), "Did you mean 'softmax'"),
        (lambda: uo.TensorSpec([2**40, 2**40], "float32"), "overflows 64 bits"),
        (lambda: uo.TensorSpec([1] * 17, "float32"), "more than 16 dimensions"),
        (lambda: uo.TensorSpec([None], "float32"), "use uo.at_most"),
        (lambda: uo.TensorSpec([1], "float7"), "float7"),
        (lambda: uo.numpy.abs(np.ones([1] * 17)), "abs: 'x': .* more than 16 dimensions"),
        (
            lambda: uo.numpy.add(*(np.broadcast_to(1.0, s) for s in ((2**40, 1), (1, 2**40)))),
            "add: .*overflows 64 bits",
        ),
    ],
    ids=range(16),
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(uo.UnifiedOpsError, match=message):
        mistake()


def test_a_part_cannot_be_added_once_a_framework_has_the_op():
    assert uo.numpy.demo.cube(np.float32(2)) == 8
    with pytest.raises(RuntimeError, match=r"Call uo\.register after the whole definition"):
        uo.get_op("demo::cube").backward(lambda xp, grad_out: grad_out)


def test_a_repeated_call_runs_no_inference():
    calls = []
    source = uo.Cpp(definition_of("demo::cube").directory / "ops.cpp", symbol="power3")
    uo.register(uo.op("once::cube(Tensor x) -> Tensor", cpu=source)(lambda x: calls.append(x) or x))
    for size in (2, 2, 3, 2, 3):
        assert uo.numpy.once.cube(np.full(size, 2, "float32")).tolist() == [8] * size
    assert [each.shape for each in calls] == [(2,), (3,)]


def test_an_unknown_dimension_passes_a_check_and_spreads_through_arithmetic():
    spec = uo.TensorSpec((UNKNOWN, 3, UNKNOWN), "float32")
    (halved,) = definition_of("swiglu").infer([spec, -1])
    assert [type(dim) is int for dim in halved.shape] == [False, True, False]
    with pytest.raises(ValueError, match=r"swiglu: .*3"):
        definition_of("swiglu").infer([spec, 1])


def test_a_dtype_equals_its_name():
    assert uo.TensorSpec([], "int32").dtype == "int32"


def statistic(xp, x):
    return xp.ops.rms_norm(x, x)[1]


def test_a_statistic_is_found_in_a_backwards_helper():
    op = define("a::f(Tensor x, Tensor y) -> Tensor")
    op.reference(lambda xp, x, y: x * y)
    helper = functools.partial(statistic)
    op.backward(lambda xp, grad_out, x: (grad_out * helper(xp, x), None))
    assert policy.saved_arguments(definition_of(op)) == (0, 1)
