"""Tests of MindSpore on Ascend that hold for the stand-in and for the real backend alike."""

import mindspore as ms
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import unified_ops as uo
from unified_ops.core.plugins import extensions

ND, NZ = 2, 29
ours = uo.mindspore
MODES = pytest.mark.parametrize("mode", [lambda f: f, ms.jit], ids=["PyNative", "jit"])


def _retiled(x, tiled):
    return uo.TensorSpec(x.shape, x.dtype, format="FRACTAL_NZ" if tiled else 0)


def _define(schema, kernel, infer=lambda x: x, **options):
    uo.register(uo.op(f"on_npu::{schema}", ascend=kernel, **options)(infer))


def _retile(**options):
    return uo.Aclnn("aclnnMindRetile", lambda x, out: (x, out), **options)


for _name, _options in {
    "retile": {"formats": {"x": NZ}},
    "from_plain": {},
    "from_tiles": {"formats": {"x": NZ}, "when": lambda x: x.format == NZ},
}.items():
    _define(f"{_name}(Tensor x, bool tiled) -> Tensor", _retile(**_options), _retiled)
_define(
    "double_(Tensor(a!) x) -> ()",
    uo.Aclnn("aclnnMindDouble", formats={"x": NZ}, views=["x"]),
    lambda: None,
    nondifferentiable=["x"],
)
_define("keep(Tensor x, Tensor lengths) -> Tensor", uo.Aclnn("aclnnMindKeep"), host=["lengths"])
_define("keep_first(Tensor x, SymInt[] lengths) -> Tensor", uo.Aclnn("aclnnMindKeep"))
_define(
    "tell(Tensor x, int tag) -> ()",
    uo.Aclnn("aclnnMindTell", lambda x, tag: (x, tag, uo.Aclnn.scratch(x.shape, x.dtype))),
    lambda: None,
    effect=True,
)
_define(
    "step_(Tensor(a!)[] params, Tensor(b!)[] first, Tensor(c!)[] second, Tensor[] grads, float lr)"
    " -> ()",
    uo.Aclnn("aclnnMindStep"),
    lambda: None,
    nondifferentiable=["params", "first", "second"],
)


@pytest.fixture
def harness(simulator):
    tiles = {"x": NZ, "out": NZ}

    @simulator.operator("aclnnMindRetile", "const aclTensor* x, aclTensor* out", formats=tiles)
    def _(x, out):
        out[...] = x

    options = {"inplace": ["x"], "strided": ["x"], "formats": {"x": NZ}}

    @simulator.operator("aclnnMindDouble", "aclTensor* x", **options)
    def _(x):
        x[...] = 2 * x

    @simulator.operator("aclnnMindKeep", "const aclTensor* x, const aclIntArray* n, aclTensor* out")
    def _(x, n, out):
        out[...] = x * (np.arange(x.shape[1]) < np.array(n)[:, None])

    @simulator.operator("aclnnMindTell", "const aclTensor* x, int64_t tag, aclTensor* out")
    def _(x, tag, out):
        out[...] = x
        TOLD.append((tag, x.item()))

    lists = "".join(f"aclTensorList* {name}, " for name in "pmv")

    @simulator.operator(
        "aclnnMindStep", f"{lists}const aclTensorList* g, double lr", inplace=[*"pmv"]
    )
    def _(params, first, second, grads, lr):
        for p, m, v, g in zip(params, first, second, grads, strict=True):
            m[...], v[...] = m + g, v + g * g
            p[...] = p - lr * m

    return extensions.load_adapter("mindspore").harness("npu")


TOLD = []


def on_device(harness, array):
    array = np.asarray(array)
    return harness.tensor(array, array.dtype.name)


def counted(*shape, dtype="float16"):
    return (np.arange(np.prod(shape)) % 61).reshape(shape).astype(dtype)


def given(launch, name):
    tensor = launch.arguments[name]
    return tensor.format, tensor.storage_shape


@MODES
@pytest.mark.parametrize(
    ("dtype", "tiles"), [("float16", (2, 3, 2, 16, 16)), ("int8", (2, 2, 2, 16, 32))]
)
def test_a_tensor_goes_to_tiles_and_back(harness, launched, mode, dtype, tiles):
    def there(x):
        return ours.on_npu.retile(x, True)

    def back(x):
        return ours.on_npu.from_tiles(x, False)

    def both(x):
        return back(there(x))

    x = counted(2, 17, 40, dtype=dtype)
    tiled = mode(there)(on_device(harness, x))
    for plain in (mode(back)(tiled), mode(both)(on_device(harness, x))):
        assert_array_equal(plain.asnumpy(), x)
    first, second, third, fourth = (each for each in launched() if "Retile" in each.name)
    for launch, name in ((first, "out"), (second, "x"), (third, "out"), (fourth, "x")):
        assert given(launch, name) == (NZ, tiles)
    assert_array_equal(harness.array(tiled), x)


