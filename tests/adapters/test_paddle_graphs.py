"""In a whole Paddle graph, writes and control flow keep every value and gradient right."""

import gc
import sys
import textwrap
from pathlib import Path

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from support import ops, run, run_python  # noqa: F401

import unified_ops as uo

ours = uo.paddle
A, C = np.array([-1.0, 0.5]), np.array([1.0, 2.0])


def whole(function):
    return paddle.jit.to_static(function, full_graph=True, backend=None)


def arguments():
    return paddle.to_tensor(A, stop_gradient=False), paddle.to_tensor(C)


def our_backward_needs_it(a, c):
    v = a * 2
    s = ours.mul(v, v)
    ours.add_(v, a)
    return v + s


def a_native_backward_needs_it(a, c):
    v = a * 2
    s = paddle.sin(v)
    ours.add_(v, a)
    return v + s


def the_backward_of_its_maker_needs_it(a, c):
    v = paddle.exp(a)
    ours.add_(v, a)
    return v * v


def an_argument_with_no_gradient(a, c):
    s = a * c
    ours.add_(c, c * 1)
    return s + a * c


def written_twice(a, c):
    k, s = c * 1, a * 0
    for _ in range(2):
        s = s + ours.mul(a, k)
        ours.add_(k, c)
    return s


def it_gains_a_gradient(a, c):
    k = c * 1
    s = a * k
    ours.add_(k, a)
    return s + k * k


def a_result_under_no_grad(a, c):
    v = paddle.exp(a)
    with paddle.no_grad():
        ours.add_(v, c)
    return v * v


def an_argument_under_no_grad(a, c):
    s = paddle.sin(a)
    with paddle.no_grad():
        ours.add_(a, c)
    return s + a * a


def read_through_a_list(a, c):
    parts = [a * 2, a]
    ours.add_(parts[0], a)
    return paddle.concat(parts) ** 2


def written_in_a_branch(a, c):
    s = a * c
    if c.sum() > 0:
        ours.add_(c, c * 1)
    return s * c


def read_in_a_branch(a, c):
    s = a * c if c.sum() > 0 else a * 2
    ours.add_(c, c * 1)
    return s * c


def only_a_branch_needs_the_input(a, c):
    flat = a.reshape([1, 2]).reshape([2])
    return ours.mul(a, a) if c.sum() > 0 else flat * 2


