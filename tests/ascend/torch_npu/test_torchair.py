"""torch.compile with torchair. Its capturing modes run whole. GE is not simulated, so for that mode
the graph is built, and compared with the one that torchair builds for torch_npu's own op."""

import pytest
import torch
import torch_npu
import torchair
from support import forms, run_python
from support.catalog import DETERMINED, first_sample
from support.xp_cases import STRICT, as_numpy
from torch.testing import assert_close

import unified_ops as uo
from unified_ops.core.schema.binding import items_of

ours = uo.torch
pytestmark = pytest.mark.xdist_group("torchair")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def lower(monkeypatch):
    """Compiles a function for GE, runs the FX graph in its place, and gives results and graphs."""
    from torchair._ge_concrete_graph.fx2ge_converter import GeConcreteGraph
    from torchair.core import _backend

    # These are the questions that torchair asks of GE as it builds a graph.
    monkeypatch.setattr(_backend._torchair, "InitializeGraphEngine", lambda options: None)
    monkeypatch.setattr(_backend._torchair, "check_cann_compat", lambda *_: "")
    known = "SUCCESS", [], [], []
    monkeypatch.setattr(_backend._torchair, "get_registered_ir_def", lambda name: known)
    graphs = []
    monkeypatch.setattr(
        GeConcreteGraph,
        "optimize_graph_without_runtime",
        lambda self, *_, **__: graphs.append(self.graph),
    )

    def run(function, *arguments, dynamic=False):
        torch.compiler.reset()
        graphs.clear()
        config = torchair.CompilerConfig()
        config.debug.run_eagerly = True
        backend = torchair.get_npu_backend(compiler_config=config)
        compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
        return compiled(*arguments), graphs

    return run


def types(graph):
    return [node.type for node in graph.op]


def node_of(graph, kind):
    """Its ports, where its inputs come from, and its attributes."""
    (node,) = (each for each in graph.op if each.type == kind)
    shapes = {f"{n.name}:{i}": str(d.shape) for n in graph.op for i, d in enumerate(n.output_desc)}
    return (
        [(d.name, shapes.get(name)) for d, name in zip(node.input_desc, node.input, strict=True)],
        [(each.name, each.dtype) for each in node.output_desc],
        {name: str(value) for name, value in node.attr.items() if not name.startswith("_")},
    )


def half(*shape):
    return torch.randn(shape).half().npu()


def norm_backward(x, gamma):
    return x + 1, x, gamma, torch.ones(3, 1).npu()


@pytest.mark.parametrize(
    ("kind", "our_op", "their_op", "arguments"),
    [
        ("RmsNorm", ours.rms_norm, torch_npu.npu_rms_norm, lambda: (half(3, 16), half(16), 0.5)),
        (
            "RmsNormGrad",
            torch.ops.unified_ops.rms_norm_backward,
            torch.ops.npu.npu_rms_norm_backward,
            lambda: norm_backward(half(3, 16), half(16)),
        ),
        (
            "AddRmsNorm",
            ours.add_rms_norm,
            torch_npu.npu_add_rms_norm,
            lambda: (half(3, 16), half(3, 16), half(16), 0.5),
        ),
        ("SwiGlu", ours.swiglu, torch_npu.npu_swiglu, lambda: (half(4, 6), 0)),
        (
            "SwiGluGrad",
            torch.ops.unified_ops.swiglu_backward,
            torch.ops.npu.npu_swiglu_backward,
            lambda: (half(2, 6), half(4, 6), 0),
        ),
    ],
)
def test_a_declared_node_is_that_of_torch_npus_own_op(lower, kind, our_op, their_op, arguments):
    given = arguments()
    found, expected = (
        node_of(lower(lambda *a, op=op: op(*a), *given)[1][0], kind) for op in (our_op, their_op)
    )
    assert found == expected


def test_a_declared_write_is_that_of_torch_npus_own_op(lower):
    given = half(3, 2, 16), half(3, 2, 32), half(2, 4, 2, 16), half(2, 4, 2, 32)
    given += (torch.tensor([0, 5, 2], dtype=torch.int32).npu(),)
    found, expected = (
        node_of(lower(write, *given)[1][0], "ScatterPaKvCache")
        for write in (
            lambda *a: ours.scatter_kv_cache(*a),
            lambda *a: torch_npu.npu_scatter_pa_kv_cache(*a, cache_mode="Norm"),
        )
    )
    assert found == expected


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", DETERMINED)
def test_every_built_in_lowers_and_gives_what_it_gives_on_the_cpu(lower, name, dynamic):
    def call(*arguments):
        return getattr(ours, name)(*arguments)

    on_cpu, on_npu = (
        first_sample(name, lambda x, to=to: torch.tensor(x.array).to(to), "float32")
        for to in ("cpu", "npu")
    )
    found, (graph,) = lower(call, *on_npu, dynamic=dynamic)
    assert "NetOutput" in types(graph)
    expected = [*items_of(call(*on_cpu)), *filter(torch.is_tensor, on_cpu)]
    actual = [*items_of(found), *filter(torch.is_tensor, on_npu)]
    assert_close([each.cpu() for each in actual], expected, atol=1e-4, rtol=1e-4)


