"""What holds alike in PyTorch, MindSpore and Paddle."""

import inspect
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FRAMEWORKS, ops, run_python  # noqa: F401
from support.catalog import BUILT_INS, first_sample
from support.frameworks import Framework, normal

import unified_ops as uo

in_both_modes = pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", [each for each in BUILT_INS if each != "dropout"])
def test_results_are_bit_identical(name, dtype):
    """Only a random op differs, since each framework draws from its own generator."""

    def run(each):
        given = first_sample(name, lambda x: each.tensor(x.array, x.dtype), dtype, rows=9, width=70)
        return [each.array(y).tobytes() for y in each.call(name, *given)]

    first, *others = (run(Framework(name)) for name in FRAMEWORKS)
    assert others == [first, first]


def test_the_facade_shows_its_ops(framework):
    assert {"rms_norm", "demo"} <= set(dir(framework.ops))
    assert "rms_norm_backward" not in dir(framework.ops)
    assert str(inspect.signature(framework.ops.rms_norm)) == "(x, gamma, eps=1e-06)"
    assert "rstd" in framework.ops.rms_norm.__doc__
    with pytest.raises(AttributeError, match="Did you mean 'rms_norm'"):
        framework.ops.rmsnorm  # noqa: B018


@in_both_modes
@pytest.mark.parametrize("interleaved", [False, True])
def test_the_tables_of_rotary_embedding_get_gradients_at_rank_eight(framework, interleaved, graph):
    x, table = framework.tensor(np.ones((1,) * 6 + (2, 4))), framework.tensor([1] * 4)
    (found,) = framework.gradients(
        "rotary_embedding", (x, table, table * 1, interleaved), [2], [x], graph
    )
    assert found.tolist() == ([-2, 2, -2, 2] if interleaved else [-2, -2, 2, 2])


def test_a_backward_that_compares_an_attribute_follows_each_call(framework):
    x, y, grad = (framework.tensor([1, 2]) for _ in range(3))
    for alpha in (1, 3, 1.0, 1.5, 0, 1):
        found = framework.gradients("add", (x, y, alpha), [0, 1], [grad])
        assert_array_equal(found, [[1, 2], [alpha, 2 * alpha]])


def test_an_overload_is_chosen_by_its_arguments(framework):
    x, shift = framework.tensor([1, 2]), framework.ops.demo.shift
    assert framework.array(shift(x, 10)).tolist() == [11, 12]
    assert framework.array(shift(x, x)).tolist() == [2, 4]
    with pytest.raises(TypeError, match="demo::shift"):
        shift(x, "ten")


def test_an_op_registered_after_the_import_works_at_once(framework):
    @uo.op(f"late::twice_in_{framework.name}(Tensor x) -> Tensor")
    def twice(x):
        return x

    twice.reference(lambda xp, x: x + x)
    uo.register(twice)
    y = getattr(framework.ops.late, f"twice_in_{framework.name}")(framework.tensor([4]))
    assert framework.array(y).tolist() == [8]


BAD_CALLS = {
    "shape": (
        lambda f, t: f.rms_norm(t([[1, 2]]), t([1])),
        ValueError,
        r"rms_norm.*'gamma'.*\(1,\)",
    ),
    "rank": (
        lambda f, t: f.attention(t([1]), t([1]), t([1])),
        ValueError,
        r"attention.*'q'.*\(1,\)",
    ),
    "dtype": (lambda f, t: f.silu(t([1], "int32")), TypeError, "silu.*'x'.*int32"),
    "attribute": (lambda f, t: f.softmax(t([1]), 3), IndexError, "softmax.*'dim' is 3"),
    "its type": (lambda f, t: f.softmax(t([1]), "last"), TypeError, "softmax.*'dim'.*last"),
    "a float for an int": (lambda f, t: f.softmax(t([1]), 0.5), TypeError, r"softmax.*'dim'.*0\.5"),
    "huge int": (lambda f, t: f.softmax(t([1]), 2**70), ValueError, "softmax.*'dim'.*overflows"),
    "too few": (lambda f, t: f.add(t([1])), TypeError, "add.*'y'"),
    "too many": (lambda f, t: f.abs(t([1]), 2), TypeError, "abs.*2 were given"),
    "None": (lambda f, t: f.abs(None), TypeError, "abs.*'x'.*None"),
    "a list": (lambda f, t: f.abs([1.0]), TypeError, "abs.*'x'.*list"),
    "an array": (lambda f, t: f.abs(np.ones(1)), TypeError, "abs.*'x'.*numpy"),
    "no kernel": (
        lambda f, t: f.demo.cube_opaque(t([1], "int32")),
        NotImplementedError,
        "cube_opaque.*int32",
    ),
}


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_input_is_named_and_the_next_call_works(framework, call, error, message):
    with pytest.raises(error, match=message):
        call(framework.ops, framework.tensor)
    assert framework.array(framework.ops.abs(framework.tensor([-2]))).tolist() == [2]


