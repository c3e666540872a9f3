"""Every framework makes the same choice between a written backward and the reference."""

import functools
from pathlib import Path

import mindspore as ms
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose
from support import ops

import unified_ops as uo
from unified_ops.core.autodiff import policy
from unified_ops.core.plugins.registry import definition_of

X = np.array([[1.0, 2.0, 3.0, 5.0]], "float32")


def define(name, reference, backward, schema="(Tensor x) -> Tensor", infer=lambda x: x, **options):
    op = uo.op(f"policy::{name}{schema}", **options)(infer)
    if reference:
        op.reference(reference)
    if backward:
        op.backward(backward)
    return uo.register(op)


def rstd(xp, x, eps):
    return xp.ops.rms_norm(x, xp.ones((4,), dtype=x.dtype), eps)[1]


helper = functools.partial(rstd, eps=0.0)


def by_a_helper(xp, grad_out, x):
    return grad_out * helper(xp, x)


def by_a_branch(xp, grad_out, x, fused):
    return grad_out * xp.ops.demo.cube_opaque(x) if fused else grad_out * x * 7


def quartic(xp, x):
    return x * x * x * x / 4


def square(xp, x):
    return x * x


def sevenfold(xp, grad_out, x):
    return grad_out * x * 7


def calls_other(xp, x):
    return xp.ops.policy.other(x) * x


def calls_helped(xp, x):
    return xp.ops.policy.helped(x) * 2


def exponential(xp, x):
    return xp.exp(x)


def from_the_result(xp, grad_out, out):
    return grad_out * xp.ops.policy.same(out)


def identity(xp, x):
    return x


# Each backward differs from its reference on purpose, to show where a value came from.
define("helped", square, by_a_helper)
define("branching", quartic, by_a_branch, "(Tensor x, bool fused) -> Tensor")
define("other", square, sevenfold)
define("outer", calls_other, None)
define("outer_helped", calls_helped, None)
define("same", identity, None, nondifferentiable="out")
define("exp", exponential, from_the_result)
define(
    "no_reference",
    None,
    by_a_helper,
    cpu=uo.Cpp(Path(ops.__file__).with_suffix(".cpp"), symbol="power3"),
)


def in_torch(name, *attributes):
    x = torch.tensor(X, requires_grad=True)
    y = getattr(uo.torch.policy, name)(x, *attributes)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return first.detach().numpy(), torch.autograd.grad(first.sum(), x)[0].numpy()


def in_torch_forward_mode(name, *attributes):
    slope = torch.func.grad(lambda x: getattr(uo.torch.policy, name)(x, *attributes).sum())
    return [each.numpy() for each in torch.func.jvp(slope, (torch.tensor(X),), (torch.ones(1, 4),))]


def in_paddle(name, *attributes):
    x = paddle.to_tensor(X, stop_gradient=False)
    y = getattr(uo.paddle.policy, name)(x, *attributes)
    (first,) = paddle.grad(y.sum(), x, create_graph=True)
    return first.numpy(), paddle.grad(first.sum(), x)[0].numpy()


def in_mindspore(name, *attributes, mode=lambda function: function):
    op = getattr(uo.mindspore.policy, name)

    def loss(x):
        return op(x, *attributes).sum()

    def slope(x):
        first = ms.grad(loss)(x)
        return first.sum(), first

    second, (first,) = mode(ms.grad(slope, has_aux=True))(ms.Tensor(X))
    return first.asnumpy(), second.asnumpy()


def in_a_mindspore_graph(name, *attributes):
    return in_mindspore(name, *attributes, mode=ms.jit)


MODES = [in_torch, in_paddle, in_mindspore, in_a_mindspore_graph]
RSTD = np.full((1, 4), 1 / np.sqrt(39 / 4))
# The call, then its first and its second order, by hand.
CASES = {
    "a statistic through a helper": (("helped",), RSTD, 2),
    "a branch that loses gradients": (("branching", True), X**3, 3 * X**2),
    "a branch that keeps them": (("branching", False), 7 * X, 7),
    "a backward with no statistic": (("other",), 7 * X, 7),
    "an op inside a reference": (("outer",), 8 * X**2, 16 * X + 5 * X),
    "one with a statistic inside a reference": (("outer_helped",), 2 * RSTD, 4),
    "an input that the backward does not name": (("exp",), np.exp(X), np.exp(X)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("call", "first", "second"), CASES.values(), ids=CASES)
def test_the_source_of_each_order(mode, call, first, second):
    found = mode(*call)
    assert_allclose(found[0], first, rtol=1e-5)
    assert_allclose(found[1], second, rtol=1e-5)


def test_in_forward_mode_the_first_order_is_still_the_backwards():
    first, second = in_torch_forward_mode("helped")
    assert_allclose(first, RSTD, rtol=1e-5)
    assert_allclose(second, 2)


@pytest.mark.parametrize("mode", MODES)
def test_with_a_statistic_and_no_reference_the_second_order_is_refused(mode):
    with pytest.raises(Exception, match="policy::no_reference: has no gradient of a higher order"):
        mode("no_reference")


@pytest.mark.parametrize(("name", "saved"), [("add", ()), ("softmax", ()), ("policy::exp", (0,))])
def test_inputs_that_the_backward_does_not_name_are_saved_only_for_the_reference(name, saved):
    assert policy.saved_arguments(definition_of(name)) == saved
