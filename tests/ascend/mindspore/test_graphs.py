"""Our nodes in the graphs of MindSpore's Ascend backend."""

import textwrap
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import mint
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

import unified_ops as uo
import unified_ops.mindspore as ops

KERNELS = Path(__file__).with_name("kernels.cpp")
X = np.array([[-1.0, 0.5, 2.0], [1.5, -0.5, 1.0]], "float32")
NESTINGS = pytest.mark.parametrize(
    "nest",
    [lambda f: mindspore.jit(mindspore.grad(f)), lambda f: mindspore.grad(mindspore.jit(f))],
    ids=["jit of grad", "grad of jit"],
)


@uo.op("graphs::greedy(Tensor x) -> Tensor", ascend=uo.Cpp(KERNELS))
def greedy(x):
    return x


uo.register(greedy)


def on_device(array):
    return mindspore.Tensor(array).to("Ascend")


def run_script(source):
    """For settings that last. MindSpore's compiler reads the source from a file."""
    start = "import unified_ops as uo\nsimulator = uo.testing.simulate_ascend(real=True)\n"
    Path("script.py").write_text(start + textwrap.dedent(source))
    return run_python("import script")


def test_a_node_runs_its_aclnn_function_once(launched):
    def magnitude(x):
        return ops.abs(x)

    assert_array_equal(mindspore.jit(magnitude)(on_device(X)).asnumpy(), abs(X))
    assert [each.name for each in launched()] == ["aclnnAbs"]


def test_a_kernel_may_take_more_workspace_than_it_did_when_the_graph_was_compiled():
    @mindspore.jit
    def magnitude(x):
        return ops.graphs.greedy(x)

    for scale in (1, 2):
        assert_array_equal(magnitude(on_device(X * scale)).asnumpy(), abs(X) * scale)


def test_a_workspace_follows_a_dynamic_dimension():
    @mindspore.enable_dynamic(x=mindspore.Tensor(shape=[1, 1, None, 16], dtype=mindspore.float32))
    @mindspore.jit
    def attend(x):
        return ops.attention(x, x, x)[0]

    for length in (2, 40, 5):
        x = np.random.default_rng(length).standard_normal((length, 16)).astype("float32")
        weights = np.exp(x @ x.T / 4)
        expected = weights / weights.sum(-1, keepdims=True) @ x
        assert_allclose(attend(on_device(x[None, None])).asnumpy()[0, 0], expected, atol=1e-5)


def test_a_replay_keeps_to_its_own_memory():
    run_script("""
        import mindspore, numpy as np, unified_ops.mindspore as ops

        mindspore.set_context(mode=mindspore.GRAPH_MODE, jit_config={"infer_boost": "on"})
        mindspore.runtime.set_kernel_launch_capture(True)

        class Decode(mindspore.nn.Cell):
            def construct(self, x, gamma):
                return ops.rms_norm(ops.abs(x), gamma, 0.0)[0]

        gamma, decode = mindspore.Tensor(np.ones(2, "float32")), Decode()
        decode.set_inputs(mindspore.Tensor(shape=[None, 2], dtype=mindspore.float32), gamma)
        decode.phase = "increment"  # MindSpore captures only a graph of this name.
        bystanders = []
        for step in range(5):
            row = [-100, 700] if step % 2 else [700, 100]
            found = decode(mindspore.Tensor(np.array([row], "float32")), gamma).asnumpy()
            # The root mean square of 100 and 700 is 500.
            np.testing.assert_allclose(found, np.abs([row]) / 500, rtol=1e-6)
            if step >= 1:  # These take any memory that the capture has given back to the pool.
                bystanders += [mindspore.mint.ones((1 << 20,)) for _ in range(4)]
        assert all(each.asnumpy().min() == 1 for each in bystanders)
        assert simulator.count("aclmdlRICaptureBegin") == 1
        assert simulator.count("aclmdlRIExecuteAsync") == 4
    """)


def test_a_kernel_that_outgrows_its_workspace_is_not_captured():
    run_script(f"""
        import mindspore, pytest, unified_ops.mindspore as ops

        kernel = uo.Cpp({str(KERNELS)!r})
        uo.register(uo.op("graphs::greedy(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))
        mindspore.runtime.set_kernel_launch_capture(True)

        @mindspore.jit
        def magnitude(x):
            return ops.graphs.greedy(x)

        with pytest.raises(RuntimeError, match="graphs::greedy: .* cannot be captured"):
            magnitude(mindspore.Tensor([-1.0])).asnumpy()
    """)


def test_a_run_time_number_is_not_frozen_by_a_capture():
    run_script("""
        import mindspore, numpy as np, pytest, unified_ops.mindspore as ops

        mindspore.set_context(mode=mindspore.GRAPH_MODE, jit_config={"infer_boost": "on"})
        mindspore.runtime.set_kernel_launch_capture(True)

        class Norm(mindspore.nn.Cell):
            def construct(self, x, gamma, eps):
                return ops.rms_norm(x, gamma, eps)[0]

        gamma, eps, norm = mindspore.Tensor([1.0, 1.0]), mindspore.Tensor([0.5]), Norm()
        norm.set_inputs(mindspore.Tensor(shape=[None, 2], dtype=mindspore.float32), gamma, eps)
        norm.phase = "increment"
        with pytest.raises(RuntimeError, match="rms_norm: .*captur"):
            for _ in range(4):
                norm(mindspore.Tensor(np.ones((1, 2), "float32")), gamma, eps).asnumpy()
    """)