@pytest.mark.parametrize(("caller", "owner"), list(itertools.permutations(FRAMEWORKS, 2)))
def test_another_frameworks_tensor_is_refused(caller, owner):
    with pytest.raises(uo.UnifiedOpsError, match=f"abs: 'x' must be a tensor of .*, got a {owner}"):
        Framework(caller).ops.abs(Framework(owner).tensor([1]))


@in_both_modes
def test_a_kernels_exception_reaches_python(framework, graph):
    with pytest.raises(Exception, match="demo::throwing: 'x' starts with a negative number"):
        framework.array(framework.call("demo::throwing", framework.tensor([-1]), graph=graph)[0])
    assert framework.array(framework.ops.demo.throwing(framework.tensor([1]))).tolist() == [1]


@in_both_modes
def test_an_op_with_no_gradient_says_so(framework, graph):
    x = framework.tensor([2])
    with pytest.raises(Exception, match="demo::cube_opaque: has no gradient"):
        framework.gradients("demo::cube_opaque", [x], [0], [x], graph)


@in_both_modes
def test_a_gradient_that_the_backward_lacks_is_never_zero(framework, graph):
    x, weight, one = (framework.tensor([value]) for value in (2, 3, 1))
    assert framework.gradients("demo::weigh", [x, weight], [0], [one], graph)[0].tolist() == [3]
    # These two do not tell a backward which of its gradients are wanted.
    if framework.name == "mindspore" or (framework.name == "paddle" and graph):
        assert np.isnan(framework.gradients("demo::weigh", [x, weight], [1], [one], graph)[0])
    else:
        with pytest.raises(Exception, match="demo::weigh: has no gradient for 'weight'"):
            framework.gradients("demo::weigh", [x, weight], [1], [one], graph)


def test_squares_that_overflow_float16_are_summed_in_float32(framework):
    x, gamma = framework.tensor([[100, 700]], "float16"), framework.tensor([1, 2], "float16")
    # By hand: the root mean square of 100 and 700 is exactly 500.
    assert_allclose(framework.array(framework.ops.rms_norm(x, gamma, 0.0)[0]), [[0.2, 2.8]], 1e-3)


def test_a_large_mean_and_values_that_are_not_finite(framework):
    # By hand: two points lie one standard deviation to each side of their mean.
    y = framework.ops.layer_norm(framework.tensor([[1e6, 1e6 + 0.25] * 20]), [40], eps=0.0)[0]
    assert_allclose(framework.array(y), [[-1, 1] * 20], 1e-6)
    logits = framework.tensor([[1e38, -1e38, -np.inf], [np.nan, 0, np.inf]])
    assert_array_equal(framework.array(framework.ops.softmax(logits)), [[1, 0, 0], [np.nan] * 3])
    experts = framework.array(framework.ops.moe_gating_topk(logits, 3)[1])
    assert np.sort(experts).tolist() == [[0, 1, 2]] * 2


def needs_a_current_mindspore(name, reason):
    if name == "mindspore" and metadata.version(name).startswith(("2.8.", "2.9.")):
        pytest.skip(f"before MindSpore 2.10, {reason}")


def test_a_write_that_overlaps_what_it_reads_uses_the_old_values(framework):
    needs_a_current_mindspore(framework.name, "a write to a view is refused")
    data = normal(300, 300)
    x = framework.tensor(data)
    framework.ops.add_(x, framework.harness.transposed(x))
    assert_array_equal(framework.array(x), data + data.T)
    x = framework.tensor(data)
    framework.ops.add_(x[1:], x[:-1])
    assert_array_equal(framework.array(x)[1:], data[1:] + data[:-1])


