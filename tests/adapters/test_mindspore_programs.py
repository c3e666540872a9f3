"""In MindSpore our ops keep the order of a program, beside writes, errors and each other."""

import contextlib
import sys
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from numpy.testing import assert_allclose
from support import ops as demo_ops  # noqa: F401
from support import run, run_python

import unified_ops as uo
import unified_ops.mindspore as ours
from unified_ops.mindspore import abs as our_abs
from unified_ops.mindspore import add_, silu
from unified_ops.testing.programs import plugin  # noqa: F401

X = np.array([-1.0, 0.5], "float32")
ABS, ADD_ = ours.Abs(), ours.Add_()
needs_the_pass = pytest.mark.skipif(
    not ms.__version__.startswith("2.10."), reason="the pass that guards gradients needs 2.10"
)


def define(schema, infer, reference, backward=None, **options):
    op = uo.op(f"in_programs::{schema}", **options)(infer)
    op.reference(reference)
    if backward:
        op.backward(backward)
    uo.register(op)


define(
    "three(Tensor x) -> (Tensor stat, Tensor a, Tensor b)",
    lambda x: (x, x, uo.TensorSpec(x.shape[1:], x.dtype)),
    lambda xp, x: (x, 2 * x, xp.sum(x, axis=0)),
    nondifferentiable=("stat",),
)
define("same(Tensor x) -> Tensor", lambda x: x, lambda xp, x: xp.reshape(x, x.shape))
define(
    "exp(Tensor x) -> Tensor",
    lambda x: x,
    lambda xp, x: xp.exp(x),
    lambda xp, grad_out, out: grad_out * out,
)
define("too_short(Tensor x) -> Tensor", lambda x: x, lambda xp, x: x[:1])
define("raises(Tensor x) -> Tensor", lambda x: x, lambda xp, x: xp.exp(x) + [][0])


BYTECODE = pytest.param(
    "bytecode",
    marks=pytest.mark.skipif(sys.version_info >= (3, 12), reason="MindSpore refuses Python 3.12"),
)


@pytest.fixture(params=["ast", BYTECODE, "GRAPH_MODE"])
def compiled(request):
    if request.param != "GRAPH_MODE":
        return ms.jit(capture_mode=request.param)
    ms.set_context(mode=ms.GRAPH_MODE)
    request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))
    return Calling


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


def through_the_module(x):
    h = ours.abs(x)
    before = ours.abs(h)
    ours.add_(h, x)
    return before, ours.abs(h)


def by_bare_names(x):
    h = our_abs(x)
    before = our_abs(h)
    add_(h, x)
    return before, our_abs(h)


def by_classes(x):
    h = ABS(x)
    before = ABS(h)
    ADD_(h, x)
    return before, ABS(h)


def around_a_native_write(x):
    h = our_abs(x)
    before = our_abs(h)
    h = h.copy_(h + x)
    return before, our_abs(h)


@pytest.mark.parametrize(
    "program", [through_the_module, by_bare_names, by_classes, around_a_native_write]
)
def test_a_read_sees_the_writes_before_it_and_no_other(compiled, program):
    found = compiled(program)(ms.Tensor([3.0, 5.0]))
    assert [each.tolist() for each in found] == [[3, 5], [6, 10]]


class Cache(nn.Cell):
    def __init__(self):
        super().__init__()
        self.keys = ms.Parameter(ops.zeros((2, 4, 2, 4)), "keys", requires_grad=False)
        self.values = ms.Parameter(ops.zeros((2, 4, 2, 4)), "values", requires_grad=False)

    def store(self, x, slots):
        ours.scatter_kv_cache(x, x, self.keys, self.values, slots)

    def construct(self, x, slots):
        self.store(x, slots)
        return x + 1


def test_a_write_with_no_result_happens(compiled):
    cache = Cache()

    def step(x, slots):
        return cache(x, slots)

    step = compiled(step)
    for slot in (3, 6):
        step(ops.ones((1, 2, 4)), ms.Tensor([slot])).asnumpy()
    assert cache.keys.asnumpy().reshape(8, -1).sum(1).tolist() == [0, 0, 0, 8, 0, 0, 8, 0]


