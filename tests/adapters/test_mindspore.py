"""In MindSpore an op goes wherever a native one does."""

import copy
import pickle
import shutil
import sys
import textwrap
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from numpy.testing import assert_allclose, assert_array_equal
from support import ops as demo_ops
from support import run, run_python
from support.catalog import OF_EACH_FORM
from support.frameworks import normal

import unified_ops as uo
from unified_ops.adapters.mindspore import build, sharding, target
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing import check_op

ours = uo.mindspore
X, GAMMA = normal(3, 8) / 2, normal(8)


@pytest.fixture(params=["PyNative", "PyNative, no fast path", "jit", "GRAPH_MODE"])
def mode(request):
    """Turns a function into what runs it in one of MindSpore's modes."""
    if request.param == "PyNative, no fast path":
        request.getfixturevalue("slow_path")
    if request.param == "GRAPH_MODE":
        ms.set_context(mode=ms.GRAPH_MODE)
        request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))
        return Calling
    return ms.jit if request.param == "jit" else lambda function: function


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


def calling(cell):
    def call(x):
        return cell(x)

    return call


class Residual(nn.Cell):
    def __init__(self, add):
        super().__init__()
        self.add, self.bias = add, ms.Parameter(ms.Tensor(GAMMA))
        self.dense = nn.Dense(8, 8, ms.Tensor(normal(8, 8)), has_bias=False)

    def construct(self, x):
        return self.add(self.add(self.dense(x), x), self.add(self.bias, self.bias))


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm = ours.RmsNorm(eps=0.25)
        self.gamma = ms.Parameter(ms.Tensor(GAMMA))

    def construct(self, x):
        return ours.silu(self.norm(x, self.gamma)[0]) + ours.Abs()(x)


def native_norm(x, gamma):
    return x / ops.sqrt((x * x).mean(-1, True) + 0.25) * gamma


def native_block(x):
    h = native_norm(x, ms.Tensor(GAMMA))
    return h * ops.sigmoid(h) + ops.abs(x)


def our_loss(x, gamma):
    return ours.demo.cube_kernel(ours.rms_norm(x, gamma, 0.25)[0] + ours.demo.cube(x)).sum()


def native_loss(x, gamma):
    h = native_norm(x, gamma) + x * x * x
    return (h * h * h).sum()


def assert_alike(actual, expected, tolerance=1e-4):
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for first, second in pairs:
        assert first.dtype == second.dtype
        assert_allclose(first.asnumpy(), second.asnumpy(), rtol=tolerance, atol=tolerance)


# The kernels are the same on either path, so one op of each form is enough.
@pytest.mark.parametrize("name", [*OF_EACH_FORM, demo_ops.everything.name])
def test_conformance_without_the_fast_path(slow_path, name):
    if name == "add_" and ms.__version__.startswith("2.8."):
        pytest.skip("on 2.8's CPU, the copy that the gradient of a write needs has no bfloat16")
    check_op(name, frameworks=["mindspore"], graphs=False)
    assert target.runner() is None


def test_a_class_is_a_custom_primitive():
    assert isinstance(ours.Abs(), ops.Custom)
    assert isinstance(ours.demo.CubeKernel(), ops.Custom)
    assert ours.Add_(alpha=2)(ms.Tensor([1.0]), ms.Tensor([3.0])).tolist() == [7]


def test_classes_and_functions_in_a_cell(mode):
    x, block = ms.Tensor(X), Block()
    assert_alike(mode(calling(block))(x), native_block(x))


def test_first_order(mode):
    inputs = ms.Tensor(X), ms.Tensor(GAMMA)
    assert_alike(mode(ms.grad(our_loss, (0, 1)))(*inputs), ms.grad(native_loss, (0, 1))(*inputs))


def test_a_parameter_gets_its_gradient(mode):
    block, x = Block(), ms.Tensor(X)

    def native(gamma):
        return ops.silu(native_norm(x, gamma))

    expected = ms.grad(native)(ms.Tensor(GAMMA))
    assert_alike(mode(ms.grad(block, None, block.trainable_params()))(x)[0], expected)


