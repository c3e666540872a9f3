"""Under `paddle.amp.auto_cast`, our ops get the dtypes that Paddle's own ops get."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.amp.auto_cast import amp_global_state
from paddle.distributed.fleet.utils import recompute
from paddle.incubate import _npu_identity as in_format
from paddle.jit.sot.infer_meta import InferMetaCache
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.nn import functional
from paddle.static import InputSpec
from support.paddle_modes import eager, modes, whole

import unified_ops as uo

ours = uo.paddle
# float16 rounds this to 1, so a result shows the precision in which it was computed.
FINE = 1 + 2**-12


@uo.op(
    "paddle_amp::scaled(Tensor x, Tensor scale, Tensor other) -> (Tensor a, Tensor b, Tensor c)",
    autocast={"x": "low", "scale": "float32"},
)
def scaled(x, scale, other):
    return x, scale, other


@scaled.reference
def _(xp, x, scale, other):
    return x * 2, scale * 2, other * 2


@uo.op("paddle_amp::gram(Tensor x) -> Tensor")
def gram(x):
    """It declares nothing, but its reference and its backward call a native matmul."""
    return x


@gram.reference
def _(xp, x):
    return x @ x


@gram.backward
def _(xp, grad_out, x):
    return grad_out @ x + x @ grad_out


uo.register([scaled, gram])


@pytest.fixture(autouse=True)
def on_the_npu():
    before = paddle.get_device()
    paddle.set_device("npu")
    # SOT caches by code object, and does not notice that AMP's settings have changed.
    OpcodeExecutorCache().clear()
    InferMetaCache().clear()
    with paddle.amp.auto_cast():  # A GradScaler turns itself off if the last dtype was bfloat16.
        pass
    with min_graph_size_guard(0), strict_mode_guard(True):
        yield
    paddle.set_device(before)


def leaves(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    tensors = [paddle.to_tensor(rng.normal(size=each), "float32").astype(dtype) for each in shapes]
    for each in tensors:
        each.stop_gradient = False
    return tensors


def array(tensor):
    return tensor.astype("float32").numpy()


@modes
@pytest.mark.parametrize(
    ("options", "given", "dtype"),
    [
        ({}, "float32", "float16"),
        ({"dtype": "bfloat16"}, "float32", "bfloat16"),
        ({"level": "OD"}, "float32", "float16"),
        ({"level": "O2", "use_promote": False}, "float32", "float16"),
        ({"custom_black_list": {"matmul_v2"}}, "float16", "float32"),
        ({"enable": False}, "float32", "float32"),
        ({}, "float64", "float64"),
    ],
    ids=["O1", "bfloat16", "OD", "O2", "black list", "off", "float64"],
)
@pytest.mark.filterwarnings("ignore:matmul. no kernel")
def test_matmul_follows_the_native_one(mode, options, given, dtype):
    def both(x, weight, twin_x, twin_weight):
        return ours.matmul(x, weight), paddle.matmul(twin_x, twin_weight)

    inputs, twins = (leaves((4, 16), (16, 8), dtype=given) for _ in range(2))
    with paddle.amp.auto_cast(**options):
        found, expected = mode(both)(*inputs, *twins)
    paddle.autograd.backward([found, expected])
    assert found.dtype == expected.dtype == getattr(paddle, dtype)
    assert_allclose(array(found), array(expected), rtol=1e-5, atol=1e-5)
    for x, twin in zip(inputs, twins, strict=True):
        assert x.grad.dtype == twin.grad.dtype == getattr(paddle, given)
        assert_allclose(array(x.grad), array(twin.grad), rtol=1e-5, atol=1e-5)


def test_aclnn_gets_the_low_precision_with_no_gradient_too(launched):
    with paddle.amp.auto_cast(), paddle.no_grad(), uo.trace() as calls:
        y = ours.matmul(paddle.full([1, 1], FINE), paddle.ones([1, 1]))
    assert (y.dtype, y.item()) == (paddle.float16, 1)
    assert [each.name for each in launched()] == ["aclnnMatmul"]
    assert [each.op for each in calls] == ["matmul"]


@modes
@pytest.mark.parametrize(
    ("white", "black", "dtypes"),
    [
        ([], ["unified_ops::matmul"], ["float32", "float16", "float16"]),
        ([], ["paddle_amp::scaled"], ["float16", "float32", "float16"]),
        (["unified_ops::matmul"], ["matmul_v2"], ["float16", "float32", "float32"]),
    ],
    ids=["ours", "a plugin's", "all but ours"],
)
def test_a_custom_list_can_name_one_of_our_ops(mode, white, black, dtypes):
    def three(x):
        return ours.matmul(x, x), ours.paddle_amp.scaled(x, x, x)[0], paddle.matmul(x, x)

    with paddle.amp.auto_cast(custom_white_list=white, custom_black_list=black):
        found = mode(three)(paddle.ones([2, 2]))
    assert [each.dtype for each in found] == [getattr(paddle, each) for each in dtypes]


@modes
def test_a_plugin_declares_a_precision_for_each_argument(mode):
    def call(x, scale, other):
        return ours.paddle_amp.scaled(x, scale, other)

    x, other = (paddle.to_tensor([FINE], stop_gradient=False) for _ in range(2))
    scale = paddle.to_tensor([3], "float16", stop_gradient=False)
    with paddle.amp.auto_cast(level="O2", use_promote=False):
        found = mode(call)(x, scale, other)
    paddle.autograd.backward(list(found))
    assert [y.dtype for y in found] == [paddle.float16, paddle.float32, paddle.float32]
    assert [y.item() for y in found] == [2, 6, 2 * FINE]
    assert [(each.grad.dtype, each.grad.item()) for each in (x, scale, other)] == [
        (each.dtype, 2) for each in (x, scale, other)
    ]


def test_a_kernel_gets_the_casts_when_its_inputs_share_one_dtype(simulator):
    @simulator.operator("aclnnPaddleAmpCopy", "const aclTensor* x, aclTensor* out")
    def _(x, out):
        out[...] = x

    kernel = uo.Aclnn("aclnnPaddleAmpCopy")
    for name in "low", "float32":
        schema = f"paddle_amp::to_{name}(Tensor x) -> Tensor"
        uo.register(uo.op(schema, ascend=kernel, autocast=name)(lambda x: x))
    for dtype in "float16", "bfloat16", "float32":
        x = paddle.ones([1], dtype)
        with paddle.amp.auto_cast():
            assert ours.paddle_amp.to_low(x).dtype == paddle.float16
            assert ours.paddle_amp.to_float32(x).dtype == paddle.float32
        assert ours.paddle_amp.to_low(x).dtype == ours.paddle_amp.to_float32(x).dtype == x.dtype


@modes
def test_auto_cast_inside_a_compiled_function(mode):
    def products(x):
        with paddle.amp.auto_cast():
            inside = ours.matmul(x, x)
        return inside, ours.matmul(x, x)

    with strict_mode_guard(False):
        found = mode(products)(paddle.full([1, 1], FINE))
    assert [y.item() for y in found] == [1, np.float32(FINE * FINE)]


@modes
def test_amp_does_not_reach_a_reference_or_a_backward(mode):
    def call(x):
        return ours.paddle_amp.gram(x)

    x = paddle.to_tensor([[FINE]], stop_gradient=False)
    with paddle.amp.auto_cast(dtype="bfloat16"):
        y = mode(call)(x)
        y.backward()
        assert paddle.get_autocast_dtype() == "bfloat16"
    assert (y.item(), x.grad.item()) == (np.float32(FINE * FINE), 2 * FINE)
    # GradScaler reads the dtype of the last `auto_cast`, and does not scale bfloat16.
    assert amp_global_state().amp_dtype == "bfloat16"


@modes
@pytest.mark.parametrize("options", [{"level": "O2", "use_promote": False}, {"level": "OD"}])
@pytest.mark.parametrize(("dtype", "value"), [("float32", FINE), ("float16", 1)])
def test_amp_does_not_reach_the_copies_around_a_write(mode, options, dtype, value):
    def call(x, y):
        h = ours.abs(x)
        ours.add_(h, y)
        return ours.mul(h, h)

    x, y = (paddle.to_tensor([value], dtype, stop_gradient=False) for _ in range(2))
    with paddle.amp.auto_cast(**options), strict_mode_guard(False):
        found = mode(call)(x, y)
    found.backward()
    assert (found.dtype, found.item()) == (x.dtype, np.float32(4 * value * value))
    assert x.grad.item() == y.grad.item() == 4 * value


@modes
def test_a_norm_and_a_loss_keep_their_accuracy(mode):
    def model(x, gamma, target):
        normed, rstd = ours.rms_norm(x, gamma)
        return normed, rstd, ours.cross_entropy(x, target)[0]

    # The squares overflow float16, and float16 would round the loss of 600.3133 to 600.5.
    x, target = paddle.to_tensor([[100, 700, 699]], "float16"), paddle.to_tensor([0])
    with paddle.amp.auto_cast(level="O2"):
        normed, rstd, loss = mode(model)(x, paddle.ones([3]), target)
    assert [y.dtype for y in (normed, rstd, loss)] == [paddle.float16, *[paddle.float32] * 2]
    assert_allclose(rstd.item(), ((100**2 + 700**2 + 699**2) / 3) ** -0.5, rtol=1e-6)
    assert_allclose(loss.item(), 600 + np.log1p(np.exp(-1)), rtol=1e-6)


class Block(paddle.nn.Layer):
    def __init__(self, is_ours):
        super().__init__()
        self.is_ours, self.weights = is_ours, paddle.nn.ParameterList()
        for values in leaves((16, 16), (16, 16), (16, 16), (12, 16)):
            start = paddle.nn.initializer.Assign(values.numpy() / 4)
            self.weights.append(self.create_parameter(values.shape, default_initializer=start))

    def forward(self, x, target):
        head, product = self.weights[3], ours.matmul if self.is_ours else paddle.matmul
        q, k, v = (product(x, self.weights[i]).reshape([1, 1, 6, 16]) for i in range(3))
        if self.is_ours:
            mixed = ours.attention(q, k, v)[0].reshape([6, 16])
            return ours.linear_cross_entropy(mixed, head, target)[0].mean(), mixed
        mixed = (functional.softmax(paddle.matmul(q, k, transpose_y=True) / 4) @ v).reshape([6, 16])
        logits = paddle.matmul(mixed, head, transpose_y=True).astype("float32")
        return functional.cross_entropy(logits, target), mixed


def trained(block, mode, level):
    optimizer = paddle.optimizer.SGD(0.5, block.parameters())
    if level == "O2":
        block, optimizer = paddle.amp.decorate(block, optimizer, level)
    scaler, forward, losses = paddle.amp.GradScaler(init_loss_scaling=256), mode(block), []
    x = leaves((6, 16))[0].detach()
    for _ in range(4):
        with paddle.amp.auto_cast(level=level):
            loss, mixed = forward(x, paddle.arange(6))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert (loss.dtype, mixed.dtype) == (paddle.float32, paddle.float16)
    return losses


@modes
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_products_attention_and_the_fused_loss_train_like_native_ops(mode, level):
    expected = trained(Block(is_ours=False), eager, level)
    assert expected[-1] < 0.8 * expected[0]
    with strict_mode_guard(False):
        assert_allclose(trained(Block(is_ours=True), mode, level), expected, rtol=3e-3)


def test_recomputation_casts_as_the_forward_did():
    x = paddle.to_tensor([[FINE]], stop_gradient=False)
    with paddle.amp.auto_cast():
        y = recompute(lambda x: ours.matmul(x, x), x)
    y.backward()
    assert (y.dtype, x.grad.item()) == (paddle.float16, 2)


def test_cpu_tensors_are_not_cast():
    x = paddle.to_tensor([[FINE]], place="cpu")
    with paddle.amp.auto_cast():
        found = ours.matmul(x, x), ours.paddle_amp.scaled(x, x, x)[0], paddle.matmul(x, x)
    assert [each.dtype for each in found] == [paddle.float32] * 3


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.filterwarnings("ignore:matmul. no kernel")
def test_a_weight_in_a_private_format(dtype):
    weight = np.arange(32 * 16).reshape(32, 16) % 7
    tiled = in_format(paddle.to_tensor(weight, dtype), 29)
    with paddle.amp.auto_cast():
        y = ours.matmul(paddle.ones([2, 32]), tiled)
    assert y.dtype == paddle.float16
    assert_array_equal(y.numpy(), np.ones((2, 32)) @ weight)


@pytest.mark.parametrize("saved_with_amp", [False, True])
def test_a_saved_model_keeps_its_dtypes(saved_with_amp):
    def square(x):
        return ours.matmul(x, x)

    with paddle.amp.auto_cast(enable=saved_with_amp):
        paddle.jit.save(whole(square), "model", [InputSpec([1, 1])])
    with paddle.amp.auto_cast(enable=not saved_with_amp):
        y = paddle.jit.load("model")(paddle.full([1, 1], FINE))
    expected = (paddle.float16, 1) if saved_with_amp else (paddle.float32, np.float32(FINE * FINE))
    assert (y.dtype, y.item()) == expected