def test_the_ge_backend_is_refused_by_name():
    def magnitude(x):
        return ops.abs(x)

    class Magnitude(mindspore.nn.Cell):
        @mindspore.jit(backend="GE")
        def construct(self, x):
            return ops.abs(x)

    with pytest.raises(NotImplementedError, match=r'abs: .*GE backend .*backend="ms_backend"'):
        Magnitude()(on_device(X))
    assert_array_equal(mindspore.jit(magnitude)(on_device(X)).asnumpy(), abs(X))


def test_jit_level_o2_is_refused_by_name():
    run_script("""
        import mindspore, pytest, unified_ops.mindspore as ops

        mindspore.set_context(mode=mindspore.GRAPH_MODE, jit_config={"jit_level": "O2"})

        class Magnitude(mindspore.nn.Cell):
            def construct(self, x):
                return ops.abs(x)

        with pytest.raises(NotImplementedError, match="abs: .*GE backend"):
            Magnitude()(mindspore.Tensor([-1.0]))
    """)


def test_writes_to_arguments_results_and_parameters_happen_in_order():
    total = mindspore.Parameter(mindspore.Tensor([100.0, 200.0]), "total")

    @mindspore.jit
    def step(x, y):
        before, doubled = x * 1, x * 2
        ops.add_(x, y)
        ops.add_(doubled, x)
        old = total * 1
        ops.add_(total, doubled)
        return before, doubled, old, total * 1

    x = on_device([1.0, 2.0])
    found = [each.tolist() for each in step(x, on_device([10.0, 20.0]))]
    assert found == [[1, 2], [13, 26], [100, 200], [113, 226]]
    assert (x.tolist(), total.tolist()) == ([11, 22], [113, 226])


def test_a_write_to_a_cache_is_one_launch(launched):
    caches = [on_device(np.zeros((2, 2, 1, 16), "float16")) for _ in range(2)]

    @mindspore.jit
    def store(token, keys, values, slots):
        ops.scatter_kv_cache(token, token, keys, values, slots)
        return token

    store(on_device(np.ones((1, 1, 16), "float16")), *caches, on_device(np.array([3], "int32")))
    assert [each.name for each in launched()] == ["aclnnScatterPaKvCache"]
    assert [each.asnumpy().reshape(4, -1).sum(1).tolist() for each in caches] == [[0, 0, 0, 16]] * 2


def test_a_view_is_read_but_a_write_to_it_is_refused():
    def read(x):
        return ops.abs(mint.transpose(x, 0, 1)), ops.abs(mint.select(x, 0, 1))

    def write(row):
        return ops.add_(row, mint.ones((3,))) * 1

    x = on_device(X)
    assert [y.tolist() for y in mindspore.jit(read)(x)] == [abs(X.T).tolist(), abs(X[1]).tolist()]
    with pytest.raises(RuntimeError, match=r"does not support view input|write to a view"):
        mindspore.jit(write)(x[1]).asnumpy()
    assert_array_equal(x.asnumpy(), X)


@NESTINGS
def test_a_backward_gets_its_input_from_before_a_write(nest):
    def loss(x):
        twice = x * 2
        square = ops.mul(twice, twice)
        ops.add_(twice, x)
        return (square + twice).sum()

    assert_allclose(nest(loss)(on_device(X)).asnumpy(), 8 * X + 3, rtol=1e-6)


@NESTINGS
def test_a_backward_gets_its_result_from_before_a_write(nest, launched):
    def loss(x):
        y = mint.exp(x)
        ops.add_(y, x)
        return (y * y).sum()

    expected = 2 * (np.exp(X) + X) * (np.exp(X) + 1)
    assert_allclose(nest(loss)(on_device(X)).asnumpy(), expected, rtol=1e-5)
    assert "aclnnInplaceAdd" in [each.name for each in launched()]


def test_a_second_order_through_a_reference_that_slices():
    def loss(x):
        return ops.swiglu(mint.cat([x, x], -1)).sum()

    def slope(x):
        return mindspore.grad(loss)(x).sum()

    # The loss is the sum of x * x * s, where s is the sigmoid of x.
    s = 1 / (1 + np.exp(-X))
    expected = 2 * s + 4 * X * s * (1 - s) + X * X * s * (1 - s) * (1 - 2 * s)
    found = mindspore.jit(mindspore.grad(slope))(on_device(X))
    assert_allclose(found.asnumpy(), expected, rtol=1e-5)


def doubled(gradient):
    return gradient * 2


@NESTINGS
def test_a_hook_beside_a_write(nest):
    def loss(x):
        total, hooked = x * 2, ops.mul(x, x)
        hooked.register_hook(doubled)
        ops.add_(total, hooked)
        return total.sum()

    assert_allclose(nest(loss)(on_device(X)).asnumpy(), 2 + 4 * X, rtol=1e-6)
