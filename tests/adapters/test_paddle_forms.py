"""What each form of definition needs of Paddle's graphs, generator and saved models."""

import sys
import textwrap
from pathlib import Path

import numpy as np
import paddle
import paddle.inference
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.distributed.fleet.utils import recompute
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.static import InputSpec
from support import forms, require_program, run

import unified_ops as uo

forms.register()
ours = uo.paddle
made = ours.forms
X = np.array([[1, -2, 3], [-4, 5, -6]], "float32")
LOG = "log"


def whole(function):
    def named(x):  # Paddle cannot start from a lambda.
        return function(x)

    is_lambda = getattr(function, "__name__", "") == "<lambda>"
    return paddle.jit.to_static(named if is_lambda else function, full_graph=True, backend=None)


def sot(function):
    return paddle.jit.to_static(function, full_graph=False, backend=None)


class Model(paddle.nn.Layer):
    """Paddle saves no file of parameters for a model without one, and the predictor needs it."""

    def __init__(self, function):
        super().__init__()
        self.function, self.zero = function, self.create_parameter([], is_bias=True)

    def forward(self, x):
        return self.function(x + self.zero)


def save(function, shape=(None, None)):
    paddle.jit.save(whole(Model(function)), "model", [InputSpec(list(shape))])


def load():
    model = paddle.jit.load("model")
    model.train()
    return model


def saved(function):
    save(function)
    return load()


def predictor(*, onednn=False):
    config = paddle.inference.Config("model.json", "model.pdiparams")
    config.disable_glog_info()
    if not onednn:  # With it, Paddle's own loops fail.
        config.disable_mkldnn()
    engine = paddle.inference.create_predictor(config)
    return lambda x: engine.run([x.detach()])[0]


def predicted(function):
    save(function)
    return predictor()


TRAINED = {"eager": lambda function: function, "whole": whole, "sot": sot, "saved": saved}
ALL = {**TRAINED, "predictor": predicted}
trained = pytest.mark.parametrize("mode", TRAINED.values(), ids=TRAINED)
everywhere = pytest.mark.parametrize("mode", ALL.values(), ids=ALL)
traced = pytest.mark.parametrize("mode", [whole, sot])


@pytest.fixture(autouse=True)
def sot_makes_small_graphs():
    with min_graph_size_guard(0):
        yield


def leaf(data=X):
    return paddle.to_tensor(data, stop_gradient=False)


def tags():
    lines = Path(LOG).read_text().splitlines()
    Path(LOG).unlink()
    return [int(line.split()[0]) for line in lines]


def slowly(x):
    wide = paddle.ones([300, 300]) * x.sum()
    return x + (wide @ wide).sum() * 0


def in_a_row(x):
    made.log(slowly(x), LOG, 1)
    made.log(x, LOG, 2)
    made.log(x, LOG, 2)
    made.log(paddle.ones([1]), LOG, 3)
    made.logged(x, LOG, 4)
    return made.logged(x, LOG, 5) * 2


def in_control_flow(x):
    made.log(slowly(x), LOG, 1)
    if x.max() > 0:
        made.log(x, LOG, 2)
        if x.min() < 0:
            made.log(slowly(x), LOG, 3)
    if x.max() < 0:
        made.log(x, LOG, 0)
    step = paddle.zeros([])
    while step < 2:
        made.log(slowly(x), LOG, 4)
        if step > 0:
            made.log(x, LOG, 5)
        step = step + 1
    made.log(x, LOG, 6)
    return x * 2


def first_in_a_loop(x):
    step = paddle.zeros([])
    while step < 2:
        if x.max() > 0:
            x = made.logged(slowly(x), LOG, 1)
        step = step + 1
    made.log(paddle.ones([1]), LOG, 2)
    return x * 2


@everywhere
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (in_a_row, [1, 2, 2, 3, 4, 5]),
        (first_in_a_loop, [1, 1, 2]),
        (in_control_flow, [1, 2, 3, 4, 4, 5, 6]),
    ],
)
def test_effects_are_all_kept_and_in_order(mode, program, expected):
    function = mode(program)
    for _ in range(2):
        assert_array_equal(function(paddle.to_tensor(X)).numpy(), 2 * X)
        assert tags() == expected


@traced
def test_a_graph_with_no_result_keeps_its_effect(mode):
    def program(x):
        made.log(x * 2, LOG, 1)

    with strict_mode_guard(True):
        mode(program)(leaf())
    assert Path(LOG).read_text() == "1 2\n"


@uo.op("paddle_forms::echo(Tensor x, int tag) -> Tensor", effect=True)
def echo(x):
    return x


@echo.reference
def _(xp, x):
    return x


