"""Effects, random ops, sizes from data and the other forms, beside torch's own transforms."""

import contextlib

import pytest
import torch
from support import ROOT, forms, run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import unified_ops as uo

forms.register()
ours = uo.torch
INDUCTOR = pytest.param("inductor", marks=pytest.mark.slow)
BACKENDS = ["aot_eager", INDUCTOR]
MODES = ["eager", *BACKENDS]
SEEN = []


def define(schema, infer, function, **options):
    """An op whose kernel is in Python."""
    return uo.op(f"in_torch::{schema}", cpu=uo.Python(function), **options)(infer)


def _bump(x, tag):
    SEEN.append(tag)
    x += 1


def _sent(x, tag):
    SEEN.append(tag)
    return x


def _squared(x):
    SEEN.append((type(x), x.dtype))
    return torch.from_numpy(x.detach().numpy() ** 2)  # No compiler can trace this.


def _halve(x):
    total = float(x.sum())
    x /= 2
    return total


squared = define("squared(Tensor x) -> Tensor", lambda x: x, _squared)
squared.backward(lambda xp, grad_out, x: 2 * x * grad_out)
sent = define("sent(Tensor x, int tag) -> Tensor", lambda x: x, _sent, effect=True)
sent.backward(lambda xp, grad_out, tag: xp.ops.sent(grad_out, -tag))
uo.register(
    [
        squared,
        sent,
        define("bump_(Tensor(a!) x, int tag) -> ()", lambda: None, _bump, effect=True),
        define("halve_(Tensor(a!) x) -> float", lambda: (None,), _halve),
        define("same(Tensor x) -> (Tensor, Tensor)", lambda x: (x, x), lambda x: (x, x)),
        define("short(Tensor x) -> Tensor", lambda x: x, lambda x: x[1:]),
        define("stray(Tensor x) -> Tensor", lambda x: x, lambda x: x.to("meta")),
        define("width(Tensor x) -> int", lambda x: x.shape[-1], lambda x: x.shape[-1]),
        define(
            "codes(Tensor x, int[] kinds) -> Tensor",
            lambda kinds: uo.TensorSpec((len(kinds),), "int64"),
            lambda kinds: torch.tensor(kinds),
        ),
    ]
)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    SEEN.clear()


def in_mode(function, mode, **options):
    if mode == "eager":
        return function
    return torch.compile(function, backend=mode, fullgraph=True, **options)


@contextlib.contextmanager
def sizes_from_data():
    """Older releases of torch need these for their own ops too."""
    flags = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(flags):
        yield


def exported(function, *inputs, **options):
    module = torch.nn.Module()
    module.forward = function
    return torch.export.export(module, inputs, **options)


def tags_in(path):
    return [int(line.split()[0]) for line in path.read_text().splitlines()]


def test_torch_has_each_op_under_its_declared_schema():
    assert str(torch.ops.unified_ops.dropout.default._schema) == (
        "unified_ops::dropout(Tensor x, float p=0.5, Generator? generator=None) "
        "-> (Tensor y, Tensor mask)"
    )
    x = torch.tensor([1.0, -2.0, 4.0])
    assert torch.ops.forms.summary(x)[1:] == (1, 2, 3.0, True)
    found = torch.ops.forms.ramp(3, 2.0, layout=torch.strided, device="cpu")
    assert found.tolist() == [0, 2, 4]
    assert torch.equal(torch.ops.unified_ops.dropout(x, 0.0)[0], x)


def two_draws(x):
    return ours.dropout(x)[0] + 2 * ours.dropout(x)[0]


