"""Tests of MindSpore on Ascend that hold for the stand-in and for the real backend alike."""

import mindspore as ms
import numpy as np
import pytest

import unified_ops as uo
from unified_ops.core.plugins import extensions

NZ = 29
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


@pytest.mark.parametrize("nest", [lambda f: ms.jit(ms.grad(f)), lambda f: ms.grad(ms.jit(f))])
def test_an_effect_happens_once_under_a_gradient(harness, launched, nest):
    def loss(x):
        ours.on_npu.tell(x * 2, 5)
        return (x * x).sum()

    TOLD.clear()
    assert nest(loss)(on_device(harness, np.float32([3]))).item() == 6
    launched()
    assert TOLD == [(5, 6)]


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
