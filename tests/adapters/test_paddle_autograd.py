"""In Paddle's eager mode, an op's node behaves in a program as a native op's does."""

import gc
import weakref

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle.autograd import saved_tensors_hooks
from paddle.distributed.fleet.utils import recompute
from support import ops  # noqa: F401

import unified_ops as uo

ours = uo.paddle
X = np.array([[-1.0, 0.5, 2.0], [0.25, -0.75, 1.5]])
SIGMOID = 1 / (1 + np.exp(-X))
SOFTMAX = np.exp(X) / np.exp(X).sum(-1, keepdims=True)
RSTD = 1 / np.sqrt((X * X).mean(-1, keepdims=True))
# A function for each route, and the gradient of its sum, by hand.
CALLS = {
    "a backward of ops": (ours.silu, SIGMOID * (1 + X * (1 - SIGMOID))),
    "nothing saved": (lambda x: ours.add(x, x), np.full_like(X, 2)),
    "a saved result": (
        lambda x: ours.softmax(x) * x.detach(),
        SOFTMAX * (X - (SOFTMAX * X).sum(-1, keepdims=True)),
    ),
    "a statistic": (
        lambda x: ours.rms_norm(x, paddle.ones([3], x.dtype), 0.0)[0],
        RSTD - X * RSTD**3 * X.mean(-1, keepdims=True),
    ),
    "a reference": (ours.demo.cube, 3 * X**2),
    "a write": (lambda x: ours.demo.square_(x * 1), 2 * X),
    "a strided input": (lambda x: ours.mul(x.T, x.T), 2 * X),
}
each_route = pytest.mark.parametrize(("function", "slope"), CALLS.values(), ids=CALLS)


def leaf(array=X):
    return paddle.to_tensor(array, stop_gradient=False)


@each_route
def test_a_retained_graph_gives_its_gradient_again(function, slope):
    x = leaf()
    loss = function(x).sum()
    loss.backward(retain_graph=True)
    assert_allclose(paddle.grad(loss, x, retain_graph=True)[0], slope)
    loss.backward()
    assert_allclose(x.grad, 2 * slope)
    assert x.grad.is_leaf


@pytest.mark.parametrize("function", [paddle.abs, ours.abs, ours.demo.cube])
def test_a_backward_on_a_freed_graph_is_an_error(function):
    y = function(leaf())
    y.backward()
    with pytest.raises(Exception, match="retain_graph"):
        y.backward()


@each_route
@pytest.mark.parametrize(
    "hooks",
    [(lambda x: x, lambda x: x), (lambda x: x.numpy(), paddle.to_tensor)],
    ids=["identity", "through NumPy"],
)
def test_saved_tensor_hooks(function, slope, hooks):
    x = leaf()
    with saved_tensors_hooks(*hooks):
        loss = function(x * 1).sum()
    for _ in range(2):
        loss.backward(retain_graph=True)
    assert_allclose(x.grad, 2 * slope)


def test_a_hook_gets_what_the_backward_names_and_nothing_else():
    x, packed = leaf(), []
    with saved_tensors_hooks(lambda x: packed.append(x.numpy()), lambda _: 2 * leaf()):
        y = ours.silu(x)
    assert_allclose(packed, [X])
    sigmoid = 1 / (1 + np.exp(-2 * X))
    assert_allclose(paddle.grad(y, x)[0], sigmoid * (1 + 2 * X * (1 - sigmoid)))


@each_route
@pytest.mark.parametrize("reentrant", [False, True])
def test_recompute(function, slope, reentrant):
    x = leaf()
    recompute(function, x * 1, use_reentrant=reentrant, preserve_rng_state=False).sum().backward()
    assert_allclose(x.grad, slope)


def test_under_a_hook_a_saved_tensor_that_was_overwritten_is_still_an_error():
    x = leaf() * 1
    with saved_tensors_hooks(lambda x: x, lambda x: x):
        y = ours.silu(x)
    ours.add_(x, x.detach() * 1)
    with pytest.raises(RuntimeError, match=r"silu: .* modified in place"):
        y.backward()