def test_a_backward_lowers_too(lower):
    x = torch.randn(3, 16)
    given, gamma = x.npu().requires_grad_(), torch.ones(16).npu()
    y, graphs = lower(lambda x: ours.silu(ours.rms_norm(x, gamma)[0]), given)
    y.sum().backward()
    torch.nn.functional.silu(torch.rms_norm(x.requires_grad_(), (16,), eps=1e-6)).sum().backward()
    assert_close(given.grad.cpu(), x.grad)
    assert "RmsNorm" in types(graphs[0]) and "RmsNormGrad" in types(graphs[1])


EXPRESSIONS = [
    *(f"xp.{name}(x, axis={axis})" for name in ("max", "min", "sum") for axis in (0, None)),
    *(f"xp.{name}(x > 0, axis={axis})" for name in ("all", "any") for axis in (1, None)),
    *(f"xp.{name}(x, axis=0)" for name in ("argmax", "argsort", "sort", "cumulative_sum", "flip")),
    *(f"xp.{name}(x)" for name in ("isnan", "isinf", "isfinite", "sign", "round", "erf", "triu")),
    *(f"xp.{name}(x, -x)" for name in ("maximum", "minimum")),
    *(f"i {sign} (i * i + 1)" for sign in ("//", "%", "&", "|", "^", "<=", "!=")),
    *(f"xp.scatter(x, i[:2], x[1:, :], accumulate={adds})" for adds in (False, True)),
    *("xp.min(i)", "xp.take(x, i, axis=1)", "xp.clip(x, -1.0, 1.0)", "x % 0.75", "x @ x", "~i"),
    *("xp.repeat(x, 2, axis=0)", "xp.logical_or(x > 0, x < -1)", "x // 0.75"),
]


def test_what_a_reference_may_use_lowers(lower):
    def reference(xp, x, i):
        found = [eval(text, {"xp": xp, "x": x, "i": i}) for text in EXPRESSIONS]
        return xp.concat([xp.reshape(xp.astype(each, xp.float32), (-1,)) for each in found])

    x, i = torch.tensor([[1.0, -2, 1], [0.5, 3, 1], [1, 0, -4]]), torch.tensor([2, 0, 1])
    strict = (STRICT.asarray(each.numpy()) for each in (x, i))
    expected = torch.tensor(as_numpy(reference(STRICT, *strict)))
    spec = uo.TensorSpec(expected.shape, "float32")
    op = uo.op("air::everything(Tensor x, Tensor i) -> Tensor")(lambda: spec)
    op.reference(reference)
    uo.register(op)
    found, _ = lower(lambda *a: ours.air.everything(*a), x.npu(), i.npu())
    assert_close(found.cpu(), expected)


def define(schema, reference=None, **options):
    op = uo.op(f"air::{schema}", ascend=uo.Aclnn("aclnnNeg", **options))(lambda x: x)
    if reference:
        op.reference(reference)
    uo.register(op)
    return getattr(ours.air, op.name.partition("::")[2])


def test_an_op_that_is_named_like_a_ge_type_gets_its_own_reference(lower):
    misnamed = define("abs(Tensor x) -> Tensor", lambda xp, x: -x)
    y, (graph,) = lower(lambda x: misnamed(x), torch.tensor([1.0, -2.0]).npu())
    assert y.tolist() == [-1, 2]
    assert "Neg" in types(graph) and "Abs" not in types(graph)


def test_a_call_through_torch_ops_lowers_too(lower):
    def step(x, y):
        return torch.ops.unified_ops.add_(x, torch.ops.unified_ops.abs(y))

    x = torch.tensor([1.0, 2.0]).npu()
    found, _ = lower(step, x, -x)
    assert found.tolist() == x.tolist() == [2, 4]


def test_a_write_with_a_gradient_lowers(lower):
    x = torch.tensor([1.0, 2.0]).npu().requires_grad_()
    found, _ = lower(lambda x: ours.add_(x * x, x, 3), x)
    found.sum().backward()
    assert (found.tolist(), x.grad.tolist()) == ([4, 10], [5, 7])


def test_a_call_that_the_kernel_declines_gets_the_reference(lower):
    node = lambda x, out: ("AcmeNeg", {"x": x}, {}, {"y": out})  # noqa: E731
    op = define("halves(Tensor x) -> Tensor", lambda xp, x: -x, dtypes="float16", ge=node)
    assert "AcmeNeg" in types(lower(lambda x: op(x), half(2))[1][0])
    assert "Neg" in types(lower(lambda x: op(x), half(2).float())[1][0])