def test_a_result_with_no_dimensions_stays_a_tensor(mode):
    x = ms.Tensor(-2.0)
    assert_alike(mode(calling(ours.abs))(x), ms.Tensor(2.0))
    assert_alike(mode(ms.grad(calling(ours.abs)))(x), ms.Tensor(-1.0))


def test_second_order(mode):
    def curvature(loss):
        def slope(x, gamma):
            return (ms.grad(loss)(x, gamma) ** 2).sum()

        return ms.grad(slope, (0, 1))

    inputs = ms.Tensor(X), ms.Tensor(GAMMA)
    assert_alike(mode(curvature(our_loss))(*inputs), curvature(native_loss)(*inputs), 1e-3)


def test_dynamic_dimensions():
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        block = Block()
        gradient = Calling(ms.grad(block))
        for cell in (block, gradient):
            cell.set_inputs(ms.Tensor(shape=[None, 8], dtype=ms.float32))
        inputs = [ms.Tensor(normal(rows, 8)) for rows in (2, 5, 1)]
        found = [(block(x), gradient(x)) for x in inputs]
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    for x, pair in zip(inputs, found, strict=True):
        assert_alike(pair, (native_block(x), ms.grad(native_block)(x)))


def test_dynamic_dimensions_that_broadcast_under_jit():
    unknown = ms.Tensor(shape=[None, None], dtype=ms.float32)

    @ms.enable_dynamic(x=unknown, y=unknown)
    @ms.jit
    def gradients(x, y):
        return ms.grad(lambda x, y: ours.mul(x, y).sum(), (0, 1))(x, y)

    for shapes in ((3, 4), (1, 4)), ((2, 1), (2, 5)):
        x, y = (ms.Tensor(normal(*shape)) for shape in shapes)
        assert_alike(gradients(x, y), ms.grad(lambda x, y: (x * y).sum(), (0, 1))(x, y))


@pytest.mark.parametrize("axes", [(0, None), (1, 0)])
def test_vmap(axes):
    def function(x, gamma):
        return ours.demo.cube_kernel(ours.rms_norm(x, gamma, 0.25)[0])

    x, gamma = normal(3, 3, 8), normal(3, 8) if axes[1] == 0 else GAMMA
    rows = np.moveaxis(x, axes[0], 0)
    expected = rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 0.25) * gamma[..., None, :]
    found = ms.vmap(function, axes)(ms.Tensor(x), ms.Tensor(gamma))
    assert_allclose(found.asnumpy(), expected**3, rtol=1e-4)


@pytest.mark.parametrize("level", ["auto", "O1", "O2", "O3"])
def test_mixed_precision(mode, level):
    mixed, native = (ms.amp.auto_mixed_precision(Residual(f), level) for f in (ours.add, ops.add))
    found, expected = mode(calling(mixed))(ms.Tensor(X)), native(ms.Tensor(X))
    assert_allclose(found.asnumpy(), expected.asnumpy(), atol=0.02)


def test_writes_to_inputs_intermediates_and_parameters_happen_in_order(mode):
    total = ms.Parameter(ms.Tensor([100.0, 200.0]), "total")

    def step(x, y):
        before, doubled = x * 1, x * 2
        ours.add_(x, y)
        ours.add_(doubled, x)
        old = total * 1
        ours.add_(total, doubled)
        ours.demo.accumulate(total, y)
        return before, doubled, old, total * 1

    x = ms.Tensor([1.0, 2.0])
    found = [each.tolist() for each in mode(step)(x, ms.Tensor([10.0, 20.0]))]
    assert found == [[1, 2], [13, 26], [100, 200], [213, 626]]
    assert (x.tolist(), total.tolist()) == ([11, 22], [213, 626])


@pytest.mark.skipif(not ms.__version__.startswith("2.10."), reason="the fast path needs 2.10")
def test_a_write_through_a_view_lands():
    x = ms.Tensor([[1.0, 2.0], [3.0, 4.0]])
    ours.add_(x[1], ms.Tensor([10.0, 20.0]))
    ours.add_(x.transpose(1, 0), ms.Tensor([100.0, 200.0]))
    assert x.tolist() == [[101, 102], [213, 224]]


