"""The kit finds each of these deliberate mistakes, and shows a small case of it."""

import numpy as np
import pytest
from support import FRAMEWORKS, run_python

import unified_ops as uo
from unified_ops.core.errors import UnifiedOpsWarning
from unified_ops.core.plugins import extensions
from unified_ops.core.plugins.registry import definition_of
from unified_ops.extend import Harness
from unified_ops.testing import check_op, conformance_test
from unified_ops.testing.conformance.kit import run_kit


def doubling(name, infer=lambda x: x, **options):
    op = uo.op(f"wrong::{name}(Tensor x) -> Tensor", **options)(infer)
    op.reference(lambda xp, x: x * 2)

    @op.samples(dtypes=["float32"])
    def _(s):
        yield s.call(s.tensor(*s.sizes(rows=1, width=8)))
        yield s.call(s.tensor(4, 8))

    return op


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        ("bad_tail", r"(?s)values: 'out'.*for wrong::bad_tail\(x=float32\[1, 1\]\) on \[\["),
        ("overrun", "out of bounds"),
        ("writes_its_input", "'x' is not marked as mutated"),
        ("ignores_strides", "transposed inputs: 'out'"),
        ("wrong_signature", "does not match the schema: it has 3 parameters, not 2"),
    ],
)
def test_a_wrong_kernel(kernel, finding):
    with pytest.raises(AssertionError, match=finding):
        check_op(doubling(kernel, cpu=uo.Cpp("wrong.cpp", symbol=kernel)), frameworks=["numpy"])


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_wrong_gradient(name):
    op = doubling(f"gradient_in_{name}")

    @op.backward
    def _(xp, grad_out):
        return grad_out * 2.1

    with pytest.raises(AssertionError, match=rf"\[{name}\] gradients: the gradient of 'x'"):
        check_op(op, frameworks=[name])


def test_a_wrong_shape():
    op = doubling("shape", lambda x: uo.TensorSpec(x.shape[::-1], x.dtype))
    with pytest.raises(AssertionError, match=r"the shape \(0, 8\).*inference gave float32\[8, 0\]"):
        check_op(op, frameworks=["numpy"])


def test_a_missing_check():
    op = doubling("unchecked")

    @op.samples
    def _(s):
        yield s.call(s.tensor(3))
        yield s.call(s.tensor(3, 3)).fails("x")

    with pytest.raises(AssertionError, match="'x' is wrong, but the call raised no error"):
        check_op(op, frameworks=["numpy"])


def outcome_of(op, framework, graphs=False):
    (outcome,) = run_kit(definition_of(op), frameworks=[framework], graphs=graphs)
    return outcome


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_wrong_second_order(name):
    op = uo.op(f"wrong::second_in_{name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: x * x)
    op.samples(lambda s: [s.call(s.array([1, -2, 3]))], dtypes=["float32"])
    # On whole numbers the floor changes no value, but it has no slope.
    op.backward(lambda xp, grad_out, x: grad_out * 2 * xp.floor(x))

    outcome = outcome_of(op, name)
    assert outcome.result("gradients").status == "passed"
    (failure,) = outcome.failures
    assert failure.startswith("second order: the second order for 'x' is ")


def test_a_harness_without_a_second_order_is_skipped(monkeypatch):
    kind = type(extensions.load_adapter("torch").harness("cpu"))
    monkeypatch.setattr(kind, "second_gradients", Harness.second_gradients)
    outcome = outcome_of(doubling("old_harness"), "torch")
    assert (outcome.status, outcome.result("gradients").status) == ("passed", "passed")
    assert outcome.result("second order").status == "skipped"
    assert "does not define second_gradients" in outcome.result("second order").reason


def test_what_needs_a_reference_is_skipped_without_one():
    kernel = uo.Cpp("wrong.cpp", symbol="right", dtypes=["float32"])
    op = uo.op("wrong::no_reference(Tensor x) -> Tensor", cpu=kernel)(lambda x: x)
    op.backward(lambda xp, grad_out: grad_out * 2)
    outcome = outcome_of(op, "torch")
    assert (outcome.status, outcome.result("gradients").status) == ("passed", "passed")
    for result in map(outcome.result, ["values", "second order"]):
        assert result.status == "skipped" and "it has no reference" in result.reason


def test_kernels_that_never_run_fail_each_with_its_reason():
    kernels = [
        uo.Cpp("wrong.cpp", symbol="right", dtypes=["float64"]),
        uo.Cpp("wrong.cpp", symbol="right", when=lambda x: x.numel == 0),
    ]
    op = doubling("idle", cpu=kernels)
    reasons = r"(?s)no kernel ran on cpu.*it takes float64, not float32.*its when= is false"
    for _ in range(2):  # The second time, its calls have been planned before.
        with pytest.raises(AssertionError, match=reasons):
            check_op(op, frameworks=["torch"], graphs=False)


@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_kernel_and_reference_calls_are_counted_apart(name):
    kernel = uo.Cpp("wrong.cpp", symbol="right", when=lambda x: x.shape == (4, 8))
    op = doubling(f"counted_in_{name}", cpu=kernel)
    op.samples(lambda s: [s.call(s.tensor(n, 8)) for n in (4, 2, 3)], dtypes=["float32"])
    for _ in range(2):
        outcome = outcome_of(op, name)
        result = outcome.result("sliced inputs")
        assert (result.calls, result.kernel_calls, result.reference_calls) == (3, 1, 2)
        assert outcome.result("kernels").status == "passed"


def test_an_op_for_another_device_is_skipped():
    op = uo.op("wrong::npu_only(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnAbs"))(lambda x: x)
    with pytest.warns(UnifiedOpsWarning, match="wrong::npu_only was skipped.*--device npu"):
        check_op(op, frameworks=["numpy"])
    with pytest.raises(pytest.skip.Exception, match="--device npu"):
        conformance_test([op], frameworks=["numpy"])(op)