def test_an_op_with_neither_is_refused_and_never_guessed(lower):
    misnamed = define("sign(Tensor x) -> Tensor")
    with pytest.raises(Exception, match=r"air::sign: torchair cannot lower it.*declares no ge="):
        lower(lambda x: misnamed(x), half(2))


@pytest.mark.parametrize(
    ("name", "node", "problem"),
    [
        ("short", lambda x: ("Neg", {"x": x}), "must return .type, inputs, attributes, outputs."),
        ("silent", lambda x: ("Neg", {"x": x}, {}, {}), "must be the op's outputs, out"),
        ("stray", lambda out: ("Neg", {"x": 3}, {}, {"y": out}), "gives .*3.* for 'x'"),
        ("odd", lambda x, out: ("Neg", {"x": x}, {"a": {}}, {"y": out}), "attribute 'a'"),
    ],
)
def test_a_wrong_declaration_is_explained(lower, name, node, problem):
    op = define(f"{name}(Tensor x) -> Tensor", ge=node)
    with pytest.raises(Exception, match=f"air::{name}: .*{problem}"):
        lower(lambda x: op(x), half(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "lacks_private_function"),
    [("torchair, unified_ops.torch", False), ("unified_ops.torch, torchair", True)],
)
def test_either_order_of_imports_gives_the_converters(order, lacks_private_function):
    script = f"""
        import sys, warnings, unified_ops.testing
        from unified_ops.adapters.common.imports import when_imported
        unified_ops.testing.simulate_ascend(real=True)

        def rename():
            del sys.modules["torchair.npu_fx_compiler"]._compile_graph_with_aot

        if {lacks_private_function}:
            when_imported("torchair.npu_fx_compiler", rename)
        warnings.filterwarnings("always", "unified_ops")
        import torch, {order}
        assert torch.ops.unified_ops.abs.default._ge_converter
    """
    warnings = run_python(script).stderr.count("goes without references in GE")
    assert warnings == lacks_private_function


def test_running_a_graph_on_ge_fails_by_name(simulator):
    with pytest.raises(Exception, match=r"ge::.* is not simulated"):
        torch.compile(lambda x: ours.silu(x), backend="npu")(half(2))
    assert all("is not simulated" in each for each in simulator.take_violations())


def reduce_overhead():
    config = torchair.CompilerConfig()
    config.mode = "reduce-overhead"
    return torchair.get_npu_backend(compiler_config=config)


@pytest.mark.parametrize("backend", [reduce_overhead, lambda: "npugraph_ex"], ids=["air", "ex"])
def test_the_capturing_modes_replay_our_kernels(simulator, launched, backend):
    def step(x, gamma, total):
        y = ours.silu(ours.rms_norm(x, gamma)[0])
        ours.add_(total, y)
        return y * 2

    compiled = torch.compile(step, backend=backend(), fullgraph=True)
    gamma, total, expected = torch.ones(8).npu(), torch.zeros(2, 8).npu(), torch.zeros(2, 8)
    replays = simulator.count("aclmdlRIExecuteAsync")
    for _ in range(3):
        x = torch.randn(2, 8)
        y = torch.nn.functional.silu(torch.rms_norm(x, (8,), eps=1e-6))
        assert_close(compiled(x.npu(), gamma, total).cpu(), y * 2)
        assert_close(total.cpu(), expected.add_(y))
    assert simulator.count("aclmdlRIExecuteAsync") >= replays + 2
    assert {"aclnnRmsNorm", "aclnnSilu"} <= {each.name for each in launched()}


def test_a_number_for_an_operand_is_lowered(lower):
    x = half(3, 8)
    y, (graph,) = lower(lambda x: ours.silu(ours.mul(x, 2)), x)
    assert "Mul" in types(graph)
    assert_close(y.cpu(), torch.nn.functional.silu(x.cpu() * 2))


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x, n: ours.dropout(x), "dropout: torchair cannot compile it, since it draws"),
        (lambda x, n: ours.forms.plus_count(x, n), "plus_count: .* reads 'lengths' on the host"),
        (lambda x, n: ours.forms.log(x, "log", 0), "log: .* would not keep its effect"),
        (lambda x, n: ours.rms_norm(x, x[0], n), "rms_norm: .* has a tensor for a number"),
        (lambda x, n: ours.masked_select(x, x > 0), "masked_select: the size of 'out' depends"),
    ],
    ids=["random", "host", "effect", "number", "size"],
)
def test_what_needs_the_host_is_refused_by_name(lower, function, problem):
    forms.register()
    with pytest.raises(Exception, match=problem):
        lower(function, half(3, 8), torch.tensor([1]))