@pytest.mark.parametrize("mode", MODES)
def test_each_call_draws_afresh_and_a_seed_repeats_them(mode):
    function, x = in_mode(two_draws, mode), torch.ones(400, requires_grad=True)
    function(x)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first)
    assert not torch.equal(first, second)
    assert set(first.tolist()) == {0, 2, 4, 6}  # One mask for both would give only 0 and 6.
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_given_generator_is_the_only_one_that_moves():
    x, before = torch.ones(400), torch.get_rng_state()
    generators = [torch.Generator().manual_seed(seed) for seed in (3, 3, 4)]
    first, again, other = (ours.dropout(x, 0.5, each)[0] for each in generators)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(first, torch.ops.unified_ops.dropout(x, 0.5, generators[0])[0])
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(TypeError, match=r"dropout: 'generator' must be a torch\.Generator"):
        ours.dropout(x, 0.5, 3)


def test_a_given_generator_works_in_compiled_code():
    x, generator = torch.ones(400), torch.Generator().manual_seed(3)
    compiled = torch.compile(lambda x: ours.dropout(x + 1, 0.5, generator)[0], backend="aot_eager")
    found = [compiled(x) for _ in range(2)]
    generator.manual_seed(3)
    assert_close(found, [ours.dropout(x + 1, 0.5, generator)[0] for _ in range(2)])
    assert not torch.equal(*found)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_the_same_draw(mode, reentrant):
    def body(x):
        return x * ours.dropout(x)[0]

    function = in_mode(lambda x: checkpoint(body, x, use_reentrant=reentrant), mode)
    x = torch.ones(400, requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 2}
    assert torch.equal(x.grad, 2 * y)


def test_a_memory_budget_never_repeats_a_draw_or_an_effect(tmp_path):
    x = torch.ones(400, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.01):
        y = in_mode(lambda x: x * ours.dropout(x)[0], "aot_eager")(x)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * y)
        with pytest.raises(Exception, match="logged: with activation_memory_budget"):
            in_mode(lambda x: ours.forms.logged(x, "log", 0), "aot_eager")(x)
    with (
        torch._functorch.config.patch(activation_memory_budget=0),
        pytest.raises(Exception, match="dropout: with activation_memory_budget=0"),
    ):
        in_mode(two_draws, "aot_eager")(x)


@pytest.mark.parametrize("dropout", [ours.dropout, torch.ops.unified_ops.dropout])
def test_vmap_follows_its_randomness(dropout):
    x = torch.ones(3, 400)
    same = torch.vmap(dropout, randomness="same")(x)[0]
    assert len(same.unique(dim=0)) == 1
    for function in (dropout, lambda _: dropout(x[0])):
        assert len(torch.vmap(function, randomness="different")(x)[0].unique(dim=0)) == 3
    with pytest.raises(RuntimeError, match="dropout: vmap: called random operation"):
        torch.vmap(dropout)(x)


def test_vmap_refuses_what_it_cannot_stack():
    x = torch.ones(3, 4)
    for function, problem in (
        (lambda x: ours.masked_select(x, x > 0), "masked_select: the size of 'out'"),
        (ours.forms.summary, "summary: the value of 'positive'"),
        (lambda x: ours.forms.logged(x, "log", 0), "logged: it has an effect"),
        (lambda x: ours.in_torch.bump_(x, 0), "bump_: it has an effect"),
    ):
        with pytest.raises(NotImplementedError, match=problem):
            torch.vmap(function)(x)
    assert SEEN == []


def logs(x):
    ours.forms.log((x * 2).exp().sin(), "log", 1)
    ours.forms.logged(x, "log", 2)
    y = ours.forms.logged(x, "log", 2)
    ours.forms.log(torch.tensor(1.0), "log", 3)
    return y * x


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_no_effect_is_dropped_merged_or_moved(backend, context, tmp_path):
    function, x = in_mode(logs, backend), torch.ones(2, requires_grad=True)
    with context():
        results = [function(x), function(x)]
    if results[0].requires_grad:
        assert torch.autograd.grad(results[0].sum(), x)[0].tolist() == [2, 2]
    assert tags_in(tmp_path / "log") == [1, 2, 2, 3] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_checkpoint_runs_an_effect_once(backend, tmp_path):
    x = torch.ones(2, requires_grad=True)
    in_mode(lambda x: checkpoint(logs, x, use_reentrant=False), backend)(x).sum().backward()
    assert x.grad.tolist() == [2, 2]
    assert tags_in(tmp_path / "log") == [1, 2, 2, 3]


