"""Every framework's `xp` agrees with NumPy, and so does each function's derivative."""

import numpy as np
import pytest
from scipy import special
from support import FRAMEWORKS

import unified_ops as uo
from unified_ops.core import namespace
from unified_ops.testing import check_op

# Each is a reference of x, which has the shape [3, 4] and values from 0.2 to 0.9.
REFERENCES = []


def case(function):
    REFERENCES.append(function)
    return function


@case
def smooth(xp, x):
    y = xp.cos(x) + xp.sin(x) + xp.erf(x) + xp.exp(x) + xp.expm1(x) + xp.log(x) + xp.log1p(x)
    return y + xp.sqrt(x) + xp.square(x) + xp.tanh(x) + xp.pow(x, x) + x**3 - xp.pi / x * xp.e


@case
def piecewise(xp, x):
    y = xp.abs(x - 0.5) + xp.sign(x - 0.5) + xp.ceil(x * 3) + xp.floor(x * 3) + xp.round(x * 3)
    return y + xp.clip(x, 0.4, 0.6) + xp.maximum(x, 1 - x) + xp.minimum(x, x * x + 0.2)


@case
def logic(xp, x):
    odd = xp.logical_or(xp.isnan(x), xp.logical_or(xp.isinf(x), xp.logical_not(xp.isfinite(x))))
    rows = xp.logical_and(xp.any(x > 0.7, axis=1, keepdims=True), xp.all(x < xp.inf))
    return xp.where(odd, xp.full_like(x, 9), x) * xp.astype(rows, x.dtype)


@case
def reductions(xp, x):
    y = (
        xp.max(x, axis=0) * xp.min(x, axis=1, keepdims=True)
        + xp.mean(x, axis=(0, 1))
        + xp.sum(x, axis=0)
    )
    return y + xp.cumulative_sum(x, axis=1) + xp.astype(xp.argmax(x, axis=0), x.dtype)


@case
def creation(xp, x):
    y = (
        xp.ones((3, 4), dtype=x.dtype)
        + xp.zeros((4,), dtype=x.dtype)
        + xp.full((3, 1), 2, dtype=x.dtype)
    )
    y = y + xp.arange(4, dtype=x.dtype) * xp.asarray([1.0, 2.0, 3.0, 4.0], dtype=x.dtype)
    tiny = xp.finfo(x.dtype).eps / xp.iinfo(xp.int32).max
    scale = 2 if xp.isdtype(x.dtype, "real floating") else 3
    return y * xp.tril(x) + xp.triu(x, k=1) * scale + xp.ones_like(x) + xp.zeros_like(x) + tiny


@case
def manipulation(xp, x):
    cube = xp.stack([x, xp.flip(x, axis=1)], axis=0) * xp.broadcast_to(
        xp.expand_dims(x, axis=0), (2, 3, 4)
    )
    turned = xp.moveaxis(xp.permute_dims(cube, (2, 0, 1)), 0, 2)
    wide = xp.concat([turned[0], xp.squeeze(turned[1:], axis=0)], axis=1) * xp.repeat(x, 2, axis=1)
    return xp.matmul(xp.matmul(x, xp.matrix_transpose(x)), xp.reshape(wide, (6, 4))[::2])


@case
def indexing(xp, x):
    order, rows = xp.argsort(x, axis=1, descending=True), xp.asarray([2, 0, 2])
    y = xp.take_along_axis(x, order, axis=1) * xp.sort(x, axis=0) + xp.take(x, rows, axis=0)
    return xp.scatter(y, rows, x * x, accumulate=True) + xp.scatter(x, rows[:2], y[1:])


@case
def eight_dimensions(xp, x):
    deep = xp.reshape(x, (1, 3, 1, 2, 1, 1, 1, 2))
    wide = xp.concat([deep[..., 1:], xp.repeat(deep, 2, axis=-1)[:, :, :, :, :1]], axis=-1)
    return xp.reshape(wide[0, ..., 1::2] * wide[-1, :, :, :, :, :, :, :2], (3, 4))


def as_op(reference):
    op = uo.op(f"xp::{reference.__name__}(Tensor x) -> Tensor")(shaped)
    op.reference(reference)
    op.samples(lambda s: [s.call(s.tensor(3, 4, low=0.2, high=0.9))], dtypes=["float32", "float64"])
    return op


def shaped(x):
    uo.check(x.shape == (3, 4), "'x' must be [3, 4]")
    return x


@pytest.mark.parametrize("reference", REFERENCES, ids=lambda each: each.__name__)
def test_values_and_gradients(reference):
    check_op(as_op(reference), frameworks=FRAMEWORKS)


@uo.op("xp::in_backward(Tensor x, str name) -> Tensor")
def in_backward(x):
    return x


@in_backward.reference
def _(xp, x):
    return x


def in_backward_formula(xp, x, name):
    arguments = {"clip": (x, 0.5, 2), "maximum": (x, x), "minimum": (x, x), "pow": (x, x)}
    return xp.astype(getattr(xp, name)(*arguments.get(name, (x,))), x.dtype)


in_backward.backward(in_backward_formula)
uo.register(in_backward)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_backward_may_use_the_functions_in_half_precision(framework, dtype):
    """Unlike a reference, a backward gets its tensors as they are."""
    from unified_ops.adapters.numpy.xp import xp

    x = np.array([0.25, 0.5, 2.75])
    tensor, ones = framework.tensor(x, dtype), framework.tensor([1, 1, 1], dtype)
    for name in namespace.FUNCTIONS["Element-wise"]:
        if name != "where" and not name.startswith("logical"):
            (found,) = framework.gradients(in_backward, (tensor, name), [0], [ones])
            expected = in_backward_formula(xp, x, name)
            np.testing.assert_allclose(found, expected, rtol=0.02, err_msg=name)


def test_every_function_is_covered():
    used = {name for each in REFERENCES for name in each.__code__.co_names}
    assert set(namespace.function_names()) - used == set()


def test_what_the_oracle_adds_to_numpy():
    from unified_ops.adapters.numpy.xp import xp

    x = np.array([1.0, 3.0, 1.0, -2.0])
    np.testing.assert_allclose(xp.erf(x), special.erf(x))
    assert xp.argsort(x, descending=True).tolist() == [1, 0, 2, 3]
    assert xp.scatter(x, np.array([0, 0]), np.array([5, 6]), accumulate=True)[0] == 12
