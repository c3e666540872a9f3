"""In PyTorch an op goes wherever a native one does."""

import functools

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, ops, run_python
from support.catalog import BUILT_INS, DETERMINED, DIFFERENTIABLE, constants_of, first_sample
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.func import functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import unified_ops as uo
from unified_ops.adapters.common import call_values, facade
from unified_ops.core.plugins.registry import definition_of

ours = uo.torch
PLUGINS = [each.name for each in ops.CONFORMING]
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


def sample(name, dtype="float32", requires_grad=False, **sizes):
    def convert(each):
        tensor = torch.tensor(each.array).to(getattr(torch, each.dtype))
        return tensor.requires_grad_(requires_grad and tensor.is_floating_point())

    return first_sample(name, convert, dtype, **sizes)


def as_function(name, given):
    """The op as a function of its floating-point tensors that writes to none of them."""
    op, inputs = definition_of(name), call_values.inputs_of(definition_of(name), given)
    constants = {1, 2} if name == "rotary_embedding" else constants_of(name)
    is_constant = [not x.is_floating_point() or i in constants for i, x in enumerate(inputs)]

    def function(*tensors):
        torch.manual_seed(0)
        supply = iter(tensors)
        mixed = [
            x.detach() if c else next(supply) for x, c in zip(inputs, is_constant, strict=True)
        ]
        call = call_values.with_inputs(op, given, [x.clone() for x in mixed])
        returned = call_values.call_with(facade.function_of("torch", op), op, call)
        pairs = zip(op.outputs, call_values.as_outputs(op, call, returned), strict=True)
        outputs = call_values.flatten(y for each, y in pairs if each.differentiable)
        return tuple(y for y in outputs if y.is_floating_point())

    return function, [x for x, c in zip(inputs, is_constant, strict=True) if not c]


def block(x, gamma):
    y = ours.silu(ours.rms_norm(x, gamma)[0])
    ours.add_(y, ours.demo.cube(x), alpha=2)
    return ours.demo.cube_kernel(y)


def native_block(x, gamma):
    return (F.silu(F.rms_norm(x, gamma.shape, gamma, 1e-6)) + 2 * x**3) ** 3