def test_a_written_tensor_keeps_its_place_among_the_results(framework):
    x = framework.tensor([4])
    returned = framework.ops.demo.halve_(x)
    assert [framework.array(each).tolist() for each in (x, *returned)] == [[2], [4], [2], [-4]]


def test_one_tensor_cannot_be_written_as_two_arguments(framework):
    x = framework.tensor([1])
    with pytest.raises(ValueError, match=r"demo::swap: 'x' and 'y' .* share memory"):
        framework.ops.demo.swap(x, x)


def test_a_tensor_that_overlaps_itself_cannot_be_written(framework):
    needs_a_current_mindspore(framework.name, "a write to a view is refused")
    base, y = framework.tensor([1]), framework.tensor([1, 2, 3, 4])
    x = base.as_strided([4], [0]) if framework.name == "paddle" else base.broadcast_to((4,))
    with pytest.raises(Exception, match=r"add_: 'x' .*share memory"):
        framework.array(framework.ops.add_(x, y))
    assert framework.array(base).tolist() == [1]


def test_threads_call_at_once_with_shapes_that_nobody_has_seen(framework):
    barrier = threading.Barrier(4)
    # Made here, since MindSpore's own ops may abort when several threads call them.
    arrays = [[normal(n, 1009, seed=seed) for n in range(1, 70)] for seed in range(4)]
    shares = [[(x, framework.tensor(x)) for x in share] for share in arrays]

    def work(inputs):
        barrier.wait()
        return [(x, framework.ops.abs(tensor)) for x, tensor in inputs]

    with ThreadPoolExecutor(4) as pool:
        for x, y in itertools.chain(*pool.map(work, shares)):
            assert_array_equal(framework.array(y), np.abs(x))


def test_an_old_framework_is_refused_with_the_oldest_that_works():
    script = "import torch; torch.__version__ = '2.5.1'; import unified_ops.torch"
    assert "needs torch 2.6 or later, but 2.5.1" in run_python(script, check=False).stderr


MAKERS = {"torch": "torch.tensor", "mindspore": "mindspore.Tensor", "paddle": "paddle.to_tensor"}


@pytest.mark.slow
@pytest.mark.parametrize("order", list(itertools.permutations(FRAMEWORKS)), ids=" ".join)
def test_any_import_order_shares_one_kernel_library(order):
    calls = (
        f"import {name}; assert unified_ops.{name}.abs({MAKERS[name]}([-2.0])).tolist() == [2]"
        for name in order
    )
    maps = run_python(
        "\n".join(["import unified_ops", *calls, "print(open('/proc/self/maps').read())"])
    )
    code = [
        line for line in maps.stdout.splitlines() if "libunified_ops" in line and "r-xp" in line
    ]
    assert len(code) == 1


def test_mindspore_after_paddle_gets_its_own_dnnl_and_no_other_library_does():
    run_python("""
        import ctypes, paddle, unified_ops.mindspore, mindspore as ms

        assert ms.ops.conv2d(ms.ops.ones((1, 1, 3, 3)), ms.ops.ones((1, 1, 3, 3))).item() == 9
        assert not hasattr(ctypes.CDLL(None), "dnnl_version")
    """)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_alone_in_a_process_it_forks_and_exits_with_work_queued(name):
    needs_a_current_mindspore(name, "a forked child cannot run its ops")
    script = f"""
        import os, signal, sys
        for other in {set(FRAMEWORKS) - {name}}:
            sys.modules[other] = None
        import numpy as np, {name}, unified_ops.numpy, unified_ops.{name} as ours
        data = np.full((512, 1024), -2, "float32")
        x = {MAKERS[name]}(data)
        assert ours.abs(x).numpy().min() == unified_ops.numpy.abs(data).min() == 2
        if os.fork() == 0:
            signal.alarm(30)
            right = unified_ops.numpy.abs(data).min() == 2
            right &= ours.abs(x).numpy().min() == 2
            os._exit(0 if right else 1)
        assert os.wait()[1] == 0
        queued = [ours.silu(x) for _ in range(200)]
    """
    run_python(script, env={"OMP_NUM_THREADS": 2})
