"""torch's own ops give on the real torch_npu, over the doubles, what they give on the CPU."""

import operator

import pytest
import torch
from torch.nn import functional as F

UNARY = """abs ceil cos erf exp expm1 floor log log10 log1p log2 nan_to_num neg reciprocal relu
    round rsqrt sigmoid sign sin sqrt tan tanh trunc tril triu logical_not"""
PREDICATES = "isfinite isinf isnan isneginf isposinf signbit"
BINARY = "add sub mul div floor_divide fmod remainder pow"
OPERATORS = "eq ne lt le gt ge and_ or_ xor lshift rshift"
REDUCTIONS = "sum mean amax amin argmax argmin prod all any logsumexp var std max min"

# `x` and `y` are floats of shape (4, 6), and `i` has integers from 0 to 3 in that shape.
EXPRESSIONS = """
torch.rsub(x, y, alpha=2), 3 - x, torch.add(x, y, alpha=-2), 2**x, 7 % (i + 1.5)
torch.add(torch.tensor(2.0), y), x * torch.tensor(2.0), x / torch.tensor(2.0)
torch.div(x, y, rounding_mode="trunc"), torch.div(i - 2, 2, rounding_mode="floor")
torch.div(i - 3, i + 1, rounding_mode="trunc"), i / 2, i * 0.5, i + x, (i > 1) + (i > 2)
x.clone().div_(y, rounding_mode="floor"), x.clone().div_(0.3, rounding_mode="trunc")
torch.add(z := x.clone(), y, out=z), x.round(decimals=1), torch.atan2(x, y), ~i, ~(i > 1)
x.lerp(y, 0.3), x.lerp(y, y), x.clone().lerp_(y, 0.3), x.clone().lerp_(y, y)
x.addcmul(x, y, value=2), x.addcdiv(x, y), x.clone().addcmul_(x, y), x.clone().addcdiv_(x, y)
x.maximum(y), x.minimum(y), x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp(y, y + 1)
x.clamp_min(0.2), x.clamp_max(0.2), x.clamp_min(y), x.clamp_max(y), x.clone().clamp_max_(0.1)
(x > 0).logical_and(y > 0), (x > 0).logical_or(y > 0), (x > 0).logical_xor(y > 0)
torch.where(x > 0, x, y[0]), torch.where(x > 0, 1, i), x.isclose(y, atol=1)
torch.tensor([x.equal(x + 0), x.equal(y)])
torch.zeros_like(x), torch.ones_like(i), torch.full_like(x, 2.5), x.clone().fill_(y[0, 0])
x.masked_fill(y > 0, 3), x.masked_fill(y[0] > 0, y[0, 0].detach()), torch.eye(2, 3, device=x.device)
torch.arange(1, 8, 3, device=x.device), torch.arange(0, 1, 0.25, device=x.device)
x.half(), x.bfloat16(), (x * 9).to(torch.int8), x.bool(), i.float(), x.T.contiguous()
torch.cat([x, y[:, :2]], 1), torch.cat([x, x.new_empty(0)]), torch.stack([x, y], -1)
x.flip(0, 1), x.roll(2, 1), x.roll(1), x.repeat(2, 1, 2), F.pad(x, (1, -2, 0, 3), value=5)
x.repeat_interleave(2), x.repeat_interleave(3, 1), x[1:, ::2] * 1
x.sum(), x.mean(), x.max(), x.min(), x.detach().prod(), x.argmax()
i.sum(), x[0, 0].sum(), x[:0].sum(0)
x.cumsum(1), i.cumsum(0), x.norm(), x.norm(1, 0), torch.linalg.vector_norm(x, torch.inf, 1)
*x.sort(0), *i.sort(dim=1, descending=True, stable=True), i.argsort(stable=True)
*x.topk(2), *x.topk(3, 0, largest=False)
x @ y.T, x.mm(y.T), x @ y[0], x[0] @ y[0], x[0].dot(y[1]), x.mv(y[0]), x[:, None] @ y.T
x[None].bmm(y.T[None]), x[0, :4].addmm(x, y.T, beta=2, alpha=3), F.linear(x, y, y[:, 0])
x[:, :4].baddbmm(x[None], y.T[None], alpha=0.5)
x.index_select(1, i[0]), x.gather(0, i), x.gather(1, i[:2]), F.embedding(i, x), F.one_hot(i, 5)
F.embedding(i, x, padding_idx=1, scale_grad_by_freq=True)
x[i[0]], x[:, i[0] - 2], x[i[0], i[1]], x.index_add(0, i[0, :4], y, alpha=2)
x.clone().index_fill_(1, i[0], 2), x.index_put((i[0, :4],), y, accumulate=True)
x.index_put((i[0, :1],), y[:1]), x.index_fill(0, i[0], 2)
x.scatter(0, i[:1], y[:1]), x.scatter(0, i[:1], 2.0), x.scatter_add(0, i, y)
x.detach().clone().scatter_(0, i[:1], 2.0), x.clone().index_copy_(0, i[0, :1], y[:1])
x.softmax(0), x.log_softmax(1), F.silu(x), F.gelu(x, approximate="tanh"), F.layer_norm(x, (6,))
F.cross_entropy(x, i[:, 0]), F.cross_entropy(x, i[:, 0], y[0].detach().abs(), ignore_index=2)
F.nll_loss(x, i[:, 0], reduction="none"), F.nll_loss(x, i[:, 0], reduction="sum")
F.mse_loss(x, y), F.mse_loss(x, y, reduction="none"), F.mse_loss(x, y, reduction="sum")
""".strip().splitlines()