@echo.backward
def _(xp, grad_out, tag):
    return xp.ops.forms.logged(grad_out, LOG, tag)


@uo.op("paddle_forms::above(Tensor x, float limit) -> Tensor")
def above(x):
    return uo.TensorSpec((uo.at_most(x.numel),), x.dtype)


@above.reference
def _(xp, x, limit):
    flat = xp.reshape(x, (x.size,))
    return xp.take(flat, xp.nonzero(flat > limit)[0], axis=0)


@uo.op("paddle_forms::doubles(Tensor[] xs) -> Tensor[]")
def doubles(xs):
    return list(xs)


@doubles.reference
def _(xp, xs):
    return [2 * x for x in xs]


uo.register([echo, above, doubles])
local = ours.paddle_forms


@trained
def test_the_backwards_of_effects_keep_one_order_however_long_each_waits(mode):
    """Or else two ranks could each start another collective."""

    def program(x):
        first, second, third = local.echo(x, 1), local.echo(x, 2), local.echo(x, 3)
        return slowly(first) + second + slowly(third)

    function, orders = mode(program), set()
    for _ in range(10):
        x = leaf()
        function(x).sum().backward()
        assert_array_equal(x.grad.numpy(), np.full_like(X, 3))
        orders.add(tuple(tags()))
    assert list(map(sorted, orders)) == [[1, 2, 3]]


def dropped(x):
    return paddle.stack([ours.dropout(x)[0], ours.dropout(x)[0], paddle.rand([4, 64])])


@everywhere
def test_each_run_draws_afresh_and_a_seed_gives_what_it_gives_in_eager_mode(mode):
    function, x = mode(dropped), paddle.ones([4, 64])
    paddle.seed(7)
    expected = [dropped(x).numpy() for _ in range(2)]
    paddle.seed(7)
    first, second = (function(x).numpy() for _ in range(2))
    assert_array_equal([first, second], expected)
    masks = {each.tobytes() for each in (*first[:2], *second[:2])}
    assert len(masks) == 4
    assert set(first[:2].flat) == {0, 2}


@pytest.mark.parametrize("mode", [*TRAINED.values(), "recompute", "without reentry"])
@pytest.mark.parametrize("op", [lambda x: ours.dropout(x)[0], lambda x: made.jitter(x)])
def test_a_gradient_follows_the_draw_of_its_forward(mode, op):
    function = (
        (lambda x: recompute(op, x, use_reentrant=mode == "recompute"))
        if isinstance(mode, str)
        else mode(op)
    )
    paddle.seed(3)
    slope = op(paddle.ones([4, 64])).numpy()
    paddle.seed(3)
    slope -= op(paddle.zeros([4, 64])).numpy()
    paddle.seed(3)
    x = leaf(np.ones((4, 64), "float32"))
    y = function(x)
    paddle.rand([5])
    y.sum().backward()
    assert_allclose(x.grad.numpy(), slope, atol=1e-6)


def test_a_generator_of_ones_own_serves_eager_calls_and_a_whole_graph_refuses_it():
    generator, x = paddle.base.core.Generator(), paddle.ones([256])

    def program(x):
        return ours.dropout(x, 0.5, generator)[0]

    found = []
    for function in program, sot(program):
        generator.manual_seed(5)
        found.append([function(x).numpy() for _ in range(2)])
    assert_array_equal(*found)
    assert (found[0][0] != found[0][1]).any()
    with pytest.raises(Exception, match="dropout: a static graph of Paddle can use only"):
        whole(program)(x)
    with pytest.raises(TypeError, match="dropout: the generator must be a Paddle generator"):
        ours.dropout(x, 0.5, np.random.default_rng())


SELECTIONS = {
    "kernel": lambda x: ours.masked_select(x, x > 0),
    "derived gradient": lambda x: made.positives(x)[0],
    "reference": lambda x: local.above(x, 0.0),
}


@everywhere
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_one_graph_gives_each_size_that_the_data_decides(mode, select):
    function = mode(lambda x: select(x) * 3)
    for data in X, np.abs(X), -np.abs(X), X.T.copy():
        x = leaf(data)
        y = function(x)
        assert_array_equal(y.numpy(), 3 * data[data > 0])
        if mode is not predicted:
            y.sum().backward()
            assert_array_equal(x.grad.numpy(), 3 * (data > 0))


@everywhere
def test_a_size_from_data_may_be_a_later_dimension(mode):
    function = mode(lambda x: made.positives(x)[1])
    for data in X, -np.abs(X):
        assert_array_equal(function(paddle.to_tensor(data)).numpy(), np.stack(np.nonzero(data > 0)))