NESTINGS = [lambda f: ms.jit(ms.grad(f)), lambda f: ms.grad(ms.jit(f))]


@pytest.mark.parametrize("nest", NESTINGS)
def test_a_write_beside_a_gradient_happens_and_takes_none(nest):
    cache = Cache()

    def loss(x, slots):
        h = cache(x * 2, slots)
        return ours.mul(h, h).sum()

    found = nest(loss)(ops.ones((1, 2, 4)), ms.Tensor([3]))
    assert (found.sum().item(), cache.values.sum().item()) == (8 * 12, 8 * 2)


def test_in_a_graph_a_write_with_no_gradient_cannot_cut_a_chain():
    def loss(weight, values, token, slots):
        keys = weight * 2
        ours.scatter_kv_cache(token, token, keys, values, slots)
        return keys.sum()

    caches = [ops.zeros((1, 1, 1, 2)) for _ in range(2)]
    with pytest.raises(Exception, match="scatter_kv_cache: has no gradient"):
        ms.jit(ms.grad(loss))(*caches, ops.ones((1, 1, 2)), ms.Tensor([0])).asnumpy()


def test_a_write_in_a_graph_touches_only_what_it_writes():
    """A copy of a cache would bring all of its pages into memory."""
    script = """
        import resource, mindspore as ms, numpy as np, unified_ops.mindspore as ours

        def step(token, keys, values, slots):
            ours.scatter_kv_cache(token, token, keys, values, slots)
            return token + 1

        def resident_after(pages):
            arrays = [np.zeros((pages, 16, 8, 128), "float32") for _ in range(2)]
            caches = [ms.Tensor.from_numpy(each) for each in arrays]
            ms.jit(step)(ms.ops.ones((1, 8, 128)), *caches, ms.Tensor([3])).asnumpy()
            assert arrays[1][0, 3].all()
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

        small = resident_after(1)
        assert resident_after(4096) - small < 64  # Megabytes, with caches of 256 each.
    """
    Path("write.py").write_text(textwrap.dedent(script))
    run_python("import write")


def test_a_write_to_a_result_changes_no_other_tensor(compiled):
    def program(x):
        first, second, third = ours.abs(x), ours.abs(x), ours.in_programs.same(x)
        ours.add_(first, x)
        ours.add_(third, second)
        return first, second, third, x * 1

    found = [each.tolist() for each in compiled(program)(ms.Tensor(X))]
    assert found == [[0, 1], [1, 0.5], [0, 1], [-1, 0.5]]


def slope_of_silu(v):
    sigmoid = 1 / (1 + np.exp(-v))
    return sigmoid * (1 + v * (1 - sigmoid))


def saves_an_input(a):
    v = a * 2
    s = silu(v)
    add_(v, a)
    return v.sum() + s.sum() + silu(v).sum()


def a_native_op_saves_an_input(a):
    v = a * 2
    s = ops.sin(v)
    ours.add_(v, a)
    return v.sum() + s.sum()


def a_later_read_repeats_the_write(a):
    v = a * 2
    s = ops.sin(v)
    ours.add_(v, a)
    return ours.mul(s, s).sum()


def beside_a_hook(a):
    v, hooked = a * 2, a * 3
    hooked.register_hook(doubled)
    ours.add_(v, hooked)
    return v.sum()


def doubled(gradient):
    return gradient * 2


SAVED = [
    pytest.param(a_later_read_repeats_the_write, 2 * np.sin(4 * X), marks=needs_the_pass),
    (beside_a_hook, 2 + 2 * 3),
    (saves_an_input, 3 + 2 * slope_of_silu(2 * X) + 3 * slope_of_silu(3 * X)),
    (a_native_op_saves_an_input, 3 + 2 * np.cos(2 * X)),
]


