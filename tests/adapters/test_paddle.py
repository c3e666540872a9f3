"""In Paddle an op goes wherever a native one does."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose
from paddle.distributed.fleet.utils import recompute
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.static import InputSpec
from support import ops, run_python  # noqa: F401
from support.frameworks import normal

import unified_ops as uo

ours = uo.paddle
X, GAMMA = normal(3, 8) / 2, normal(8)
MODES = {
    "eager": lambda function: function,
    "whole graph": lambda function: paddle.jit.to_static(function, full_graph=True),
    "SOT": lambda function: paddle.jit.to_static(function, full_graph=False),
}


@pytest.fixture(params=MODES)
def mode(request):
    with min_graph_size_guard(0):  # Or else SOT would run these small functions eagerly.
        yield MODES[request.param]


def block(x, gamma):
    y = ours.silu(ours.rms_norm(x, gamma, eps=0.25)[0]) * 1
    y = ours.add_(y, ours.demo.cube(x), alpha=2)
    return ours.demo.cube_kernel(y)


def native_block(x, gamma):
    h = x / paddle.sqrt((x * x).mean(-1, keepdim=True) + 0.25) * gamma
    h = h * F.sigmoid(h) + 2 * x * x * x
    return h * h * h


def leaves(*arrays):
    return [paddle.to_tensor(each, stop_gradient=False) for each in arrays]


def with_gradients(function, *arrays):
    inputs = leaves(*arrays)
    y = function(*inputs)
    y.sum().backward()
    return [y, *(x.grad for x in inputs)]


def assert_alike(actual, expected, tolerance=1e-4):
    for first, second in zip(actual, expected, strict=True):
        assert first.dtype == second.dtype
        pair = (each.astype("float32").numpy() for each in (first, second))
        assert_allclose(*pair, rtol=tolerance, atol=tolerance)


def test_forward_and_backward(mode):
    assert_alike(with_gradients(mode(block), X, GAMMA), with_gradients(native_block, X, GAMMA))


def test_a_whole_graph_with_unknown_dimensions():
    specs = [InputSpec([-1, 8], stop_gradient=False), InputSpec([8], stop_gradient=False)]
    traced = paddle.jit.to_static(block, input_spec=specs, full_graph=True)
    for x in normal(2, 8), normal(5, 8):
        assert_alike(with_gradients(traced, x, GAMMA), with_gradients(native_block, x, GAMMA))
    assert traced.get_traced_count() == 1
    assert "custom_op.unified_ops_rms_norm" in str(traced.concrete_program.main_program)


def test_sot_keeps_our_ops_in_one_graph(monkeypatch):
    from unified_ops.adapters.paddle import eager

    def function(x, gamma):
        return ours.demo.cube(ours.abs(ours.mul(x, gamma)))

    monkeypatch.setattr(eager, "call", None)  # Only an eager call of the reference needs it.
    with min_graph_size_guard(0), strict_mode_guard(True):
        found = with_gradients(paddle.jit.to_static(function, full_graph=False), X, GAMMA)
    assert_alike(found, with_gradients(lambda x, gamma: (x * gamma).abs() ** 3, X, GAMMA))


@pytest.mark.parametrize("size", [2**19, 2**23 + 5])
def test_large_results_in_a_graph_outlive_later_runs(size):
    def step(x):
        return ours.add(ours.abs(x), x, 3)

    traced = paddle.jit.to_static(step, full_graph=True)
    data = np.arange(size, dtype="float32") % 1000
    results = [traced(paddle.to_tensor(factor * data)) for factor in (1, -1, 2)]
    for found, factor in zip(results, (4, -2, 8), strict=True):
        np.testing.assert_array_equal(found.numpy(), factor * data)


def test_the_memory_profiler_sees_a_large_result():
    def allocated():
        return paddle.base.core.host_memory_stat_current_value("Allocated", 0)

    x = paddle.full([2**20], -2.0)
    with paddle.profiler.Profiler(profile_memory=True, on_trace_ready=lambda _: None):
        before = allocated()
        y = ours.abs(x)
        assert allocated() - before >= 2**22
    assert y.mean().item() == 2


def test_sot_traces_a_function_whose_file_is_in_shared_memory():
    scope = {"abs": ours.abs, "in_sot": paddle.jit.sot.psdb.in_sot}
    exec(compile("def model(x): return abs(x) + in_sot()", "/dev/shm/model.py", "exec"), scope)
    with min_graph_size_guard(0):
        assert MODES["SOT"](scope["model"])(paddle.to_tensor([-2.0])).item() == 3


def test_a_scalar_in_a_graph(mode):
    def magnitude(x):
        return ours.abs(x)

    found = with_gradients(mode(magnitude), np.float32(-2))
    assert [(each.shape, each.item()) for each in found] == [([], 2), ([], -1)]


def test_a_write_whose_result_is_unused_happens_in_order(mode):
    def step(x, y):
        before = x * 1
        ours.add_(x, y)
        ours.demo.accumulate(x, before)
        return before, x * 1

    x = paddle.to_tensor([1.0, 2.0])
    before, after = mode(step)(x, paddle.to_tensor([10.0]))
    assert (before.tolist(), after.tolist(), x.tolist()) == ([1, 2], [12, 16], [12, 16])


def test_a_write_that_nothing_reads_still_happens(mode):
    def step(x, y):
        ours.add_(x, y)
        return y * 2

    x = paddle.to_tensor([1.0, 2.0])
    mode(step)(x, paddle.to_tensor([10.0]))
    assert x.tolist() == [11, 12]


def test_a_graph_refuses_a_write_with_a_gradient_to_its_input():
    def step(x, y):
        return ours.add_(x, y)

    x, y = leaves(X, X)
    with pytest.raises(NotImplementedError, match="add_: 'x' comes from outside the graph"):
        paddle.jit.to_static(step, full_graph=True)(x * 1, y)


def test_a_write_carries_its_gradient_to_later_reads(mode):
    def step(x, y):
        h = x * 3
        ours.add_(h, y, alpha=2)
        return h * h

    found = with_gradients(mode(step), np.float32([1]), np.float32([2]))
    assert [each.item() for each in found] == [49, 42, 28]


def test_the_result_of_a_write_is_the_tensor_that_was_written(mode):
    def step(x):
        h = paddle.ones([1]) * 2
        same = ours.add_(h, x)
        same[:] = same + x
        return h * h

    assert [each.item() for each in with_gradients(mode(step), np.float32([1]))] == [16, 16]


@pytest.mark.parametrize("function", [block, ours.mul, lambda x, g: ours.rms_norm(x, g)[0]])
def test_grad_may_ask_for_some_of_the_trainable_inputs(function):
    for index, expected in enumerate(with_gradients(function, X, GAMMA)[1:]):
        inputs = leaves(X, GAMMA)
        assert_alike(paddle.grad(function(*inputs).sum(), inputs[index]), [expected])


def test_an_op_runs_where_sot_has_fallen_back_to_eager_mode():
    def broken(x, gamma):
        with np.errstate(all="ignore"):
            return ours.demo.cube(ours.add(x.reshape([6, 4]), gamma[:4]))

    def native(x, gamma):
        return (x.reshape([6, 4]) + gamma[:4]) ** 3

    found = with_gradients(paddle.jit.to_static(broken, full_graph=False), X, GAMMA)
    assert_alike(found, with_gradients(native, X, GAMMA))


@pytest.mark.parametrize("reentrant", [False, True])
def test_recompute(reentrant):
    def again(x, gamma):
        return recompute(block, x, gamma, use_reentrant=reentrant, preserve_rng_state=False)

    assert_alike(with_gradients(again, X, GAMMA), with_gradients(native_block, X, GAMMA))


@pytest.mark.parametrize(
    ("function", "native"),
    [
        (block, native_block),
        (ours.mul, paddle.multiply),
        (
            lambda x, g: ours.softmax(x * g),
            lambda x, g: (e := (x * g).exp()) / e.sum(-1, None, True),
        ),
        (lambda x, g: ours.abs(x * g) * x, lambda x, g: (x * g).abs() * x),
    ],
    ids=["fused", "composed", "saves its result", "elementwise"],
)
def test_second_order(function, native):
    def curvature(f):
        inputs = leaves(X, GAMMA)
        y = f(*inputs)
        slope = paddle.grad((y * y).sum(), inputs[0], create_graph=True)[0]
        return paddle.grad((slope * slope).sum(), inputs)

    assert_alike(curvature(function), curvature(native), 1e-3)


@pytest.mark.parametrize(
    "function", [ours.add, lambda x, y: ours.add_rms_norm(x, y, paddle.ones([8]))[2]]
)
def test_two_inputs_that_get_the_same_gradient_accumulate_apart(function):
    x, y = leaves(X, X)
    for _ in range(2):
        function(x, y).sum().backward()
    assert {*x.grad.flatten().tolist(), *y.grad.flatten().tolist()} == {2}


def test_a_list_may_change_before_the_backward():
    (x,), shape = leaves(X), [8]
    y = ours.layer_norm(x, shape)[0]
    shape[:] = 3, 8
    expected = with_gradients(lambda x: F.layer_norm(x, [8]) ** 3, X)[1:]
    assert_alike(paddle.grad((y**3).sum(), x), expected)


def test_a_second_order_in_a_graph_is_an_error():
    def function(x):
        return ours.silu(x)

    (x,) = leaves(X)
    y = paddle.jit.to_static(function, full_graph=True)(x)
    with pytest.raises(Exception, match=r"does not appear in the backward graph"):
        paddle.grad(paddle.grad(y.sum(), x, create_graph=True)[0].sum(), x)


@pytest.mark.parametrize(("name", "written"), [("silu", 0), ("softmax", 1)])
def test_a_saved_tensor_that_was_overwritten_is_an_error(name, written):
    x = leaves(X)[0] * 1
    y = getattr(ours, name)(x)
    with paddle.no_grad():
        ours.add_((x, y)[written], paddle.ones([8]))
    with pytest.raises(Exception, match=rf"{name}: .* modified in place"):
        y.sum().backward()


def test_a_saved_model_loads_in_a_fresh_process_and_in_the_predictor():
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            start = paddle.nn.initializer.Assign(GAMMA)
            self.gamma = self.create_parameter([8], default_initializer=start)

        def forward(self, x):
            return ours.add_(ours.gelu(ours.rms_norm(x, self.gamma, eps=0.25)[0], "tanh") * 1, x)

    paddle.jit.save(Model(), "model", [InputSpec([-1, 8])])
    x, gamma = leaves(X, GAMMA)
    y = F.gelu(x / paddle.sqrt((x * x).mean(-1, keepdim=True) + 0.25) * gamma, True) + x
    np.savez("data", x=X, y=y.numpy())
    run_python("""
        import numpy as np, paddle, paddle.inference, unified_ops.paddle
        data = np.load("data.npz")
        x = paddle.to_tensor(data["x"])
        predictor = paddle.inference.create_predictor(
            paddle.inference.Config("model.json", "model.pdiparams")
        )
        for y in paddle.jit.load("model")(x), predictor.run([x])[0]:
            np.testing.assert_allclose(y.numpy(), data["y"], atol=1e-5)
    """)
