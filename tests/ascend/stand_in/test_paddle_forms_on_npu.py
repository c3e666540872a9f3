"""Storage formats, views, host tensors, draws and effects on Paddle's simulated device."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_array_equal
from paddle.distributed.fleet.utils import recompute
from paddle.incubate import _npu_identity as in_format
from paddle.jit.sot.utils import min_graph_size_guard
from support import forms

import unified_ops as uo

forms.register()
ours = uo.paddle
ND, NZ = 2, 29
X = (np.arange(2 * 17 * 40) % 127).reshape(2, 17, 40)


def whole(function):
    return paddle.jit.to_static(function, full_graph=True, backend=None)


def sot(function):
    return paddle.jit.to_static(function, full_graph=False, backend=None)


def eager(function):
    return function


modes = pytest.mark.parametrize("mode", [eager, whole, sot])


@pytest.fixture(autouse=True)
def on_the_npu():
    before = paddle.get_device()
    paddle.set_device("npu")
    with min_graph_size_guard(0):
        yield
    paddle.set_device(before)


@pytest.fixture
def define(request):
    """Registers an op under a name of this test's own, and gives its function."""

    def register(signature, kernel, infer, backward=None, **options):
        name = "".join(filter(str.isalnum, request.node.name))
        op = uo.op(f"on_npu::{name}{signature}", ascend=kernel, **options)(infer)
        if backward:
            op.backward(backward)
        uo.register(op)
        return getattr(ours.on_npu, name)

    return register


def inferred(x, tiled):
    return uo.TensorSpec(x.shape, x.dtype, format="FRACTAL_NZ" if tiled else 0)


@pytest.fixture
def retile(simulator, define):
    formats = {"x": "FRACTAL_NZ", "out": "FRACTAL_NZ"}

    @simulator.operator("aclnnRetile", "const aclTensor* x, aclTensor* out", formats=formats)
    def _(x, out):
        out[...] = x

    kernel = uo.Aclnn("aclnnRetile", lambda x, out: (x, out), formats={"x": "FRACTAL_NZ"})
    signature = "(Tensor x, bool tiled) -> Tensor"
    return define(signature, kernel, inferred, lambda xp, x, grad_out: x * grad_out)


def tiled(dtype="float32"):
    return in_format(paddle.to_tensor(X.astype(dtype)), NZ)


@pytest.mark.parametrize(
    ("dtype", "storage"), [("float16", (2, 3, 2, 16, 16)), ("int8", (2, 2, 2, 16, 32))]
)
def test_a_tensor_goes_to_tiles_and_back(retile, launched, dtype, storage):
    y = retile(paddle.to_tensor(X.astype(dtype)), True)
    assert_array_equal(in_format(y, -1).numpy(), X)
    assert_array_equal(retile(y, False).numpy(), X)
    there, back = launched()
    for given in (there.arguments["out"], back.arguments["x"]):
        assert (given.format, given.storage_shape, given.address) == (NZ, storage, y.data_ptr())
    assert_array_equal(retile(tiled(dtype), False).numpy(), X)


def test_a_kernel_that_does_not_declare_a_format_gets_rows_and_so_does_a_reference():
    assert_array_equal(ours.abs(tiled()).numpy(), X)
    assert_array_equal(ours.forms.with_total(tiled())[0].numpy(), 3 * X)


def test_a_backward_gets_rows(retile):
    x = tiled()
    x.stop_gradient = False
    assert_array_equal(paddle.grad(retile(x, False).sum(), x)[0].numpy(), X)


def test_a_transposed_result_keeps_its_format_and_other_views_are_refused(retile, launched):
    y = retile(paddle.to_tensor(X.astype("float32")), True)
    view, expected = y.transpose([0, 2, 1]), X.swapaxes(1, 2)
    view.stop_gradient = False
    found = retile(view, False)
    given = launched()[-1].arguments["x"]
    assert (given.address, given.strides, given.format) == (y.data_ptr(), (680, 1, 40), NZ)
    gradient = paddle.grad(found.sum(), view)[0]
    for each in found, gradient, ours.abs(view), ours.forms.with_total(view)[0] / 3:
        assert_array_equal(each.numpy(), expected)
    for other in y[1], y[:, :5], y.reshape([34, 40]):
        with pytest.raises(RuntimeError, match="abs: 'x' is a view of a tensor in a private"):
            ours.abs(other)


def test_what_would_lose_a_format_is_refused(retile):
    def reads(x):
        return ours.abs(x)

    def gives(x):
        return retile(x, True)

    for function, x in (reads, tiled()), (gives, paddle.ones([16, 16])):
        with pytest.raises(
            ValueError, match=r"(abs|on_npu::\w+): Paddle's static graphs cannot use"
        ):
            whole(function)(x)
    with pytest.raises(RuntimeError, match="add_: 'x' has a private storage format"):
        ours.add_(tiled(), paddle.ones(X.shape))
    with pytest.raises(NotImplementedError, match=r"mul: .* a private storage format"):
        ours.mul(tiled("float16"), 0.1)


def test_a_kernel_in_python_must_give_the_format_that_inference_gives(define):
    kernel = uo.Python(lambda x: in_format(x, NZ), framework="paddle")
    function, x = define("(Tensor x, bool tiled) -> Tensor", kernel, inferred), tiled()
    assert_array_equal(in_format(function(x, True), -1).numpy(), X)
    with pytest.raises(RuntimeError, match=r"on_npu::.* gave 'out' the format 29, but inference"):
        function(x, False)