@pytest.mark.parametrize("mode", MODES)
def test_an_effect_that_writes_keeps_its_place(mode):
    def function(x):
        ours.in_torch.bump_(x.exp().sin(), 1)
        ours.in_torch.bump_(x[1:], 2)
        ours.in_torch.bump_(torch.zeros(1), 3)
        return x * 2

    x = torch.zeros(2)
    assert in_mode(function, mode)(x).tolist() == [0, 2]
    assert (x.tolist(), SEEN) == ([0, 1], [1, 2, 3])


@pytest.mark.parametrize("mode", MODES)
def test_effects_in_a_backward_keep_their_order(mode):
    x = torch.ones(2, requires_grad=True)
    y = in_mode(lambda x: ours.in_torch.sent(ours.in_torch.sent(x, 1).sin(), 2), mode)(x)
    assert SEEN == [1, 2]
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())
    assert SEEN == [1, 2, -2, -1]


def test_an_effect_has_no_forward_mode():
    op = uo.op("in_torch::noted(Tensor x) -> Tensor", effect=True)(lambda x: x)
    op.reference(lambda xp, x: x)
    uo.register(op)
    with pytest.raises(NotImplementedError, match="noted: it has an effect"):
        torch.func.jvp(ours.in_torch.noted, (torch.ones(2),), (torch.ones(2),))


@pytest.mark.parametrize("mode", MODES)
def test_a_size_from_data_compiles_once(mode):
    def function(x):
        values, places = ours.forms.positives(x)
        return ours.masked_select(x, x < 0).sin().sum() + (values * values).sum(), places

    def native(x):
        return x[x < 0].sin().sum() + (x[x > 0] ** 2).sum(), (x > 0).nonzero().T

    counter = CompileCounterWithBackend(mode)
    compiled = function if mode == "eager" else in_mode(function, counter)
    for data in (torch.randn(3, 4), torch.randn(3, 4), torch.ones(3, 4), -torch.ones(3, 4)):
        x = data.requires_grad_()
        with sizes_from_data():
            found, expected = compiled(x), native(x)
            assert_close(found, expected)
            assert_close(*(torch.autograd.grad(each[0], x) for each in (found, expected)))
    assert counter.frame_count <= 1


def test_a_size_from_data_breaks_a_graph_that_cannot_hold_it():
    compiled = torch.compile(lambda x: ours.masked_select(x, x > 1) * 2, backend="aot_eager")
    assert compiled(torch.arange(4.0)).tolist() == [4, 6]
    x = torch.ones(2, device="meta")
    with pytest.raises(NotImplementedError, match=r"masked_select: .*a meta tensor"):
        ours.masked_select(x, x > 0)


def test_a_result_holds_no_memory_beyond_its_size():
    x = torch.arange(1000.0, requires_grad=True)
    y = ours.masked_select(x, x > 997)
    assert y.untyped_storage().nbytes() == 8
    y *= 2
    assert torch.autograd.grad(y.sum(), x)[0].sum() == 4


@pytest.mark.parametrize("mode", MODES)
def test_numbers_come_from_inference_and_from_the_kernel(mode):
    def function(x):
        doubled, rank, positive, total, _ = ours.forms.summary(x)
        y = x.clone()
        return doubled * rank + positive, total, ours.in_torch.width(x), ours.in_torch.halve_(y), y

    compiled = in_mode(function, mode, dynamic=True)
    for x in (torch.tensor([[1.0, -2, 4]] * 2), torch.tensor([[1.0, 2, 4, 8, 0]] * 2)):
        with sizes_from_data():
            found = compiled(x)
        total = x.sum().item()
        assert_close(found, (4 * x + (x > 0).sum(), total, x.shape[1], total, x / 2))