def test_without_the_fast_path_a_write_through_a_view_is_refused(slow_path):
    x = ms.Tensor([[1.0, 2.0], [3.0, 4.0]])
    with pytest.raises(NotImplementedError, match="add_: 'x' is a view"):
        ours.add_(x[1], ms.Tensor([10.0, 20.0]))


def test_without_the_fast_path_a_write_through_a_reshape_lands(slow_path):
    x = ms.Tensor([[1.0, 2.0], [3.0, 4.0]])
    ours.add_(x.view(4), ms.Tensor([10.0]))
    assert x.tolist() == [[11, 12], [13, 14]]


def test_a_write_with_no_gradient_cannot_cut_a_chain():
    token, slots = ops.ones((1, 1, 2)), ms.Tensor([0])

    def loss(weight, values):
        keys = weight * 2
        ours.scatter_kv_cache(token, token, keys, values, slots)
        return keys.sum()

    keys, values = (ms.Parameter(ops.zeros((1, 1, 1, 2)), name) for name in "kv")
    with pytest.raises(NotImplementedError, match="scatter_kv_cache: has no gradient"):
        ms.grad(loss)(keys, values)
    ours.scatter_kv_cache(token, token, keys, values, slots)
    assert keys.sum().item() == 2


def test_a_saved_tensor_that_was_overwritten_is_an_error():
    buffer, one = ms.Tensor([2.0]), ms.Tensor([1.0])

    def loss(weight):
        for _ in range(200):  # The thread that records them falls behind.
            weight = weight * 1
        y = ours.mul(weight, buffer)
        ours.add_(buffer, one)
        return y

    for _ in range(10):
        with pytest.raises(RuntimeError, match="modified"):
            ms.grad(loss)(one)


@pytest.mark.parametrize("fast", [True, False])
def test_threads_may_make_the_first_calls_of_a_process_at_once(fast):
    run_python(f"""
        import threading, mindspore as ms, unified_ops.mindspore as ours
        from unified_ops.adapters.mindspore import internals
        internals.HAS_FAST_PATH &= {fast}
        from concurrent.futures import ThreadPoolExecutor

        inputs, barrier = [ms.Tensor([-1.0 * k]) for k in range(8)], threading.Barrier(8)

        def work(x):
            barrier.wait()
            return [ours.abs(x) for _ in range(200)]

        with ThreadPoolExecutor(8) as pool:
            for k, results in enumerate(list(pool.map(work, inputs))):
                assert all(y.asnumpy().item() == k for y in results)
    """)


def test_to_float_does_not_round_a_write(slow_path):
    total = ms.Parameter(ms.Tensor([4097.0]), "total", requires_grad=False)

    def step(x):
        return ours.add_(total, x)

    Calling(step).to_float(ms.float16)(ms.Tensor([2.0]))
    assert total.item() == 4099


def test_an_error_of_mindspores_own_inside_a_reference_leaves_it_usable():
    """MindSpore then empties its stack of `to_float` types, which a call has pushed to."""
    run_python("""
        import mindspore as ms, pytest, unified_ops as uo

        def reference(xp, x):
            ms.ops.Softsign()(ms.Tensor([True]))
            ms.ops.primitive._pynative_executor.sync()

        op = uo.op("failing::softsign(Tensor x) -> Tensor")(lambda x: x)
        op.reference(reference)
        uo.register(op)
        for _ in range(3):
            with pytest.raises(TypeError, match="Softsign"):
                uo.mindspore.failing.softsign(ms.Tensor([1.0]))
            assert (ms.ops.ones(2) * 2).tolist() == [2, 2]
    """)