@pytest.mark.parametrize(("loss", "expected"), SAVED)
@pytest.mark.parametrize("nest", NESTINGS)
def test_a_backward_gets_the_value_from_before_a_write(nest, loss, expected):
    assert_allclose(nest(loss)(ms.Tensor(X)).asnumpy(), expected, rtol=1e-5)


def writing_at_once(function):
    def loss(a):
        y = function(a)
        ours.add_(y, a)
        return (y * y).sum(), y

    return loss


def writing_in_a_branch(function):
    def loss(a):
        y = function(a)
        if a.sum() < 0:
            ours.add_(y, a)
        return (y * y).sum(), y

    return loss


def writing_in_a_loop(function):
    def loss(a):
        y, turn = function(a * 3), a.sum()
        while turn < 0:
            y = function(a)
            ours.add_(y, a)
            turn = turn + 1
        return (y * y).sum(), y

    return loss


def softmax_and_pullback(v):
    y = np.exp(v) / np.exp(v).sum()
    return y, lambda g: y * (g - g @ y)


def exp_and_pullback(v):
    return np.exp(v), lambda g: g * np.exp(v)


@pytest.mark.parametrize("program", [writing_at_once, writing_in_a_branch, writing_in_a_loop])
@pytest.mark.parametrize("producer", ["native", "kernel", "reference"])
@pytest.mark.parametrize("order", ["jit of grad", "grad of jit"])
@needs_the_pass
def test_a_backward_gets_its_result_from_before_a_write(order, producer, program):
    function, formula = {
        "native": (ops.exp, exp_and_pullback),
        "kernel": (ours.softmax, softmax_and_pullback),
        "reference": (ours.in_programs.exp, exp_and_pullback),
    }[producer]
    inner, outer = (ms.jit, lambda f: f) if order == "grad of jit" else (lambda f: f, ms.jit)
    step = outer(ms.value_and_grad(inner(program(function)), has_aux=True))
    (_, written), found = step(ms.Tensor(X))
    y, pullback = formula(X)
    assert_allclose(written.asnumpy(), y + X, rtol=1e-5)
    assert_allclose(found.asnumpy(), pullback(2 * (y + X)) + 2 * (y + X), rtol=1e-5)


@pytest.mark.parametrize("producer", [ops.tanh, ours.softmax, ours.in_programs.exp])
@needs_the_pass
def test_a_second_order_after_a_write_to_a_saved_result_is_refused(producer):
    def loss(x):
        return ops.sin(ours.add_(producer(x), x)).sum()

    def slope(x):
        return ms.grad(loss)(x).sum()

    with pytest.raises(RuntimeError, match=r"add_: an earlier op or its backward needs"):
        ms.jit(ms.grad(slope))(ms.Tensor(X))


def test_a_second_order_through_a_write():
    def loss(x):
        return ops.sin(ours.add_(x * 2, x)).sum()

    def slope(x):
        return ms.grad(loss)(x).sum()

    found = ms.jit(ms.grad(slope))(ms.Tensor(X))
    assert_allclose(found.asnumpy(), -9 * np.sin(3 * X), rtol=1e-5)


def test_an_op_that_writes_two_tensors_reads_both_first():
    def loss(x):
        half = ops.stop_gradient(x) * 0.5
        more = x + half * 0.5
        ours.programs.swap(half, more)
        return more.sum(), more

    (_, more), _ = ms.jit(ms.value_and_grad(loss, has_aux=True))(ms.Tensor(X))
    assert more.tolist() == [-0.5, 0.25]


def test_reads_of_each_written_tensor_wait_for_the_write():
    def program(x, large, slots):
        # The native product is slow, so a read that did not wait would see the zeros.
        token = x + ops.matmul(large, large).mean()
        keys, values = ops.stack([x]) * 0, ops.stack([x]) * -0.0
        ours.scatter_kv_cache(token, token, keys, values, slots)
        return ops.neg(keys), ops.square(values)

    compiled, inputs = ms.jit(program), (ops.ones((1, 1, 2)), ops.zeros((256, 256)), ms.Tensor([0]))
    for _ in range(5):
        assert [y.flatten().tolist() for y in compiled(*inputs)] == [[-1, -1], [1, 1]]