def steered(x):
    doubled, rank, positive, total, any_negative = made.summary(x)
    y = doubled * rank + positive + total
    if any_negative:
        y = -y
    return y.astype("float32")


@trained
def test_numbers_from_a_kernel_steer_the_program(mode):
    function = mode(steered)
    for data, sign in (X, -1), (np.abs(X), 1):
        x = leaf(data)
        y = function(x)
        y.sum().backward()
        assert_allclose(y.numpy(), sign * (4 * data + (data > 0).sum() + data.sum()))
        assert_allclose(x.grad.numpy(), np.full_like(data, 4 * sign))


def test_under_sot_a_number_result_is_a_python_number():
    found = sot(lambda x: made.summary(x * 1)[1:])(leaf())
    assert [(type(each), each) for each in found] == [(int, 2), (int, 3), (float, -3), (bool, True)]


def kept(x, lengths, scale):
    return made.keep_first(x, lengths, scale)


@pytest.mark.parametrize("mode", ["whole", "sot", "saved"])
def test_new_lengths_and_a_new_rate_compile_nothing(mode, monkeypatch):
    function = sot(kept) if mode == "sot" else whole(kept)
    if mode == "saved":
        numbers = [InputSpec([2], "int64"), InputSpec([], "float64", stop_gradient=True)]
        paddle.jit.save(function, "model", [InputSpec([2, 3]), *numbers])
        function = load()
    nodes = []
    for lengths, scale in ([1, 2], 0.5), ([3, 0], 0.25), ([2, 2], -4.0):
        x = leaf()
        with strict_mode_guard(True):
            y = function(x, paddle.to_tensor(lengths), paddle.to_tensor(scale, "float64"))
        slope = scale * (np.arange(3) < np.array(lengths)[:, None])
        y.sum().backward()
        assert_array_equal([y.numpy(), x.grad.numpy()], [slope * X, slope])
        # From here on, a trace of the op would be noted.
        monkeypatch.setattr("unified_ops.adapters.paddle.graph.nodes.call", nodes.append)
    assert nodes == []


def test_under_sot_python_numbers_that_keep_changing_keep_every_digit():
    def program(x, size, scale):
        return (
            made.keep_first(x, [1], scale),
            ours.mul(x, scale),
            made.ramp(size),
            ours.mul(x, size),
        )

    function, x = sot(program), paddle.ones([1, 1], "float64")
    for size in range(2, 9):
        found = function(x, size, 1 / size)
        expected = [[1 / size]], [[1 / size]], list(range(size)), [[size]]
        assert tuple(each.tolist() for each in found) == expected


def test_a_number_that_inference_uses_is_read_in_eager_mode_and_refused_in_a_whole_graph():
    def program(size):
        return made.ramp(size)

    for function in program, sot(program):
        assert function(paddle.to_tensor(3)).tolist() == [0, 1, 2]
    with pytest.raises(Exception, match="ramp: 'size' is a tensor, but must be a constant"):
        whole(program)(paddle.to_tensor(3))


def test_a_number_that_asks_for_a_gradient_is_refused():
    with pytest.raises(
        ValueError, match="keep_first: 'scale' is used as a plain number, so it can"
    ):
        made.keep_first(leaf(), [1, 2], leaf(2.0))


class Optimiser(paddle.nn.Layer):
    """It reads none of what it writes. `parameters()` gives tensors that no tracer has seen."""

    def __init__(self):
        super().__init__()
        self.state = paddle.nn.ParameterList(
            [self.create_parameter([2], is_bias=True) for _ in range(300)]
        )

    def forward(self, grads, lr):
        state = self.parameters()
        with paddle.no_grad():
            made.step_(state[:100], state[100:200], state[200:], grads.unbind(), lr)
        return lr * 1


def check_two_steps(step, state):
    grads = np.arange(200, dtype="float32").reshape(100, 2)
    for lr in 0.5, 0.25:
        step(paddle.to_tensor(grads), paddle.to_tensor(lr))
    found = sorted(tuple(each.tolist()) for each in state)
    assert found == sorted(map(tuple, np.concatenate([-grads, 2 * grads, 2 * grads**2]).tolist()))


@traced
def test_an_optimiser_steps_a_hundred_parameters(mode):
    model = Optimiser()
    check_two_steps(mode(model), model.parameters())