@pytest.mark.parametrize(
    ("kernel", "cause", "name"), [("faults", "SIGSEGV", "numpy"), ("aborts", "SIGABRT", "torch")]
)
def test_a_kernel_that_crashes(kernel, cause, name):
    op = doubling(kernel, cpu=uo.Cpp("wrong.cpp", symbol=kernel))
    finding = rf"values: the process crashed.*{cause}.*\n +for wrong::{kernel}\(x=float32\[4, 8\]\)"
    with pytest.raises(AssertionError, match=finding):
        check_op(op, frameworks=[name])
    assert getattr(uo.numpy.wrong, kernel)(np.float32([3])).tolist() == [6]


def test_a_crash_that_ends_the_process_still_names_the_call():
    script = """
        import os, unified_ops as uo
        op = uo.op("wrong::fatal(Tensor x) -> Tensor")(lambda x: x)
        op.reference(lambda xp, x: os.abort() if x.shape == (33, 8) else x * 2)
        uo.testing.check_op(op, frameworks=["numpy"])
    """
    finished = run_python(script, check=False)
    assert finished.returncode < 0
    assert "the process crashed\n    for wrong::fatal(x=float" in finished.stderr
    assert "[33, 8])" in finished.stderr


def numpy_rng(generator):
    return np.random.default_rng([generator.seed, generator.offset])


@pytest.mark.parametrize(
    ("name", "draw", "finding"),
    [
        ("unseeded", lambda g, shape: np.random.default_rng().random(shape), "the same seed gave"),
        ("frozen", lambda g, shape: np.random.default_rng(0).random(shape), "the same results"),
        ("biased", lambda g, shape: numpy_rng(g).random(shape) * 0.9, "the sum of 'out'"),
        ("alike", lambda g, shape: np.full(shape, numpy_rng(g).random()), "the spread of the sum"),
        ("right", lambda g, shape: numpy_rng(g).random(shape), None),
    ],
)
def test_a_random_kernel_with_a_stream_of_its_own(name, draw, finding):
    def kernel(x, generator):
        return draw(generator, x.shape).astype(x.dtype)

    schema = f"wrong::{name}(Tensor x, Generator? generator=None) -> Tensor"
    op = uo.op(schema, cpu=uo.Python(kernel, framework="numpy"))(lambda x: x)
    op.reference(lambda xp, x, generator: xp.random_uniform(generator, x.shape))

    @op.samples(dtypes=["float32"])
    def _(s):
        yield s.call(s.tensor(40)).within(out=1)  # No element need be the reference's.

    if finding is None:
        return check_op(op, frameworks=["numpy"])
    with pytest.raises(AssertionError, match=f"(repeatability|distribution): .*{finding}"):
        check_op(op, frameworks=["numpy"])


def test_a_number_on_which_inference_and_the_reference_differ():
    op = uo.op("wrong::count(Tensor x) -> int")(lambda x: x.numel + 1)
    op.reference(lambda xp, x: x.size)
    with pytest.raises(AssertionError, match=r"numbers: 'out' is 25.0 .* should be 24"):
        check_op(op, frameworks=["numpy"])


def test_a_reference_that_gives_more_than_the_bound():
    op = doubling("bound", lambda x: uo.TensorSpec((x.shape[0], uo.at_most(1)), x.dtype))
    with pytest.raises(AssertionError, match=r"inference gave float32\[\d, at most 1\]"):
        check_op(op, frameworks=["numpy"])