def test_tiles_go_transposed_but_not_in_part(harness, launched):
    x = counted(17, 40)
    tiled = ours.on_npu.retile(on_device(harness, x), True)
    assert_array_equal(ours.on_npu.retile(tiled.swapaxes(0, 1), False).asnumpy(), x.T)
    seen = launched()[-1].arguments["x"]
    assert (seen.format, seen.strides) == (NZ, (1, 40))
    assert_array_equal(ours.on_npu.from_plain(tiled.swapaxes(0, 1), False).asnumpy(), x.T)
    for part in (tiled.narrow(0, 1, 8), tiled.view(40, 17)):
        with pytest.raises(ValueError, match=r"on_npu::retile: .*part or a reshape"):
            ours.on_npu.retile(part, False)


def test_tiles_that_a_kernel_does_not_take_are_converted_or_refused(harness):
    def magnitude(x):
        return ours.abs(x)

    x = counted(17, 40)
    tiled = ours.on_npu.retile(on_device(harness, -x), True)
    assert_array_equal(magnitude(tiled).asnumpy(), x)
    with pytest.raises(NotImplementedError, match="add_: 'x' is in FRACTAL_NZ"):
        ours.add_(tiled, on_device(harness, x))
    with pytest.raises(RuntimeError, match="abs: 'x' has a private format"):
        ms.jit(magnitude)(tiled).asnumpy()


@MODES
def test_tiles_are_written_where_they_lie(harness, launched, mode):
    def double(x):
        ours.on_npu.double_(x)
        return 0

    tiled = ours.on_npu.retile(on_device(harness, counted(17, 40)), True)
    mode(double)(tiled)
    assert_array_equal(harness.array(tiled), 2 * counted(17, 40))
    made, written = launched()[:2]
    assert written.arguments["x"].address == made.arguments["out"].address


@MODES
@pytest.mark.parametrize("name", ["keep", "keep_first"])
def test_lengths_are_read_on_every_call(harness, mode, name):
    function = getattr(ours.on_npu, name)

    def keep(x, lengths):
        return function(x, lengths)

    run, x = mode(keep), on_device(harness, np.ones((2, 3), "float32"))
    lengths = [ms.Tensor([1, 2]), ms.Tensor([3, 0]), on_device(harness, [2, 2])]
    results = [run(x, each) for each in lengths]
    assert [each.asnumpy().sum(1).tolist() for each in results] == [[1, 2], [3, 0], [2, 2]]


def test_effects_are_kept_apart_and_in_order(harness, launched):
    @ms.jit
    def step(x):
        y = x * 2
        ours.on_npu.tell(y, 2)
        ours.on_npu.tell(y, 2)
        ours.add_(y, x)
        ours.on_npu.tell(y, 1)
        return x + 1

    TOLD.clear()
    assert step(on_device(harness, np.float32([1]))).item() == 2
    launched()
    assert TOLD == [(2, 2), (2, 2), (1, 3)]


@pytest.mark.slow
def test_a_step_over_a_hundred_parameters_is_one_launch(harness, launched):
    params, first, second = (
        ms.ParameterTuple(ms.Parameter(np.float32([i, i]), f"{name}{i}") for i in range(100))
        for name in "pmv"
    )

    @ms.jit
    def step(grads, rate):
        ours.on_npu.step_(params, first, second, grads, rate)
        return rate

    grads = ms.mutable(tuple(on_device(harness, np.float32([1, 1])) for _ in range(100)))
    for rate in (1.0, 2.0):
        step(grads, ms.Tensor(rate)).asnumpy()
    assert [each.name for each in launched()] == ["aclnnMindStep"] * 2
    found = [[each.asnumpy()[0] for each in group] for group in (params, first, second)]
    assert found == [[-5 - 2 * i for i in range(100)], *[[i + 2 for i in range(100)]] * 2]


def test_a_graph_draws_and_selects_as_pynative_mode_does(harness):
    def loss(x):
        y = ours.dropout(x)[0]
        chosen = ours.masked_select(y, y > 1)
        return (chosen * chosen).sum()

    x, found = on_device(harness, np.ones(64, "float32")), []
    for run in (ms.grad(loss), ms.jit(ms.grad(loss)), ms.grad(ms.jit(loss))):
        ms.manual_seed(4)
        found.append([run(x).tolist() for _ in range(2)])
    assert found[0] == found[1] == found[2]
    assert found[0][0] != found[0][1] and set(found[0][0]) == {0, 8}