def with_gradients(function, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = function(*leaves)
    return y, torch.autograd.grad(y.sum(), leaves)


def assert_alike(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", BUILT_INS + PLUGINS)
def test_opcheck(name):
    op = definition_of(name)
    wanted = name in DIFFERENTIABLE or name in ("demo::cube", "demo::cube_kernel")
    # opcheck cannot split a graph whose backward reads a size that the data decided.
    wanted &= name != "masked_select"
    given = list(sample(name, requires_grad=wanted and not op.mutated))
    tensors = call_values.inputs_of(op, given)
    for place in {1, 2} if name == "rotary_embedding" else constants_of(name):
        tensors[place].requires_grad_(False)
    given = [getattr(torch, v) if isinstance(v, str) and "float" in v else v for v in given]
    packet = getattr(getattr(torch.ops, op.schema.namespace or "unified_ops"), op.schema.base_name)
    overload = getattr(packet, op.schema.overload or "default")
    results = call_values.call_with(
        lambda *a, **k: torch.library.opcheck(overload, a, k), op, given
    )
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [*DETERMINED, "dropout"])
def test_meta_tensors_get_the_real_shapes(name):
    op, given = definition_of(name), sample(name)
    meta = op.map_tensors(given, lambda x: x.to("meta"))
    found = [
        [(y.shape, y.dtype) for y in call_values.as_outputs(op, each, getattr(ours, name)(*each))]
        for each in (given, meta)
    ]
    assert found[0] == found[1]


def test_fake_tensors_keep_their_symbolic_shapes():
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        pass
    x = mode.from_tensor(torch.ones(5, 12), static_shapes=False)
    y = ours.swiglu(x)
    assert y.shape[0].node.expr == x.shape[0].node.expr
    assert y.shape[1].node.expr.free_symbols == x.shape[1].node.expr.free_symbols


@pytest.mark.parametrize("backend", BACKENDS)
def test_compile_makes_one_graph_for_every_batch_size(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    counts = set()
    for rows in (3, 5, 17):
        inputs = torch.randn(rows, 8) / 2, torch.randn(8)
        assert_alike(with_gradients(compiled, *inputs), with_gradients(native_block, *inputs))
        counts.add(counter.frame_count)
    assert len(counts) == 1 and counts != {0}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_compiled_write_whose_result_is_unused_happens_in_order(backend):
    def step(x, y):
        before = x * 1
        ours.add_(x[1:], y)
        ours.demo.accumulate(x, before)
        return before, x * 1

    x = torch.tensor([1.0, 2.0])
    before, after = torch.compile(step, backend=backend, fullgraph=True)(x, torch.tensor([10.0]))
    assert (before.tolist(), after.tolist(), x.tolist()) == ([1, 2], [2, 16], [2, 16])


def test_an_exported_program_loads_in_a_fresh_process(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, gamma):
            return ours.add_(ours.gelu(ours.rms_norm(x, gamma, eps=0.25)[0], "tanh"), x)

    shapes = {"x": {0: torch.export.Dim("rows")}, "gamma": None}
    program = torch.export.export(Model(), (torch.ones(3, 8), torch.ones(8)), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "plain.pt2")
    torch.export.save(program.run_decompositions(), tmp_path / "functional.pt2")
    run_python("""
        import torch, torch.nn.functional as F, unified_ops.torch
        x, gamma = torch.randn(7, 8), torch.randn(8)
        # torch 2.6 cannot load the node that it makes of any custom op that writes.
        for name in ["plain.pt2"] if torch.__version__ < "2.7" else ["plain.pt2", "functional.pt2"]:
            torch.testing.assert_close(
                torch.export.load(name).module()(x, gamma),
                F.gelu(F.rms_norm(x, [8], gamma, 0.25), approximate="tanh") + x,
            )
    """)


@pytest.mark.parametrize("name", [*DIFFERENTIABLE, "demo::cube", "demo::everything"])
def test_gradcheck_and_gradgradcheck(name):
    function, inputs = as_function(name, sample(name, "float64", requires_grad=True))
    assert function(*inputs)[0].requires_grad
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    x, gamma = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    checkpoint(block, x, gamma, use_reentrant=reentrant).sum().backward()
    assert_alike((x.grad, gamma.grad), with_gradients(native_block, x, gamma)[1])


def test_autocast_reconciles_a_half_precision_result_with_float32():
    x, weight = torch.randn(3, 8), torch.randn(8, 8)

    def model(add, norm, x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return add(norm(x @ weight), x)

    mixed = functools.partial(model, ours.add, lambda h: ours.softmax(h))
    native = functools.partial(model, torch.add, lambda h: h.softmax(-1))
    expected = with_gradients(native, x, weight)
    assert_close(with_gradients(mixed, x, weight), expected, rtol=0.02, atol=0.02)
    compiled = torch.compile(mixed, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, x, weight), expected, rtol=0.02, atol=0.02)


def test_the_profiler_names_the_forward_and_the_backward():
    x = torch.randn(2, 4, requires_grad=True)
    with torch.profiler.profile() as profile:
        ours.dropout(ours.rms_norm(x, torch.ones(4))[0])[0].sum().backward()
    names = {each.name for each in profile.events()}
    assert names >= {"unified_ops::rms_norm", "unified_ops::rms_norm_backward", "rms_norm_backward"}
    assert names >= {"unified_ops::_dropout_plain", "dropout_backward"}


def test_inference_mode():
    with torch.inference_mode():
        x, gamma = torch.randn(3, 8), torch.randn(8)
        assert_alike(block(x, gamma), native_block(x, gamma))


@pytest.mark.parametrize(
    "name", [*sorted({*DIFFERENTIABLE} & {*DETERMINED}), "demo::cube", "demo::cube_kernel"]
)
def test_vmap_equals_a_loop(name):
    function, inputs = as_function(name, sample(name))
    batch = [torch.stack([x, x * 0.5, -x], dim=-1) for x in inputs]
    for batched in {1, len(inputs)}:
        given = [*batch[:batched], *inputs[batched:]]
        dims = tuple(-1 if index < batched else None for index in range(len(inputs)))
        calls = [
            function(*(x[..., i] for x in batch[:batched]), *inputs[batched:]) for i in range(3)
        ]
        expected = tuple(map(torch.stack, zip(*calls, strict=True)))
        assert_close(torch.vmap(function, dims)(*given), expected)


@pytest.mark.parametrize("name", ["abs", "rms_norm", "attention", "softmax"])
def test_vmap_over_an_independent_dimension_is_one_call(name):
    function, inputs = as_function(name, sample(name))
    batched = 3 if name == "attention" else 1
    given = [torch.stack([x] * 5) if i < batched else x for i, x in enumerate(inputs)]
    dims = tuple(0 if index < batched else None for index in range(len(inputs)))
    with torch.profiler.profile() as profile:
        torch.vmap(function, dims)(*given)
    # The profiler sees the batched call and the rule's call, which it merges if nothing else runs.
    assert sum(each.name == f"unified_ops::{name}" for each in profile.events()) in (1, 2)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.jacfwd,
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.grad(f)),
        lambda f: torch.vmap(torch.func.grad(f), (0, None)),
    ],
    ids=["grad", "jacfwd", "hessian", "grad of grad", "per-sample grad"],
)
def test_function_transforms(transform):
    x, gamma = torch.randn(3, 4, dtype=torch.float64), torch.randn(4, dtype=torch.float64)
    actual = transform(lambda x, gamma: block(x, gamma).sum())(x, gamma)
    assert_close(actual, transform(lambda x, gamma: native_block(x, gamma).sum())(x, gamma))