@pytest.mark.parametrize("is_a_view", [True, False])
def test_a_strided_tensor_is_written_where_it_lies_or_copied_back(
    simulator, define, launched, recwarn, is_a_view
):
    @simulator.operator("aclnnBump", "aclTensor* x", inplace=["x"], strided=["x"])
    def _(x):
        x += 1

    kernel = uo.Aclnn("aclnnBump", **{"views" if is_a_view else "dense": ["x"]})
    buffer = paddle.zeros([3, 2, 4])
    define("(Tensor(a!) x) -> ()", kernel, lambda: None, nondifferentiable=["x"])(buffer[:, 1])
    assert buffer.tolist() == [[[0] * 4, [1] * 4]] * 3
    given = launched()[-1].arguments["x"]
    assert (given.address == buffer.data_ptr(), given.strides) == (
        (True, (8, 1)) if is_a_view else (False, (4, 1))
    )
    assert any("copies it whole" in str(each.message) for each in recwarn) != is_a_view


@pytest.fixture
def keep_first(simulator):
    declared = "const aclTensor* x, const aclIntArray* lengths, double scale, aclTensor* out"

    @simulator.operator("aclnnScaleFirst", declared)
    def _(x, lengths, scale, out):
        out[...] = scale * x * (np.arange(x.shape[1]) < np.array(lengths)[:, None])

    return uo.Aclnn("aclnnScaleFirst")


@modes
@pytest.mark.parametrize("kind", ["Tensor", "SymInt[]"])
def test_each_run_reads_its_lengths_and_its_rate_on_the_host(define, keep_first, mode, kind):
    op = define(
        f"(Tensor x, {kind} lengths, float scale) -> Tensor",
        keep_first,
        lambda x: x,
        lambda xp, grad_out, scale: (scale * grad_out, None)[: 1 + (kind == "Tensor")],
        host=["lengths"] if kind == "Tensor" else [],
    )

    def program(x, lengths, scale):
        return op(x, lengths, scale) * 1

    function = mode(program)
    for lengths, scale in ([1, 2], 0.5), ([3, 0], 2.0):
        x = paddle.to_tensor(np.ones((2, 3), "float32"), stop_gradient=False)
        y = function(x, paddle.to_tensor(lengths, place="cpu"), paddle.to_tensor(scale))
        y.sum().backward()
        assert y.place.is_custom_place() and x.grad.place.is_custom_place()
        assert (y.sum(1).tolist(), x.grad.mean().item()) == ([scale * n for n in lengths], scale)


def test_an_eager_call_refuses_a_host_tensor_on_the_device():
    x, lengths = paddle.ones([2]), paddle.to_tensor([1, 2])
    assert ours.forms.plus_count(x, lengths.cpu()).tolist() == [4, 4]
    with pytest.raises(ValueError, match=r"plus_count: 'lengths'"):
        ours.forms.plus_count(x, lengths)


@modes
def test_a_factory_runs_on_the_device_that_it_is_given(mode):
    def program(x):
        return ours.forms.ramp(3), ours.forms.ramp(3, device="cpu") + x

    default, moved = mode(program)(paddle.ones([3]))
    assert default.place.is_custom_place()
    assert (default.tolist(), moved.tolist()) == ([0, 1, 2], [1, 2, 3])


@pytest.mark.parametrize("mode", [eager, whole, sot, lambda f: lambda x: recompute(f, x)])
def test_a_draw_is_repeated_by_the_seed_and_by_recomputation(mode):
    def program(x):
        return ours.dropout(x * 1)[0]

    function, found = mode(program), []
    for seed in 1, None, 1:
        if seed:
            paddle.seed(seed)
        x = paddle.to_tensor(np.ones(256, "float32"), stop_gradient=False)
        y = function(x)
        y.sum().backward()
        assert_array_equal(x.grad.numpy(), y.numpy())
        found.append(y.tolist())
    assert found[0] == found[2] != found[1]


@modes
def test_a_size_from_data_has_a_gradient_under_mixed_precision(mode):
    def program(x):
        return ours.masked_select(x, x > 0) * 3

    function = mode(program)
    for data in [1, -2, 3], [-1, -2, -3]:
        x = paddle.to_tensor(data, "float16", stop_gradient=False)
        with paddle.amp.auto_cast(level="O2"):
            y = function(x)
        y.sum().backward()
        assert y.tolist() == [3 * each for each in data if each > 0]
        assert x.grad.tolist() == [3 * (each > 0) for each in data]


@modes
def test_effects_reach_the_stream_in_order(simulator, define, launched, mode):
    @simulator.operator("aclnnSend", "const aclTensor* x, int64_t tag, aclTensor* out")
    def _(x, tag, out):
        out[...] = x

    send = define("(Tensor x, int tag) -> Tensor", uo.Aclnn("aclnnSend"), lambda x: x, effect=True)

    def program(x):
        send(paddle.sin(x @ x), 1)
        send(x, 2)
        send(x, 2)
        send(paddle.ones([1]), 3)
        return x * 1

    mode(program)(paddle.ones([2, 2]))
    assert [each.arguments["tag"] for each in launched()] == [1, 2, 2, 3]