# By hand: the result, and the gradient of its sum.
PROGRAMS = {
    our_backward_needs_it: (3 * A + 4 * A**2, 3 + 8 * A),
    a_native_backward_needs_it: (3 * A + np.sin(2 * A), 3 + 2 * np.cos(2 * A)),
    the_backward_of_its_maker_needs_it: (
        (np.exp(A) + A) ** 2,
        2 * (np.exp(A) + A) * (np.exp(A) + 1),
    ),
    an_argument_with_no_gradient: (3 * A * C, 3 * C),
    written_twice: (3 * A * C, 3 * C),
    it_gains_a_gradient: (A * C + (A + C) ** 2, C + 2 * (A + C)),
    a_result_under_no_grad: ((np.exp(A) + C) ** 2, 2 * (np.exp(A) + C) * np.exp(A)),
    an_argument_under_no_grad: (np.sin(A) + (A + C) ** 2, np.cos(A) + 2 * (A + C)),
    read_through_a_list: (np.concatenate([3 * A, A]) ** 2, 20 * A),
    written_in_a_branch: (2 * A * C**2, 2 * C**2),
    read_in_a_branch: (2 * A * C**2, 2 * C**2),
    only_a_branch_needs_the_input: (A**2, 2 * A),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_backward_reads_what_the_forward_read(program):
    graph = whole(program)
    for _ in range(2):
        a, c = arguments()
        y = graph(a, c)
        y.sum().backward()
        assert_allclose(y.numpy(), PROGRAMS[program][0])
        assert_allclose(a.grad, PROGRAMS[program][1])


def to_a_view(a, c):
    v = a * 2
    ours.add_(v[:1], c[:1])
    return v


def to_what_has_a_view(a, c):
    column = c.reshape([2, 1])
    ours.add_(c, c * 1)
    return column * a


def to_an_outer_tensor(a, c):
    v = a * 2
    if c.sum() > 0:
        ours.add_(v, a)
    return v


def to_a_detached_result(a, c):
    v = paddle.exp(a)
    ours.add_(v.detach(), c)
    return v


def to_the_first_value_of_a_loop(a, c):
    v, i = c, paddle.zeros([])
    while i < 2:
        ours.add_(c, c * 1)
        v, i = v * 2, i + 1
    return v


REFUSED = {
    to_the_first_value_of_a_loop: "is also the initial value of a variable of this loop",
    to_a_view: "is a view or has one",
    to_what_has_a_view: "is a view or has one",
    to_an_outer_tensor: "comes from outside this branch or loop",
    to_a_detached_result: "was detached from a result",
}


@pytest.mark.parametrize("program", REFUSED)
def test_a_write_that_a_graph_cannot_follow_is_refused(program):
    with pytest.raises(Exception, match=f"add_: 'x' {REFUSED[program]}"):
        whole(program)(*arguments())


@pytest.mark.parametrize("data", [C, C[0]], ids=["vector", "scalar"])
def test_an_eager_backward_notices_a_graphs_write(data):
    def write(c):
        ours.add_(c, c * 1)
        return c.sum()

    a, c = arguments()[0], paddle.to_tensor(data)
    y = ours.mul(a, c)
    assert_allclose(whole(write)(c), 2 * data.sum())
    assert_allclose(c, 2 * data)
    with pytest.raises(RuntimeError, match=r"mul: .* modified in place"):
        y.backward()


def test_a_result_that_was_written_is_left_alone_by_the_next_run():
    def doubled(c):
        k = c * 1
        ours.add_(k, c)
        return k

    graph, (a, c) = whole(doubled), arguments()
    y = sum(ours.mul(a, graph(c * factor)) for factor in (1, 10, 100))
    y.backward()
    assert_allclose(a.grad, 222 * C)


def test_a_cache_is_written_where_it_lies_and_never_copied():
    def step(weight, keys, values, slots):
        token = paddle.ones([1, 1, 4]) * weight
        ours.scatter_kv_cache(token, token * 2, keys, values, slots)
        return token.sum()

    def peak():
        return paddle.base.core.host_memory_stat_peak_value("Allocated", 0)

    weight, graph = paddle.to_tensor([3.0], stop_gradient=False), whole(step)
    keys, values = paddle.zeros([2**12, 16, 1, 4]), paddle.zeros([2**12, 16, 1, 4])
    paddle.base.core.host_memory_stat_reset_peak_value("Allocated", 0)
    before = peak()
    graph(weight, keys, values, paddle.to_tensor([17]))
    assert peak() - before < 2**16
    assert (keys[1, 1, 0].tolist(), values.sum().item()) == ([3] * 4, 24)


def in_a_loop(c):
    step, i = c * 1, paddle.zeros([])
    while i < 3:
        ours.add_(c, step)
        i = i + 1
    return c * 1


def in_a_branch_of_a_loop(c):
    step, i = c * 1, paddle.zeros([])
    while i < 4:
        if i > 0:
            ours.add_(c, step)
        i = i + 1
    return c * 1


@pytest.mark.parametrize("program", [in_a_loop, in_a_branch_of_a_loop])
def test_a_read_after_control_flow_sees_its_writes(program):
    c = arguments()[1]
    assert_allclose([whole(program)(c), c], [4 * C, 4 * C])


def test_the_first_value_of_a_loop_can_be_read_after_it():
    def program(c):
        v, i = c, paddle.zeros([])
        while i < 3:
            v, i = v * 2, i + 1
        return ours.mul(c, v)

    assert_allclose(whole(program)(arguments()[1]), 8 * C**2)


def test_a_loop_may_repeat_a_call_that_was_made_before_it():
    def program(c):
        v, i = ours.sign(c), paddle.zeros([])
        while i < 3:
            v, i = v + ours.abs(c), i + 1
        return v

    assert_allclose(whole(program)(arguments()[1]), 1 + 3 * C)


def test_a_trace_that_fails_leaves_nothing_behind():
    """Paddle would take the failed trace's values for the next one's, and crash."""
    weight = paddle.to_tensor(C)

    def program(a, c, fail):
        ours.add_(c, weight)
        h = ours.mul(a, c[:0] if fail == "ours" else c)
        if fail == "the user's":
            raise KeyError(fail)
        return h * weight

    for fail in ["ours", "the user's"] * 3:
        with pytest.raises(Exception, match="mul: " if fail == "ours" else fail):
            whole(program)(*arguments(), fail)
        gc.collect()
        assert_allclose(whole(program)(*arguments(), "").numpy(), 2 * A * C * C)


def test_a_block_gives_copies_of_its_arguments():
    """An object that points into the block would crash a later trace, but only now and then.

    pybind11 returns such an object again for as long as it lives, so we can tell it from a copy.
    """
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [1])
        y = paddle.static.nn.while_loop(lambda x: x < 1, lambda x: [x + 1], [x])[0]
        loop = y.get_defining_op().as_while_op()
        block = loop.body()
        block.add_kwarg("named", x.type())
        for listed in block.args, loop.block_arguments, lambda: [block.kwargs()["named"]]:
            (first,), (second,) = listed(), listed()
            assert first is not second and first.is_same(second)


