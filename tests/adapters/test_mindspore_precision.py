"""Under each kind of MindSpore's mixed precision, an op runs in the dtypes that it declares."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from numpy.testing import assert_allclose, assert_array_equal
from support.cells import DRAWS_IN_GRAPHS, Calling
from support.frameworks import normal

import unified_ops as uo
import unified_ops.mindspore as ours

X, W = normal(4, 8), normal(8, 8)


def define(schema, infer, reference, **options):
    op = uo.op(f"amp::{schema}", **options)(infer)
    op.reference(reference)
    if op.name not in uo.list_ops():  # The level O1 may import this file a second time.
        uo.register(op)
    return op


def like_x(x):
    return x


define("square(Tensor x) -> Tensor", like_x, lambda xp, x: x * x, autocast="low")
define("exp(Tensor x) -> Tensor", like_x, lambda xp, x: xp.exp(x), autocast="float32")
define("failing(Tensor x) -> Tensor", like_x, lambda xp, x: x * (1 / 0))
define("product(Tensor x, Tensor w) -> Tensor", like_x, lambda xp, x, w: xp.matmul(x, w))
define(
    "both(Tensor x, Tensor y) -> (Tensor a, Tensor b)",
    lambda x, y: (x, y),
    lambda xp, x, y: (x, y),
    autocast={"x": "low"},
)
define(
    "counted(Tensor x) -> (Tensor y, int n)",
    lambda x: (x, x.shape[0]),
    lambda xp, x: (x * x, x.shape[0]),
    autocast="low",
)


def auto(cell, dtype=ms.float16):
    return ms.amp.auto_mixed_precision(cell, "auto", dtype)


def to_float(cell, dtype=ms.float16):
    return cell.to_float(dtype)


class Layer(nn.Cell):
    """Calls `function` with its input and with a weight, which is a float32 Parameter."""

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, ms.Parameter(ms.Tensor(W), "weight")

    def construct(self, x):
        return self.function(x, self.weight)


@pytest.fixture(params=["PyNative", "jit", "GRAPH_MODE"])
def run(request):
    """Runs a cell or a function on `X`, or on another array, in one of MindSpore's modes."""
    if request.param == "GRAPH_MODE":
        ms.set_context(mode=ms.GRAPH_MODE)
        request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))

    def run(function, x=X):
        def call(x):
            return function(x)

        compiled = {"PyNative": call, "jit": ms.jit(call), "GRAPH_MODE": Calling(function)}
        return compiled[request.param](ms.Tensor(x))

    return run


def rounded(array):
    return array.astype("float16").astype("float64")


def assert_is_the_float16_product(y):
    """A float32 product, rounded only at its end, differs from this in many elements."""
    assert_array_equal(y.asnumpy(), (rounded(X) @ rounded(W)).astype("float16"))


@pytest.mark.parametrize("turn_on", [auto, to_float])
@pytest.mark.parametrize("matmul", [ours.matmul, ours.Matmul()], ids=["function", "class"])
def test_a_product_runs_in_the_low_precision(run, turn_on, matmul):
    y = run(turn_on(Layer(matmul)))
    assert y.dtype == ms.float16
    assert_is_the_float16_product(y)


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_the_low_precision_can_be_bfloat16(run, turn_on):
    y = run(turn_on(Layer(ours.matmul), ms.bfloat16))
    assert y.dtype == ms.bfloat16
    assert_allclose(y.float().asnumpy(), X @ W, atol=0.1)


@pytest.mark.parametrize("level", ["O1", "O2", "O3", "white list"])
def test_a_class_follows_each_level_as_the_native_primitive_does(run, level):
    def mixed(matmul):
        if level == "white list":
            return ms.amp.custom_mixed_precision(Layer(matmul), white_list=ms.amp.get_white_list())
        return ms.amp.auto_mixed_precision(Layer(matmul), level)

    y = run(mixed(ours.Matmul()))
    assert y.dtype == run(mixed(ops.MatMul())).dtype == ms.float32
    assert_is_the_float16_product(y)


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_gradients_have_the_dtypes_of_the_uncast_tensors(run, turn_on):
    layer = turn_on(Layer(ours.matmul))
    grad_x, (grad_weight,) = run(ms.grad(layer, 0, layer.trainable_params()))
    assert grad_x.dtype == grad_weight.dtype == ms.float32
    ones = np.ones((4, 8))
    assert_array_equal(grad_x.asnumpy(), (ones @ rounded(W).T).astype("float16"))
    assert_array_equal(grad_weight.asnumpy(), (rounded(X).T @ ones).astype("float16"))