@uo.op("routes::steep(Tensor x) -> Tensor", elementwise=True)
def steep(x):
    """Its backward is 7 where its reference's slope is 2 * x, to show which of them ran."""
    return x


steep.reference(lambda xp, x: x * x)
steep.backward(lambda xp, grad_out: grad_out * 7)
uo.register(steep)


def through_a_dual(function, x):
    with forward_ad.dual_level():
        y = function(forward_ad.make_dual(x.requires_grad_(), torch.ones_like(x)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == (2 * x).tolist()
    return torch.autograd.grad(y.sum(), x)[0]


@pytest.mark.parametrize(
    "route",
    [
        lambda f, x: with_gradients(f, x)[1][0],
        lambda f, x: torch.autograd.grad(f(x.requires_grad_()).sum(), x, create_graph=True)[0],
        lambda f, x: with_gradients(torch.compile(f, backend="aot_eager"), x)[1][0],
        lambda f, x: torch.vmap(torch.func.grad(f))(x),
        lambda f, x: torch.func.grad(lambda x: torch.func.jvp(f, (x,), (x,))[0].sum())(x),
        through_a_dual,
    ],
    ids=["eager", "create_graph", "compile", "per-sample grad", "grad of jvp", "dual"],
)
def test_the_first_order_is_the_written_backward(route):
    assert route(ours.routes.steep, torch.tensor([1.0, 2.0])).tolist() == [7, 7]


def test_a_write_with_no_gradient_refuses_a_target_that_has_a_tangent():
    key, value, key_cache, *others = sample("scatter_kv_cache")
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has no gradient"):
        ours.scatter_kv_cache(key, value, forward_ad.make_dual(key_cache, key_cache + 1), *others)


def writes(add_, halve_, swap, x, y):
    z = x * 1
    add_(z[1], y[0])
    old, new, _ = halve_(z.T)
    swap(z[0], y[1])
    return z, old, new * 1


def native_halve_(x):
    return x.clone(), x.div_(2), None


def native_swap(x, y):
    """Without `copy_`, which has no gradient under `functionalize`."""
    difference = y - x
    x.add_(difference)
    y.sub_(difference)


OUR_WRITES = functools.partial(writes, ours.add_, ours.demo.halve_, ours.demo.swap)
NATIVE_WRITES = functools.partial(writes, torch.Tensor.add_, native_halve_, native_swap)


def loss_of(function):
    return lambda x, y: sum(each.sin().sum() for each in function(x, y * 1))


def on_constants(function):
    """Under a gradient, the function's writes are to tensors that need none."""
    return lambda x, y: (x * function(x.detach(), y * 1)[0]).sum()


@pytest.mark.parametrize(
    "transform",
    [
        functionalize,
        functools.partial(functionalize, remove="mutations_and_views"),
        lambda f: torch.func.grad(functionalize(loss_of(f))),
        lambda f: functionalize(torch.func.grad(on_constants(f))),
        lambda f: lambda x, y: torch.vmap(functionalize(f))(x[None], y[None]),
        lambda f: lambda x, y: functionalize(torch.vmap(f))(x[None], y[None]),
    ],
    ids=["alone", "without views", "under grad", "of grad", "under vmap", "of vmap"],
)
def test_functionalize(transform):
    inputs = torch.randn(3, 4), torch.randn(2, 4)
    found = []
    for function in OUR_WRITES, NATIVE_WRITES:
        copies = [x.clone() for x in inputs]
        found.append((transform(function)(*copies), copies))
    assert_close(*found)


@pytest.mark.parametrize("name", BUILT_INS + PLUGINS)
def test_a_functionalized_graph_writes_nothing_and_gives_the_eager_values(name):
    op, given = definition_of(name), sample(name)

    def function(*tensors):
        call = call_values.with_inputs(op, given, [x.clone() for x in tensors])
        returned = call_values.call_with(facade.function_of("torch", op), op, call)
        return call_values.flatten(call_values.as_outputs(op, call, returned))

    inputs = call_values.inputs_of(op, given)
    graph = make_fx(functionalize(function))(*inputs)
    schemas = [n.target._schema for n in graph.graph.nodes if hasattr(n.target, "_schema")]
    assert any(op.schema.base_name in each.name for each in schemas)
    assert not any(each.is_mutable for each in schemas)
    torch.manual_seed(0)
    found = graph(*inputs)
    torch.manual_seed(0)
    assert_close(found, function(*inputs))


def test_writes_under_vmap_and_their_gradients():
    def run(function, square_):
        def one(x, y):
            return square_(function(x, y * 1)[0])

        return with_gradients(torch.vmap(one), *inputs)

    inputs = torch.randn(5, 3, 4), torch.randn(5, 2, 4)
    assert_alike(run(OUR_WRITES, ours.demo.square_), run(NATIVE_WRITES, torch.square))


def test_a_refused_write_does_not_spoil_a_backward():
    x = torch.tensor([-2.0, 3.0], requires_grad=True)
    y = ours.abs(x)
    with torch.no_grad(), pytest.raises(ValueError, match="add_"):
        ours.add_(x, torch.ones(3))
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [-1, 1]


def fails(name, where):
    """An op of 2 * x whose `where` raises for five elements."""

    def check(part, x):
        if part == where and x.shape[0] == 5:
            raise KeyError("five is too many")
        return x

    op = uo.op(f"fails::{name}(Tensor x) -> Tensor")(lambda x: check("inference", x))
    op.reference(lambda xp, x: check("reference", x) * 2)
    op.backward(lambda xp, grad_out: check("backward", grad_out) * 2)
    uo.register(op)
    return getattr(ours.fails, name)


@pytest.mark.parametrize("where", ["inference", "reference", "backward"])
def test_an_error_leaves_no_trace(where):
    function = fails(f"in_{where}", where)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=False)
    routes = [
        lambda x: with_gradients(function, x)[1][0],
        lambda x: with_gradients(compiled, x)[1][0],
        torch.func.grad(lambda x: function(x).sum()),
        torch.autocast("cpu")(lambda x: with_gradients(function, x)[1][0]),
    ]
    keys = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_tls_local_exclude_set
    before = [repr(each()) for each in keys]
    for size, route in enumerate(routes, 6):
        with pytest.raises(Exception, match="five is too many"):
            route(torch.ones(5))
        assert [repr(each()) for each in keys] == before and torch.is_grad_enabled()
        for each in routes:
            assert each(torch.ones(size)).tolist() == [2] * size


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_references_shapes_are_checked_in_a_graph(dynamic):
    kernel = uo.Cpp(ROOT / "tests/support/ops.cpp", symbol="power3")
    op = uo.op(f"short::dynamic_{dynamic}(Tensor x) -> Tensor", cpu=kernel)(lambda x: x)
    op.reference(lambda xp, x: x[1:] ** 3)
    uo.register(op)
    function = facade.function_of("torch", definition_of(op))
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for each in function, compiled:
        with pytest.raises(Exception, match=rf"{op.name}: the reference gave the shape"):
            with_gradients(each, torch.ones(4))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="it cannot hide a frame's callees")