@needs_the_pass
@pytest.mark.parametrize("shape", [(2, 1), (2,)])
def test_a_write_to_a_reshaped_result_has_the_gradient_of_the_native_write(shape):
    """In a graph, MindSpore's gradient treats a reshape as a copy. Its own `add_` shows that."""

    def gradient(add):
        def loss(x):
            y = ops.exp(x)
            add(y.reshape(shape), (x * 1).reshape(shape))
            return (y * y).sum()

        return ms.jit(ms.grad(loss))(ms.Tensor(X)).asnumpy()

    def native(x, y):
        return x.add_(y)

    assert_allclose(gradient(add_), gradient(native), rtol=1e-6)


def test_a_kernel_that_writes_and_returns_nothing_beside_an_unused_result_and_a_hook():
    def loss(x):
        tripled = x * 3
        tripled.register_hook(doubled)
        average, _ = ours.moe_permute(x, ms.Tensor([[0]], ms.int32))
        ours.programs.blend(average, tripled)
        return average.sum() + ops.sin(tripled).sum(), tripled

    (_, tripled), found = ms.jit(ms.value_and_grad(loss, has_aux=True))(ms.Tensor(X[None]))
    assert tripled.tolist() == [[-3, 1.5]]
    assert_allclose(found.asnumpy()[0], 0.5 + 6 * (0.5 + np.cos(3 * X)), rtol=1e-5)


@pytest.mark.parametrize("capture_mode", ["ast", BYTECODE])
@needs_the_pass
def test_a_written_tensor_that_is_returned_in_a_list_has_the_writes_gradient(capture_mode):
    @ms.jit(capture_mode=capture_mode)
    def program(x):
        v = x * 2
        ours.add_(v, x * x)
        return [v, (v, x * 3)]

    def loss(x):
        first, (second, _) = program(x)
        return (first + second).sum()

    assert ms.grad(loss)(ms.Tensor(X)).tolist() == [0, 6]


def test_a_write_to_one_of_several_results_that_the_backward_reads():
    def loss(x):
        y, _, total = ours.add_rms_norm(x, x, ops.ones(2), 1.0)
        ours.add_(total, y)
        return y.sum()

    # y = 2x / root, where root is the square root of 4 * mean(x * x) + 1.
    root = np.sqrt(4 * np.mean(X * X) + 1)
    found = ms.jit(ms.grad(loss))(ms.Tensor(X))
    assert_allclose(found.asnumpy(), 2 / root - 4 * X * X.sum() / root**3, rtol=1e-5)


def test_calls_that_differ_only_in_shape_have_their_own_gradients():
    def loss(x):
        return ours.mul(x, ours.mul(x, ops.mean(x, -1, True))).sum()

    def slope(x):
        return ms.grad(loss)(x).sum()

    # The slope is 2 * sum(x) * mean(x) + sum(x * x).
    assert_allclose(ms.jit(ms.grad(slope))(ms.Tensor(X)).asnumpy(), 2 * X.sum() + 2 * X, rtol=1e-5)


def test_a_second_order_through_a_call_with_a_constant_among_its_tensors():
    rows = ms.Tensor([1, 0], ms.int32)

    def loss(x):
        return ours.moe_unpermute(x, rows, x).sum()

    def slope(x):
        return ms.grad(loss)(x).sum()

    # The loss is 2 * x[0] * x[1].
    assert ms.jit(ms.grad(slope))(ms.Tensor(X[:, None].copy())).tolist() == [[2], [2]]