@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
def test_a_factory_follows_the_default_device(mode):
    ramp = in_mode(lambda **options: ours.forms.ramp(3, 0.5, **options), mode)
    assert ramp(dtype=torch.float64).tolist() == [0, 0.5, 1]
    assert ramp(device="meta").is_meta
    with torch.device("meta"):
        assert ramp().is_meta
        assert ramp(device="cpu").tolist() == [0, 0.5, 1]


def test_a_factory_names_what_it_cannot_take():
    with pytest.raises(ValueError, match="ramp: 'device' is 'nowhere', which is not an"):
        ours.forms.ramp(3, device="nowhere")
    with pytest.raises(ValueError, match=r"ramp: 'layout' is torch\.sparse_coo"):
        ours.forms.ramp(3, layout=torch.sparse_coo)


@pytest.mark.parametrize("mode", MODES)
def test_a_number_stands_for_an_operand(mode):
    def function(add, mul, add_, x, scale):
        return add_(add(mul(x, scale), x.shape[0], alpha=2), 1), mul(x.long(), 0.5)

    compiled = in_mode(function, mode)
    for rows, scale in (3, 0.1), (4, 0.7), (5, 0.9):
        x = torch.randn(rows, 2, requires_grad=True)
        found = compiled(ours.add, ours.mul, ours.add_, x, scale)
        expected = function(torch.add, torch.mul, torch.Tensor.add_, x, scale)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(each[0].sum(), x) for each in (found, expected)))


@pytest.mark.parametrize("mode", MODES)
def test_a_dtype_stands_for_an_int(mode):
    def function(x):
        return ours.forms.cast(x, torch.float16), ours.in_torch.codes(x, [torch.bfloat16, 3])

    half, codes = in_mode(function, mode)(torch.ones(2))
    assert (half.dtype, codes.tolist()) == (torch.float16, [15, 3])