def of_plugins(x, weight):
    low = ours.amp.square(x)
    return low, ours.amp.exp(low + 12), *ours.amp.both(x, weight)


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_a_plugins_declarations_hold(run, turn_on):
    low, large, cast, kept = run(turn_on(Layer(of_plugins)), X / 4)
    assert (low.dtype, large.dtype) == (ms.float16, ms.float32)
    assert (cast.dtype, kept.dtype) == (ms.float16, ms.float32)
    # These are above float16's largest number, 65504.
    assert_allclose(large.asnumpy(), np.exp((X / 4) ** 2 + 12), rtol=0.01)


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_an_op_that_gives_a_number_is_cast_too(run, turn_on):
    assert run(turn_on(Calling(ours.amp.counted)))[0].dtype == ms.float16


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_attention_is_cast_and_a_loss_stays_in_float32(run, turn_on, request):
    dropout = 0.5 if DRAWS_IN_GRAPHS or "PyNative" in request.node.name else 0.0

    def attend_and_score(x, weight):
        q = x.reshape((1, 1, 4, 8))
        out, lse = ours.attention(q, q, q)
        dropped = ours.attention(q, q, q, dropout=dropout)[0]
        normed = ours.rms_norm(ours.matmul(x, weight), weight[0])[0]
        return out, lse, dropped, normed, ours.cross_entropy(normed, ops.arange(4))[0]

    found = run(turn_on(Layer(attend_and_score)))
    assert [y.dtype for y in found] == [ms.float16, ms.float32, ms.float16, ms.float16, ms.float32]
    logits = found[3].asnumpy().astype("float64")
    expected = np.log(np.exp(logits).sum(1)) - logits.diagonal()
    assert_allclose(found[4].asnumpy(), expected, rtol=1e-5)


def test_a_reference_and_its_gradient_keep_their_dtypes(run):
    """The level "auto" would cast the native product inside them."""
    layer = Layer(ours.amp.product)
    y, gradient = run(auto(Calling(ms.value_and_grad(layer))))
    assert_allclose(y.asnumpy(), X @ W, atol=1e-5)
    assert_allclose(gradient.asnumpy(), np.ones((4, 8)) @ W.T, atol=1e-5)


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_calls_outside_the_cell_are_not_cast(run, turn_on):
    mixed, weight = turn_on(Layer(ours.matmul)), ms.Tensor(W)

    def around(x):
        return ours.matmul(x, weight), mixed(x), ours.matmul(x, weight)

    assert [y.dtype for y in run(around)] == [ms.float32, ms.float16, ms.float32]


def test_a_float32_cell_inside_mixed_precision_is_not_cast(run):
    assert run(auto(Calling(Layer(ours.matmul).to_float(ms.float32)))).dtype == ms.float32


def test_without_mixed_precision_nothing_is_cast(run):
    run(to_float(Calling(ours.amp.exp)))
    assert run(ours.amp.exp, X.astype("float16")).dtype == ms.float16
    assert run(Layer(ours.matmul)).dtype == ms.float32


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_a_cell_that_catches_an_error_of_a_reference_stays_in_mixed_precision(turn_on):
    def recovering(x, weight):
        with pytest.raises(ZeroDivisionError):
            ours.amp.failing(x)
        return ours.matmul(x, weight)

    assert_is_the_float16_product(turn_on(Layer(recovering))(ms.Tensor(X)))
    assert Layer(ours.matmul)(ms.Tensor(X)).dtype == ms.float32


def test_float64_is_not_cast(run):
    assert run(auto(Calling(ours.amp.square)), X.astype("float64")).dtype == ms.float64


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_without_the_fast_path(turn_on, slow_path):
    assert_is_the_float16_product(turn_on(Layer(ours.matmul))(ms.Tensor(X)))


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_recomputation_repeats_the_casts(run, turn_on):
    layer = Layer(ours.matmul)
    layer.recompute()
    gradient = run(ms.grad(turn_on(Calling(layer))))
    assert_array_equal(gradient.asnumpy(), (np.ones((4, 8)) @ rounded(W).T).astype("float16"))


def test_the_trace_mode_records_the_casts(source_for_every_frame):
    layer = auto(Layer(ours.matmul))

    @ms.jit(capture_mode="trace")
    def call(x):
        return layer(x)

    call(ms.Tensor(X))
    assert_is_the_float16_product(call(ms.Tensor(X)))


@pytest.mark.parametrize("turn_on", [auto, to_float])
def test_a_saved_graph_keeps_its_dtypes(turn_on, request):
    ms.export(turn_on(Layer(ours.matmul)), ms.Tensor(X), file_name="low", file_format="MINDIR")
    ms.export(Layer(ours.matmul), ms.Tensor(X), file_name="full", file_format="MINDIR")
    ms.set_context(mode=ms.GRAPH_MODE)
    request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))
    assert_is_the_float16_product(nn.GraphCell(ms.load("low.mindir"))(ms.Tensor(X)))
    full = auto(Calling(nn.GraphCell(ms.load("full.mindir"))))(ms.Tensor(X))
    assert_allclose(full.asnumpy(), X @ W, atol=1e-5)