def test_recompute(mode):
    block = Block()
    block.recompute()
    x = ms.Tensor(X)
    assert_alike(mode(ms.grad(block))(x), ms.grad(native_block)(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_cell_that_holds_a_primitive_can_be_copied(duplicate):
    block, x = Block(), ms.Tensor(X)
    block(x)
    twin = duplicate(block)
    assert_array_equal(twin(x).asnumpy(), block(x).asnumpy())
    assert_alike(ms.jit(calling(twin))(x), native_block(x))


def test_a_pickled_primitive_names_a_function_that_stays():
    assert b"unified_ops.adapters.mindspore.classes\n_restore" in pickle.dumps(ours.Abs(), 0)


def test_mindir_loads_in_a_fresh_process_with_another_cache(tmp_path):
    ms.export(Block(), ms.Tensor(X), file_name="block", file_format="MINDIR")
    np.savez("data", x=X, y=native_block(ms.Tensor(X)).asnumpy())
    script = """
        import mindspore as ms, numpy as np, unified_ops.mindspore
        ms.set_context(mode=ms.GRAPH_MODE)
        data = np.load("data.npz")
        y = ms.nn.GraphCell(ms.load("block.mindir"))(ms.Tensor(data["x"]))
        np.testing.assert_allclose(y.asnumpy(), data["y"], atol=1e-5)
    """
    built = build.TRAMPOLINE.build().parent
    shutil.copytree(built, tmp_path / "elsewhere" / built.name)
    run_python(script, env={"UNIFIED_OPS_CACHE_DIR": tmp_path / "elsewhere"})


@pytest.mark.slow
def test_the_compile_cache_is_used_until_an_installed_backward_is_edited(tmp_path):
    plugin = """
        import unified_ops as uo

        op = uo.op("cached::twice(Tensor x) -> Tensor")(lambda x: x)
        op.reference(lambda xp, x: x * 2)
        op.backward(lambda xp, grad_out: grad_out * {})
        uo.register(op)
    """
    script = """
        import mindspore as ms, plugin, unified_ops.mindspore as ours

        def loss(x):
            return ours.cached.twice(x).sum()

        print(ms.jit(ms.grad(loss))(ms.Tensor([1.0])).item())
    """
    Path("installed").mkdir()
    Path("train.py").write_text(textwrap.dedent(script))
    env = {"MS_COMPILER_CACHE_ENABLE": 1, "PYTHONPATH": tmp_path / "installed"}
    for slope, is_cached in (2, False), (2, True), (30, False):
        Path("installed/plugin.py").write_text(textwrap.dedent(plugin.format(slope)))
        finished = run([sys.executable, "train.py"], env=env)
        assert float(finished.stdout) == slope
        assert ("Use the compilation cache" in finished.stderr) == is_cached


def test_the_layouts_of_results_follow_from_those_of_the_inputs():
    op, mesh = definition_of("rms_norm"), ms.Layout((2,), ("rows",))
    specs = uo.TensorSpec((4, 8), "float32"), uo.TensorSpec((8,), "float32"), 0.25

    def layouts(*given):
        return sharding.layouts(op, specs, ours.RmsNorm().shard(given).attrs)["out_layout"]

    by_row = mesh("rows", "None")
    found = [each["tensor_map"] for each in layouts(by_row, mesh("None"))]
    assert found == [by_row.to_dict()["tensor_map"]] * 2
    with pytest.raises(ValueError, match=r"rms_norm: .* dimensions \[1, 0\]"):
        layouts(mesh("None", "rows"), mesh("rows"))


def test_an_attribute_that_changes_at_run_time_is_refused_in_a_graph():
    def softmax(x, dim):
        return ours.softmax(x, dim)

    with pytest.raises(Exception, match="softmax: in a MindSpore graph, 'dim' must be a constant"):
        ms.jit(softmax)(ms.Tensor(X), ms.mutable(0))


@pytest.mark.slow
def test_among_thousands_of_ops_a_saved_graph_loads_in_a_fresh_process():
    setup = """
        import mindspore as ms, unified_ops as uo

        def define(index):
            op = uo.op(f"many::op{index}(Tensor x) -> Tensor")(lambda x: x)
            op.reference(lambda xp, x: xp.ops.abs(x) * index)
            return op

        uo.register([define(index) for index in range(2000)])
        import unified_ops.mindspore as ours
        x = ms.Tensor([1.0, -1.0])
    """
    save = """
        class Model(ms.nn.Cell):
            def construct(self, x):
                return ours.many.op1999(ours.many.op2(x))

        ms.export(Model(), x, file_name="many", file_format="MINDIR")
    """
    load = """
        ms.set_context(mode=ms.GRAPH_MODE)
        assert ms.nn.GraphCell(ms.load("many.mindir"))(x).tolist() == [3998, 3998]
    """
    Path("save.py").write_text(textwrap.dedent(setup + save))
    run_python("import save")
    run_python(setup + load)