def test_dynamo_does_not_compile_the_adapter_in_a_backward():
    seen = []

    def backend(graph, inputs):
        seen.append(graph)
        return graph

    inputs = torch.randn(3, 11), torch.randn(11)
    leaves = [x.clone().requires_grad_() for x in inputs]
    loss = block(*leaves).sum()
    torch.compile(lambda: loss.backward(), backend=backend)()
    assert_alike([x.grad for x in leaves], with_gradients(native_block, *inputs)[1])
    assert not seen


@pytest.mark.slow
def test_thousands_of_ops_share_one_import_hook():
    run_python("""
        import io, sys, torch, unified_ops as uo, unified_ops.torch

        hooks = len(sys.meta_path)
        ops = [uo.op(f"many::op{i}(Tensor x) -> Tensor")(lambda x: x) for i in range(2000)]
        for i, op in enumerate(ops):
            op.reference((lambda i: lambda xp, x: x + i)(i))
        uo.register(ops)
        assert len(sys.meta_path) == hooks
        torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)

        class Model(torch.nn.Module):
            def forward(self, x):
                return uo.torch.many.op1999(x)

        saved = io.BytesIO()
        torch.export.save(torch.export.export(Model(), (torch.ones(1),)), saved)
        assert torch.export.load(saved).module()(torch.ones(1)).item() == 2000
    """)