@pytest.mark.parametrize("backend", BACKENDS)
def test_new_lengths_in_a_tensor_compile_nothing(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = in_mode(lambda *given: ours.forms.keep_first(*given), counter)
    for lengths, scale in ([1, 3], 2.0), ([2, 0], 0.5):
        x = torch.ones(2, 3, requires_grad=True)
        y = compiled(x, torch.tensor(lengths), torch.tensor(scale))
        assert y.tolist() == [[scale] * n + [0] * (3 - n) for n in lengths]
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert counter.frame_count == 1


def test_a_tensor_for_a_number_is_checked():
    x = torch.ones(2, 3)
    with pytest.raises(TypeError, match=r"keep_first: 'scale' .*Pass it detached"):
        ours.forms.keep_first(x, [1, 1], torch.ones((), requires_grad=True))
    with pytest.raises(TypeError, match="keep_first: 'scale' must be float"):
        ours.forms.keep_first(x, [1, 1], torch.ones(2))
    assert ours.forms.ramp(torch.tensor(2)).tolist() == [0, 1]
    with pytest.raises(Exception, match="ramp: 'size' is a tensor, but must be a constant"):
        in_mode(lambda size: ours.forms.ramp(size), "aot_eager")(torch.tensor(2))


@pytest.mark.parametrize("mode", ["eager", pytest.param("aot_eager", marks=pytest.mark.slow)])
def test_an_optimiser_steps_a_hundred_parameters_at_a_new_rate(mode):
    params = [torch.nn.Parameter(torch.full((i % 3 + 1,), float(i))) for i in range(100)]
    first, second = ([torch.zeros_like(p) for p in params] for _ in range(2))
    grads, counter = [torch.full_like(p, 2) for p in params], CompileCounterWithBackend(mode)

    def step(rate):
        ours.forms.step_(params, first, second, grads, rate)

    compiled = step if mode == "eager" else in_mode(step, counter)
    with torch.no_grad():
        compiled(torch.tensor(0.5))
        compiled(torch.tensor(0.25))
    assert [p[0].item() for p in params] == [i - 0.5 * 2 - 0.25 * 4 for i in range(100)]
    assert {v[0].item() for v in second} == {8}
    assert counter.frame_count <= 1


@pytest.mark.parametrize("mode", MODES)
def test_a_python_kernel_stays_one_op_with_a_gradient(mode):
    x = torch.tensor([1.0, -3.0], dtype=torch.float16, requires_grad=True)
    y = in_mode(lambda x: ours.in_torch.squared(x + 1) * 2, mode)(x)
    assert (y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()) == ([8, 8], [8, -8])
    assert [(torch.Tensor, torch.float16)] == SEEN


def test_the_results_of_a_python_kernel_are_checked_and_its_own():
    x = torch.ones(2, 3).T
    first, second = ours.in_torch.same(x)
    assert len({each.data_ptr() for each in (x, first, second)}) == 3
    assert first.is_contiguous()
    with pytest.raises(RuntimeError, match=r"short: .*gave float32\[2, 2\] for 'out'"):
        ours.in_torch.short(x)
    with pytest.raises(RuntimeError, match="stray: its kernel gave 'out' on meta"):
        ours.in_torch.stray(x)


def everything(x, lengths, rate):
    ours.forms.log(x, "log", 1)
    y = ours.forms.keep_first(ours.mul(x, 2), lengths, rate)
    ours.forms.log(x, "log", 2)
    chosen = ours.masked_select(y, y > 0)
    return chosen + ours.forms.ramp(1) + ours.forms.summary(y)[2], ours.dropout(x.repeat(50, 1))[0]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_every_form(strict, tmp_path):
    with sizes_from_data():
        given = torch.ones(2, 3), torch.tensor([1, 1]), torch.tensor(1.0)
        program = exported(everything, *given, strict=strict)
        assert "unified_ops.dropout.default" in program.graph_module.code
        programs = program, program.run_decompositions()
    for module in (each.module() for each in programs):
        runs = [module(torch.ones(2, 3), torch.tensor([3, 1]), torch.tensor(0.5)) for _ in range(2)]
        assert runs[0][0].tolist() == [5] * 4
        assert not torch.equal(runs[0][1], runs[1][1])
    assert tags_in(tmp_path / "log") == [1, 2] * 4


@pytest.mark.slow
def test_a_saved_program_loads_elsewhere_and_after_its_schema_has_grown():
    script = """
        import sys, torch, unified_ops as uo
        from support import forms

        forms.register()
        added = ", float shift=0.0, Generator? generator=None" * (sys.argv[1] == "load")
        op = uo.op(f"old::scaled(Tensor x, float scale=2.0{added}) -> Tensor")(lambda x: x)
        op.reference(lambda xp, x, scale: x * scale)
        write = uo.op(f"old::scale_(Tensor(a!) x, float scale{added[:17]}) -> ()")(lambda: None)
        write.reference(lambda xp, x, scale: x * scale)
        uo.register([op, write])
        ours = uo.torch

        class Model(torch.nn.Module):
            def forward(self, x, rate):
                y = ours.old.scaled(ours.forms.keep_first(x, [1], rate), 3.0)
                ours.old.scale_(y, 5.0)
                return ours.masked_select(y, y > 0)

        if sys.argv[1] == "save":
            program = torch.export.export(Model(), (torch.ones(1, 2), torch.tensor(1.0)))
            torch.export.save(program, "model.pt2")
        else:
            found = torch.export.load("model.pt2").module()(torch.ones(1, 2), torch.tensor(2.0))
            assert found.tolist() == [30]
    """
    for step in "save", "load":
        run_python(script, step, env={"PYTHONPATH": ROOT / "tests"})