FOREACH = (
    """
abs(a); neg(a); sqrt(a); reciprocal(a); norm(a); norm(a, 1); pow(a, 2); maximum(a, b)
add(a, b, alpha=2); add(a, 2); add(a, [2, 3]); sub(a, b, alpha=2); sub(a, 2); sub(a, [2, 3])
mul(a, b); mul(a, 2); mul(a, [2, 3]); div(a, b); div(a, 2); div(a, [2, 3])
lerp(a, b, 0.3); lerp(a, b, b); addcmul(a, b, b, 2); addcdiv(a, a, b, 2); addcmul(a, b, b, [2, 3])
mul_(a, 2); div_(a, [2, 3]); zero_(a); copy_(a, b)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


def inputs(device):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(2, 4, 6, generator=generator).to(device)
    i = torch.randint(4, (4, 6), generator=generator).to(device)
    return x.clone().requires_grad_(), y.clone().requires_grad_(), i


def assert_alike(function, launched, gradients=True):
    """The results, and the gradients of each that has any."""

    def run(device):
        x, y, i = inputs(device)
        with torch.set_grad_enabled(gradients):
            found = list(function(x, y, i))
        for result in [each for each in found if each.requires_grad]:
            weights = torch.arange(result.numel()).cos().view(result.shape).to(result)
            found += torch.autograd.grad(
                result, (x, y), weights, retain_graph=True, materialize_grads=True
            )
        return [each.detach().cpu() for each in found]

    torch.testing.assert_close(run("npu"), run("cpu"), equal_nan=True)
    assert launched()


@pytest.mark.parametrize("name", UNARY.split())
def test_a_function_of_one_tensor(launched, name):
    def forms(x, y, i):
        return getattr(x, name)(), getattr(x.detach().clone(), f"{name}_")()

    assert_alike(forms, launched)


@pytest.mark.parametrize("name", PREDICATES.split())
def test_a_predicate(launched, name):
    assert_alike(lambda x, y, i: [getattr((i - 1) / (i % 2) / (i != 1), name)()], launched)


@pytest.mark.parametrize("name", BINARY.split())
def test_arithmetic_with_a_tensor_or_a_number(launched, name):
    def forms(x, y, i):
        for other in (y[0], 2):
            yield getattr(x.abs(), name)(other)
            yield getattr(x.abs(), f"{name}_")(other)
        yield getattr(i - 2, name)(i + 1)

    assert_alike(forms, launched, gradients=False)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_an_operator_on_integers(launched, name):
    function = getattr(operator, name)
    assert_alike(lambda x, y, i: [function(i, i[0]), function(i, 2)], launched)


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_a_reduction(launched, name):
    def forms(x, y, i):
        x = i > 0 if name in ("all", "any") else x
        for found in (getattr(x, name)(0), getattr(x, name)(-1, keepdim=True)):
            yield from found if isinstance(found, tuple) else [found]

    assert_alike(forms, launched)


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_an_expression(launched, source):
    function = eval(f"lambda x, y, i: [{source}]", {"torch": torch, "F": F})
    assert_alike(function, launched, gradients="out=" not in source)


@pytest.mark.parametrize("source", FOREACH)
def test_a_function_of_lists(launched, source):
    def forms(x, y, i):
        a, b = [x.abs(), y[0].abs()], [y * 1, x[0] * 1]
        return [*(eval(f"torch._foreach_{source}", {"torch": torch, "a": a, "b": b}) or ()), *a]

    assert_alike(forms, launched, gradients=False)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "maximize": True}])
def test_fused_adamw(launched, options):
    def steps(x, y, i):
        fused = {"fused": x.device.type == "npu"}
        optimizer = torch.optim.AdamW([x], 0.1, (0.8, 0.5), weight_decay=0.3, **fused, **options)
        for scale in (4, -1, 0.5):
            x.grad = y * scale
            optimizer.step()
        return [x.clone()]

    assert_alike(steps, launched, gradients=False)
    assert "aclnnApplyAdamWV2" in {each.name for each in launched()}


def test_gradient_scaling_skips_a_step_that_overflows(launched):
    def steps(x, y, i):
        scaler = torch.amp.GradScaler(x.device.type, 8.0, growth_interval=2)
        optimizer = torch.optim.SGD([x], 0.1)
        for factor in (1, 1, torch.inf, 1):
            optimizer.zero_grad()
            scaler.scale((x * y * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            yield from (x.detach().clone(), torch.tensor(scaler.get_scale()))

    assert_alike(steps, launched)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda x: x.normal_(1, 2), 1, 4),
        (lambda x: x.uniform_(1, 7), 4, 3),
        (lambda x: x.random_(0, 5), 2, 2),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.16),
        (lambda x: x.bernoulli_(x * 0.2), 0.2, 0.16),
        (lambda x: F.dropout(x, 0.2), 1, 0.25),
        (lambda x: torch.randperm(len(x), device=x.device) / len(x), 1 / 2, 1 / 12),
    ],
    ids=["normal", "uniform", "integers", "bernoulli", "chances", "dropout", "permutation"],
)
def test_a_draw_has_its_moments_and_follows_the_seed(draw, mean, variance):
    def drawn():
        return draw(torch.ones(20_000, device="npu")).cpu()

    torch.manual_seed(1)
    first, second = drawn(), drawn()
    torch.manual_seed(1)
    assert drawn().equal(first) and not second.equal(first)
    assert (first.mean(), first.var()) == pytest.approx((mean, variance), rel=0.06)


def test_a_result_whose_size_depends_on_the_data():
    x = torch.tensor([[0.0, 2, 0], [3, 0, 4]], device="npu")
    assert x.nonzero().tolist() == [[0, 1], [1, 0], [1, 2]]
    assert x.masked_select(x[0] == 0).tolist() == [0, 0, 3, 4]
    assert x.masked_scatter(x > 2, x[1] + 5).tolist() == [[0, 2, 0], [8, 0, 5]]


def test_a_function_that_is_not_simulated_fails_by_name():
    with pytest.raises(RuntimeError, match="aclnnTrace is not simulated"):
        torch.ones(3, 3, device="npu").trace()


def test_a_graph_break_may_wait_for_the_simulator():
    @torch.compile(backend="aot_eager")
    def doubled_if_positive(x):
        return x * 2 if x.sum() > 0 else x

    assert doubled_if_positive(torch.ones(2, device="npu")).tolist() == [2, 2]
