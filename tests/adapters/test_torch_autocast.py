"""Our ops under `torch.autocast`, beside torch's own."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import unified_ops as uo
import unified_ops.torch as ops


def define(name, **options):
    op = uo.op(f"amp::{name}(Tensor x, Tensor y, float gain=1.0) -> Tensor", **options)(lambda x: x)
    op.reference(lambda xp, x, y, gain: x @ y * gain)
    uo.register(op, replace=True)
    return getattr(ops.amp, name)


def in_mode(mode, function):
    if mode == "eager":
        return function
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def with_gradients(function, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = function(*leaves)
    return y, *torch.autograd.grad(y.float().square().sum(), leaves)


def block(linear, attend, norm, low):
    def run(x, weight, gamma):
        with torch.autocast("cpu", low):
            normed = norm(x, gamma)
            return attend(linear(normed, weight), normed, x)

    return run


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_products_and_attention_run_in_the_low_precision(mode, low):
    torch.manual_seed(0)
    inputs = torch.randn(1, 2, 5, 8), torch.randn(8, 8) / 4, torch.rand(8) + 0.5
    ours = block(
        lambda x, weight: ops.matmul(x, weight, transpose=True),
        lambda q, k, v: ops.attention(q, k, v)[0],
        lambda x, gamma: ops.rms_norm(x, gamma)[0],
        low,
    )
    native = block(
        F.linear, F.scaled_dot_product_attention, lambda x, g: F.rms_norm(x, (8,), g, 1e-6), low
    )
    found, expected = with_gradients(in_mode(mode, ours), *inputs), with_gradients(native, *inputs)
    assert found[0].dtype == low
    tolerance = 8 * torch.finfo(low).eps
    assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_norms_and_losses_keep_their_accuracy():
    x, gamma, target = torch.randn(4, 300), torch.rand(300), torch.arange(4)
    with torch.autocast("cpu"):
        assert_close(ops.rms_norm(x, gamma)[0], F.rms_norm(x, (300,), gamma, 1e-6))
        loss = ops.cross_entropy(x.bfloat16(), target)[0]
        assert_close(loss, F.cross_entropy(x.bfloat16(), target, reduction="none"))


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("option", "given", "expected"),
    [
        ("low", torch.float32, torch.bfloat16),
        ("low", torch.float16, torch.bfloat16),
        ("low", torch.float64, torch.float64),
        ("float32", torch.bfloat16, torch.float32),
        ({"y": "low"}, torch.float32, torch.float32),
        (None, torch.float32, torch.float32),
    ],
)
def test_a_plugin_declares_its_precision(mode, option, given, expected):
    product = define("declared", autocast=option)
    x = torch.full((1, 1), 1 + 2**-9, dtype=torch.float64).to(given)

    def run(x, gain):
        with torch.autocast("cpu"):
            return product(x, x), product(x, x, gain)

    y = x.bfloat16() if isinstance(option, dict) else x.to(expected)
    wanted = x.to(expected) * y
    assert_close(in_mode(mode, run)(x, torch.tensor(2.0)), (wanted, 2 * wanted), rtol=0, atol=0)
    assert product(x, x).dtype == given


def test_a_cache_is_never_cast():
    q, cache = torch.randn(1, 2, 8), torch.randn(1, 4, 2, 8)
    table = torch.zeros(1, 1, dtype=torch.int32)
    with torch.autocast("cpu"):
        for dtype in torch.float32, torch.bfloat16, torch.float16:
            kept = cache.to(dtype)
            assert ops.paged_attention(q, kept, kept, table, [0, 1], [3])[0].dtype == dtype


def test_a_backward_that_runs_under_autocast_keeps_its_dtypes():
    x = torch.ones(1, 1, requires_grad=True)
    y = ops.matmul(x, torch.full((1, 1), 1 + 2**-10))  # bfloat16 would round it to 1.
    with torch.autocast("cpu"):
        y.backward()
    assert x.grad.item() == 1 + 2**-10


@pytest.mark.parametrize(
    ("before", "dtype"), [(None, torch.float32), ("low", torch.bfloat16)], ids=["older", "same"]
)
def test_an_exported_graph_keeps_its_dtypes(before, dtype):
    if before and torch.__version__ < "2.7":
        pytest.skip("an autocast block that torch 2.6 has exported runs our ops uncast")
    product = define("saved", autocast=before)

    class Model(torch.nn.Module):
        def forward(self, x):
            with torch.autocast("cpu"):
                return product(x, x).to(torch.float64)

    x, file = torch.full((1, 1), 1 + 2**-10), io.BytesIO()
    torch.export.save(torch.export.export(Model(), (x,)), file)
    define("saved", autocast="low")
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    for program in loaded, loaded.run_decompositions():
        assert program.module()(x).item() == x.to(dtype).square().item()


def test_an_exported_graph_follows_its_callers_autocast_as_native_ops_do():
    class Model(torch.nn.Module):
        def forward(self, x):
            return ops.matmul(x, x), x @ x

    x = torch.ones(2, 2)
    module = torch.export.export(Model(), (x,)).module()
    with torch.autocast("cpu"):
        assert [y.dtype for y in module(x)] == [torch.bfloat16] * 2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("half", "takes 'low' or 'float32'.*'half'"),
        ({"z": "low"}, r"names \['z'\]"),
        ({"x": "low"}, "cannot cast 'x', which is written"),
    ],
)
def test_a_wrong_declaration_is_refused(option, message):
    with pytest.raises(ValueError, match=f"amp::bad: autocast= {message}"):
        uo.op("amp::bad(Tensor(a!) x, Tensor y) -> ()", autocast=option)(lambda: None)