def test_a_saved_tensor_that_was_overwritten_is_an_error():
    x = torch.randn(4, requires_grad=True) * 1
    y = ours.silu(x)
    with torch.no_grad():
        ours.add_(x, x)
    with pytest.raises(RuntimeError, match=r"(?s)modified by an inplace operation.*silu: its back"):
        y.sum().backward()


def test_a_leaf_that_needs_a_gradient_cannot_be_written():
    with pytest.raises(RuntimeError, match="leaf"):
        ours.add_(torch.ones(2, requires_grad=True), torch.ones(2))


def test_a_statistic_is_not_differentiable():
    y, rstd = ours.rms_norm(torch.ones(2, 3, requires_grad=True), torch.ones(3))
    assert (y.requires_grad, rstd.requires_grad) == (True, False)


@pytest.mark.parametrize("threads", [1, 2])
def test_kernels_obey_torchs_thread_count(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert ours.demo.threads(torch.ones(1 << 20)).item() == threads
    finally:
        torch.set_num_threads(before)


def test_a_subclass_and_a_mode_see_the_call():
    seen = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Mine(torch.Tensor):
        pass

    x = torch.ones(2)
    with Watching():
        ours.abs(x)
    assert seen == [torch.ops.unified_ops.abs.default]
    assert type(ours.abs(x.as_subclass(Mine))) is Mine


def test_a_list_of_dtypes_has_its_default_and_reaches_the_definition():
    schema = "typed::casts(Tensor x, ScalarType[] to=[float64, int8], str? text=None) -> Tensor[]"
    op = uo.op(schema)(lambda x, to: [uo.TensorSpec(x.shape, each) for each in to])
    op.reference(lambda xp, x, to: [xp.astype(x, each) for each in to])
    uo.register(op)
    for function in ours.typed.casts, torch.ops.typed.casts:
        assert [y.dtype for y in function(torch.ones(1))] == [torch.float64, torch.int8]
        assert [y.dtype for y in function(torch.ones(1), [torch.bool])] == [torch.bool]


def test_a_reference_is_not_autocast_in_a_backward():
    op = uo.op("typed::scale(Tensor x, Tensor root) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x, root: x * (root @ root))
    uo.register(op)
    root = torch.full((1, 1), 1 + 2**-10)  # bfloat16 would round it to 1.
    with torch.autocast("cpu", torch.bfloat16):
        y, (slope,) = with_gradients(lambda x: ours.typed.scale(x, root), torch.ones(1, 1))
        assert y.item() == slope.item() == (1 + 2**-10) ** 2
        assert torch.is_autocast_enabled("cpu")


def test_a_sparse_tensor_is_refused():
    with pytest.raises((RuntimeError, TypeError, ValueError), match="abs"):
        ours.abs(torch.eye(2).to_sparse())


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match=r"add: .*'x' is on cpu, 'y' is on meta"):
        ours.add(torch.ones(2), torch.ones(2, device="meta"))


def test_a_lazily_negated_view_is_read_with_its_sign():
    assert ours.sign(torch._neg_view(torch.tensor([2.0, -3.0]))).tolist() == [-1, 1]