@pytest.mark.parametrize(
    "function",
    [ours.softmax, lambda x: ours.rms_norm(x, x[0]), lambda x: ours.add_rms_norm(x, x, x[0])],
)
def test_a_graph_that_saves_a_result_is_freed_without_a_backward(function):
    class Box:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            boxes.add(self)

    boxes = weakref.WeakSet()
    with saved_tensors_hooks(Box, lambda box: box.tensor):
        kept = function(leaf())
    assert boxes
    del kept
    assert not boxes


def test_a_derived_gradient_frees_its_tensors_without_the_cyclic_collector():
    def used():
        return paddle.base.core.host_memory_stat_current_value("Allocated", 0)

    x = leaf(np.ones(2**16, "float32"))
    ours.demo.cube(x).backward()
    gc.collect()
    gc.disable()
    try:
        before = used()
        for _ in range(5):
            ours.demo.cube(x).backward()
        assert before >= used() >= 2**18
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("function", "orders"),
    [
        (lambda x: ours.mul(ours.mul(x, x), ours.mul(x, x)), [4 * X**3, 12 * X**2, 24 * X]),
        (lambda x: ours.demo.cube(ours.demo.cube(x)), [9 * X**8, 72 * X**7, 504 * X**6]),
    ],
    ids=["written", "derived"],
)
def test_three_orders(function, orders):
    x = leaf()
    y = function(x)
    for expected in orders:
        (y,) = paddle.grad(y.sum(), x, create_graph=True)
        assert_allclose(y.numpy(), expected)


def test_a_gradient_penalty_leaves_a_gradient_with_no_history():
    x = leaf()
    (slope,) = paddle.grad(ours.demo.cube(x).sum(), x, create_graph=True)
    penalty = (slope * slope).sum()
    penalty.backward(retain_graph=True)
    penalty.backward()
    assert_allclose(x.grad, 72 * X**3)
    assert x.grad.is_leaf


def test_a_call_leaves_the_higher_orders_of_native_ops_as_they_were():
    x = leaf()
    y = x * x * x
    for _ in range(3):
        ours.abs(x)
        (y,) = paddle.grad(y, x, create_graph=True)
    assert_allclose(y.numpy(), 6)


def test_the_gradient_of_a_result_is_not_changed_by_that_of_its_input():
    x = leaf()
    h = x * 1
    late = (h * 3).exp().log()
    y = ours.add(h, paddle.ones_like(h))
    for _ in range(2):
        found = paddle.grad((y * 2 + late).sum(), [y, x], retain_graph=True)
        assert_allclose(found, [np.full_like(X, 2), np.full_like(X, 5)])
        late = h * 3


@pytest.mark.parametrize("index", [0, 2])
def test_only_one_of_several_results_is_used(index):
    x = leaf()
    y = ours.add_rms_norm(x, paddle.zeros_like(x), paddle.ones([3], x.dtype), 0.0)[index]
    y.register_hook(lambda gradient: gradient * 10)
    y.sum().backward()
    assert_allclose(x.grad, 10 * (CALLS["a statistic"][1] if index == 0 else np.ones_like(X)))


@uo.op("paddle_autograd::failing(Tensor x, str place) -> Tensor")
def failing(x):
    return x


@failing.reference
def _(xp, x, place):
    if place == "reference":
        raise IndexError("on purpose")
    return x * 2


@failing.backward
def _(xp, grad_out, place):
    if place == "backward":
        raise IndexError("on purpose")
    return grad_out * 2


uo.register(failing)


@pytest.mark.parametrize("place", ["reference", "backward"])
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda y, x: y.backward(),
        paddle.grad,
        lambda y, x: paddle.grad(y, x, create_graph=True),
    ],
    ids=["backward", "grad", "create_graph"],
)
@pytest.mark.parametrize("graph", [False, True])
def test_an_error_leaves_no_trace(place, differentiate, graph):
    def loss(x, place):
        return ours.paddle_autograd.failing(ours.silu(x), place).sum()

    for _ in range(3):
        function = paddle.jit.to_static(loss, full_graph=True) if graph else loss
        x = leaf()
        with pytest.raises(Exception, match="on purpose"):
            differentiate(function(x, place), x)
        assert paddle.in_dynamic_mode() and paddle.is_grad_enabled()
        x = leaf()
        assert_allclose(paddle.grad(function(x, ""), x)[0], 2 * CALLS["a backward of ops"][1])