class Counter(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.total = self.create_parameter([3], is_bias=True)

    def forward(self, x):
        with paddle.no_grad():
            if x.max() > 0:
                ours.add_(self.total, x.sum(0))
        return x * 1


def test_a_saved_model_keeps_a_write_that_it_never_reads():
    paddle.jit.save(whole(Counter()), "model", [InputSpec([2, 3])])
    model = paddle.jit.load("model")
    for data in X, -np.abs(X), X:
        model(paddle.to_tensor(data))
    assert model.parameters()[0].tolist() == [-6, 6, -6]


@pytest.mark.slow
def test_a_fresh_process_loads_every_form():
    paddle.jit.save(whole(Optimiser()), "optimiser", [InputSpec([100, 2]), InputSpec([])])

    def program(x):
        made.log(x, LOG, 1)
        many = local.doubles([x * factor for factor in range(40)])
        return ours.masked_select(ours.dropout(many[39], 0.0)[0], x > 0)

    save(program)
    script = f"""
        import sys
        sys.path[:0] = {[str(Path(__file__).parents[level]) for level in (0, 1)]}
        from test_paddle_forms import *

        step = paddle.jit.load("optimiser")
        check_two_steps(step, step.parameters())
        for function in paddle.jit.load("model"), predictor():
            assert function(paddle.to_tensor(X)).tolist() == [78, 234, 390]
            assert tags() == [1]
    """
    run([sys.executable, "-c", textwrap.dedent(script)])


@trained
def test_a_hundred_results_each_have_their_gradient(mode):
    x = leaf()
    y = mode(lambda x: paddle.add_n(local.doubles([x * n for n in range(100)])[::2]))(x)
    y.sum().backward()
    assert_array_equal([y.numpy(), x.grad.numpy()], [4900 * X, np.full_like(X, 4900)])


@everywhere
def test_factories_numbers_dtypes_and_python_kernels_join_native_ops(mode):
    def program(x):
        steps = made.ramp(3, 0.5, device="cpu") + made.ramp(3, dtype=paddle.float32)
        wide = made.cast(ours.mul(x, 2), paddle.float64)
        return ours.mul(wide, 0.1) + made.tripled(x + steps).astype("float64")

    expected = 2 * X.astype("float64") * 0.1 + 3 * (X + 1.5 * np.arange(3))
    assert_array_equal(mode(program)(paddle.to_tensor(X)).numpy(), expected)


@pytest.mark.parametrize("mode", [TRAINED["eager"], whole])
def test_an_integer_operand_keeps_every_digit(mode):
    x = paddle.to_tensor([1])
    assert mode(lambda x: ours.add(x, 2**60 + 1))(x).item() == 2**60 + 2


@trained
@pytest.mark.parametrize("total_gradient", [False, True])
def test_a_result_has_a_gradient_only_if_the_call_asks(mode, total_gradient):
    def program(x):
        y, total = made.with_total(x, total_gradient)
        return y.sum() + total

    x = leaf()
    mode(program)(x).backward()
    assert_array_equal(x.grad.numpy(), np.full_like(X, 3 + total_gradient))


@pytest.mark.parametrize("device", ["tpu", "gpu", 0])
def test_a_factory_refuses_a_device_that_paddle_lacks(device):
    with pytest.raises((TypeError, ValueError), match=f"ramp: .*device.*{device}"):
        made.ramp(3, device=device)


def test_a_model_that_was_saved_under_a_shorter_schema_still_runs():
    save(lambda x: made.grown(x, 3.0))
    text = Path("model.json").read_text()
    assert text.count(" f0000000000000000 ->") == 1
    Path("model.json").write_text(text.replace(" f0000000000000000 ->", " ->"))
    x = leaf()
    y = load()(x)
    y.sum().backward()
    assert_array_equal([y.numpy(), x.grad.numpy()], [3 * X + 1000, np.full_like(X, 3)])


@pytest.mark.parametrize("op", [ours.abs, lambda x: local.doubles([x])[0].abs() / 2])
def test_the_predictor_may_keep_an_input_in_the_blocks_of_onednn(op):
    x, weight = paddle.randn([1, 16, 5, 5]), np.random.default_rng(0).random((32, 16, 3, 3))

    def convolved(x):
        return paddle.nn.functional.conv2d(x, paddle.assign(weight.astype("float32")))

    def program(x):
        h = convolved(x)
        return op(h) + h

    save(program, x.shape)
    h = convolved(x).numpy()
    assert_allclose(predictor(onednn=True)(x).numpy(), np.abs(h) + h, atol=1e-4)


def test_only_a_group_on_the_npu_has_a_communicator():
    with pytest.raises(ValueError, match=r"communicator_name: .* has no HCCL communicator"):
        uo.communicator_name(paddle.distributed.communication.group.Group(0, 9, [0]))


@pytest.mark.slow
def test_the_link_to_the_cuda_stream_compiles():
    from unified_ops.adapters.paddle import build

    require_program("nvcc")
    assert b"uo_cuda_stream" in build.cuda_builder().build().read_bytes()