def test_two_calls_of_one_op_each_keep_their_own_result():
    exp = ours.in_programs.exp

    def loss(x):
        return (exp(x * 2) + exp(x * 3)).sum()

    def slope(x):
        return ms.grad(loss)(x).sum()

    first, second = ms.grad(ms.jit(loss))(ms.Tensor(X)), ms.jit(ms.grad(slope))(ms.Tensor(X))
    assert_allclose(first.asnumpy(), 2 * np.exp(2 * X) + 3 * np.exp(3 * X), rtol=1e-5)
    assert_allclose(second.asnumpy(), 4 * np.exp(2 * X) + 9 * np.exp(3 * X), rtol=1e-5)


@pytest.mark.parametrize("mode", [lambda function: function, ms.jit])
def test_a_result_after_a_statistic_has_its_gradient(mode):
    def loss(x):
        statistic, doubled, total = ours.in_programs.three(x)
        return ours.mul(doubled, x).sum() + (total * 3).sum() + statistic.sum()

    found = mode(ms.grad(loss))(ms.Tensor([[1.0, 2], [3, -1]]))
    assert found.tolist() == [[7, 11], [15, -1]]


def test_two_layers_of_add_rms_norm_train():
    def native(x, residual, gamma):
        total = x + residual
        return total / ops.sqrt((total * total).mean(-1, True) + 1e-6) * gamma, None, total

    def loss(layer):
        def two(x):
            y, _, total = layer(x, x, x[0])
            return layer(y, total, x[0])[0].sum()

        return ms.grad(two)(ms.Tensor([[1.0, 2], [3, -1]])).asnumpy()

    assert_allclose(loss(ours.add_rms_norm), loss(native), rtol=1e-4)


def test_trace_mode():
    """The tracer reads the source of every frame, which a worker of pytest does not give it."""
    script = Path(__file__).with_name("mindspore_trace_mode.py")
    run([sys.executable, script], env={"PYTHONPATH": script.parents[1]})


def test_a_name_with_overloads_and_a_tensor_named_self_in_a_graph(compiled):
    by_two = ours.demo.ShiftScalar(by=2)

    def program(x):
        return ours.demo.shift(x, x), ours.demo.shift(x, by=1), by_two(x)

    found = [each.tolist() for each in compiled(program)(ms.Tensor(X))]
    assert found == [[-2, 1], [0, 1.5], [1, 2.5]]
    assert by_two(self=ms.Tensor(X)).tolist() == [1, 2.5]


def test_what_a_reference_gives_shares_no_memory_with_an_input():
    x = ms.Tensor(X)
    y = ours.in_programs.same(x)
    ours.add_(x, x)
    assert y.tolist() == [-1, 0.5]


@pytest.mark.parametrize("mode", [lambda function: function, ms.jit])
def test_the_shape_that_a_reference_gives_is_checked(mode):
    def call(x):
        return ours.in_programs.too_short(x)

    with pytest.raises(Exception, match=r"too_short: the reference gave the shape \(1,\)"):
        mode(call)(ms.Tensor(X))


def our_error(x):
    return ours.in_programs.raises(silu(x)).sum()


def bad_argument(x):
    return ours.softmax(silu(x), 5).sum()


def users_error(x):
    return silu(x).sum() + no_such_name  # noqa: F821


@pytest.mark.parametrize("failing", [our_error, bad_argument, users_error])
@pytest.mark.parametrize("mode", [lambda function: function, ms.grad, ms.jit])
def test_an_error_leaves_no_trace(mode, failing):
    def loss(x):
        return ours.in_programs.same(silu(x)).sum()

    def step(x):
        return ms.grad(loss)(x)

    with contextlib.suppress(IndexError, ValueError, NameError, RuntimeError):
        mode(failing)(ms.Tensor(X)).asnumpy()
        pytest.fail("it raised nothing")
    assert_allclose(loss(ms.Tensor(X)).item(), (X / (1 + np.exp(-X))).sum(), rtol=1e-5)
    assert_allclose(ms.jit(step)(ms.Tensor(X)).asnumpy(), slope_of_silu(X), rtol=1e-5)
    assert_allclose(step(ms.Tensor(X)).asnumpy(), slope_of_silu(X), rtol=1e-5)