@uo.op("paddle_graphs::shortened(Tensor x) -> Tensor")
def shortened(x):
    return x


@shortened.reference
def _(xp, x):
    return x[:1]


uo.register(shortened)


@pytest.mark.parametrize("mode", [lambda function: function, whole], ids=["eager", "graph"])
def test_a_reference_that_gives_another_shape_is_an_error(mode):
    def program(c):
        return ours.paddle_graphs.shortened(c)

    with pytest.raises(RuntimeError, match=r"shortened: the reference gave the shape \(1,\)"):
        mode(program)(arguments()[1])


@pytest.mark.parametrize("trainable", [False, True])
def test_two_ops_read_one_tensor_with_a_native_op_between_them(trainable):
    def program(a):
        h = a * 2
        return ours.abs(h) + paddle.sin(h) + ours.sign(h)

    a, spec = arguments()[0], paddle.static.InputSpec([2], "float64", stop_gradient=not trainable)
    a.stop_gradient = not trainable
    paddle.jit.save(whole(program), "model", [spec])
    for function in whole(program), paddle.jit.load("model"):
        assert_allclose(function(a * 2).numpy(), abs(4 * A) + np.sin(4 * A) + np.sign(A))


def test_a_native_write_does_not_overtake_our_read():
    def program(c):
        v = c * 2
        size, flat = ours.abs(v), ours.abs((c * -3).reshape([1, 2]))
        v[:] = v + v
        return size, flat

    size, flat = whole(program)(paddle.to_tensor(C))
    assert (size.tolist(), flat.tolist()) == ([2, 4], [[3, 6]])


def test_a_saved_graph_keeps_a_write_that_it_reads():
    def program(c):
        k = c * 1
        ours.add_(k, c)
        ours.add_(c, k)
        return c * k

    paddle.jit.save(
        whole(program), "model", [paddle.static.InputSpec([2], "float64", stop_gradient=True)]
    )
    assert_allclose(paddle.jit.load("model")(arguments()[1]).numpy(), 6 * C**2)


@pytest.mark.slow
def test_among_thousands_of_ops_a_saved_graph_loads_in_a_fresh_process():
    setup = """
        import numpy as np, paddle, paddle.inference, unified_ops as uo

        def define(index):
            op = uo.op(f"many::op{index}(Tensor x) -> Tensor")(lambda x: x)
            op.reference(lambda xp, x: x * index)
            return op

        uo.register([define(index) for index in range(1000)])
        import unified_ops.paddle
        for index in range(1000, 2000):
            uo.register(define(index))
    """
    save = """
        class Model(paddle.nn.Layer):
            def __init__(self):
                super().__init__()
                self.bias = self.create_parameter([2], is_bias=True)

            def forward(self, x):
                return uo.paddle.many.op1999(uo.paddle.many.op2(x)) + self.bias

        spec = [paddle.static.InputSpec([2])]
        paddle.jit.save(paddle.jit.to_static(Model(), spec, full_graph=True), "model")
    """
    load = """
        x = paddle.to_tensor([1.0, -1.0])
        config = paddle.inference.Config("model.json", "model.pdiparams")
        for y in paddle.jit.load("model")(x), paddle.inference.create_predictor(config).run([x])[0]:
            assert y.tolist() == [3998, -3998]
    """
    Path("save.py").write_text(textwrap.dedent(setup + save))
    run([sys.executable, "save.py"])
    run_python(setup + load)


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_parameter_that_is_first_read_in_a_branch_gets_its_gradient(is_read_later):
    weight = paddle.create_parameter([2], "float64")
    weight.set_value(C)

    def program(a):
        y = a * 2
        if a.sum() < 0:  # noqa: SIM102
            if a.max() > 0:
                y = ours.mul(a, weight)
        return ours.add(y, weight) if is_read_later else y

    whole(program)(arguments()[0]).sum().backward()
    assert_allclose(weight.grad.numpy(), A + is_read_later)
