"""The generator, the oracle, the verdicts and the shrinker can be trusted to find a fault."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from support.catalog import RELEASED

import unified_ops as uo
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing.conformance.kit import run_kit
from unified_ops.testing.programs import oracle, scripts, vocabulary
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.modes import MODES
from unified_ops.testing.programs.program import Program, Step
from unified_ops.testing.programs.running import Died, Worker, run_here
from unified_ops.testing.programs.shrinking import shrink
from unified_ops.testing.programs.verdicts import Judge, Kind

EAGER = MODES["torch-eager"]
JUDGE = Judge(EAGER, run_here)


def tripling(name, reference=lambda xp, x: x * 3, backward=None, native="r = a * 3"):
    """The form of an op that claims to be `native`."""
    op = uo.op(f"faulty::{name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(reference)
    if backward:
        op.backward(backward)
    uo.register(op)
    return vocabulary.form("a -> r", native, op=op.name, arguments={"x": "a"}, weight=3)


def program_of(*steps, backward="none"):
    given = vocabulary.random_inputs(np.random.default_rng(0))
    return Program(given, steps, steps[-1].results, backward)


@pytest.fixture(scope="module")
def drawn():
    return [generate(seed, EAGER, vocabulary.everything()) for seed in range(200)]


def test_programs_use_every_op_construct_and_backward(drawn):
    ops = set(RELEASED)
    assert len(ops) >= 19 and set().union(*(each.ops for each in drawn)) > ops
    assert set().union(*(each.constructs for each in drawn)) == set(EAGER.constructs)
    assert {each.backward for each in drawn} == {"none", "first", "repeated", "second"}
    assert any(step.hooked for each in drawn for step in each.steps)


def test_a_seed_gives_the_same_program_again(drawn):
    assert JUDGE.script(generate(7, EAGER, vocabulary.everything())) == JUDGE.script(drawn[7])
    assert len(set(map(JUDGE.script, drawn))) == len(drawn)


def test_the_oracle_gives_what_torch_gives_in_float64():
    for seed in range(40):
        program = generate(seed, EAGER, vocabulary.everything(), risk=0)
        widened = JUDGE.script(program.twin()).replace('"float32")', '"float32").astype(float)')
        for found, expected in zip(run_here(widened), oracle.expected(program), strict=True):
            for label, right in expected.items():
                tolerance = 1e-4 if label.startswith("second") else 1e-6
                assert not oracle.difference(found[label], right, tolerance), (seed, label)


@pytest.mark.parametrize(
    ("name", "fault", "cause", "backward"),
    [
        ("value", {"reference": lambda xp, x: x * 3.05}, "a value", "none"),
        ("gradient", {"backward": lambda xp, grad_out: grad_out * 2}, "a gradient", "first"),
    ],
)
def test_a_wrong_op_is_found_and_shrunk_to_a_script(tmp_path, name, fault, cause, backward):
    words = vocabulary.Vocabulary((*vocabulary.NATIVE, tripling(name, **fault)))
    programs = (generate(seed, EAGER, words, risk=0) for seed in range(50))
    program = next(p for p in programs if len(p.steps) > 5 and JUDGE(p).kind is Kind.WRONG)

    small, verdict = shrink(program, JUDGE(program), JUDGE)
    assert (verdict.kind, verdict.cause) == (Kind.WRONG, cause)
    assert [step.form.op for step in small.steps] == [f"faulty::{name}"]
    assert (small.backward, small.calls, small.constructs) == (backward, 1, set())

    def run_alone(program):
        (tmp_path / "alone.py").write_text(scripts.with_check(JUDGE.script(program), program))
        runpy.run_path(str(tmp_path / "alone.py"), run_name="__main__")

    run_alone(small.twin())
    with pytest.raises(AssertionError, match=r"is\n"):
        run_alone(small)


def test_native_ops_excuse_only_the_same_wrong_value():
    # Here the framework's own `sigmoid` is wrong.
    judge = Judge(replace(EAGER, spellings={"sigmoid": "A * 3"}), run_here)
    alike = tripling("alike", native="r = sigmoid(a)")
    unlike = tripling("unlike", lambda xp, x: x * 4, native="r = sigmoid(a)")
    assert judge(program_of(Step(alike, ("x",), ("v",), "module"))).kind is Kind.NATIVE
    assert judge(program_of(Step(unlike, ("x",), ("v",), "module"))).kind is Kind.WRONG


def test_an_error_is_a_refusal_only_if_it_names_the_op():
    refused = vocabulary.form("a -> r", "r = a * 3", op="softmax", arguments={"x": "a", "dim": "5"})
    verdict = JUDGE(program_of(Step(refused, ("x",), ("v",), "name")))
    assert verdict.kind is Kind.REFUSED and verdict.detail.startswith("softmax: ")

    broken = replace(refused, arguments={"x": "a"}, ours="r = call.reshape(3)")
    verdict = JUDGE(program_of(Step(broken, ("x",), ("v",), "name")))
    assert verdict.kind is Kind.ERROR and verdict.detail.endswith("In native ops: agrees")


def test_a_worker_survives_a_crash_and_a_hang():
    answer = "CALLS = [{'x': 2}]\ndef observe(x):\n    return {'y': x + 1}"
    with Worker() as worker:
        died = worker.run("import ctypes\nctypes.string_at(0)")
        assert died.cause == "Segmentation fault" and "string_at" in died.log
        assert worker.run(answer) == [{"y": 3}]
    with Worker(timeout=0.5) as worker:
        assert worker.run("import time\ntime.sleep(600)") == Died("no answer in 0.5 s", "")


def test_the_kit_finds_a_backward_that_is_right_only_on_the_sample(framework):
    op = uo.op(f"faulty::lucky_in_{framework.name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: x * x)
    op.samples(lambda s: [s.call(s.array([1, -2, 3]))], dtypes=["float32"])
    op.backward(lambda xp, grad_out, x: grad_out * (2 * x + 1000 * (x - xp.round(x)) ** 2))

    (outcome,) = run_kit(definition_of(op), frameworks=[framework.name], graphs=False)
    (failure,) = outcome.failures
    assert failure.startswith("programs: In call") and f"lucky_in_{framework.name}(" in failure


def test_the_kit_says_why_it_makes_no_programs():
    op = uo.op("faulty::half(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: x * 2)
    op.samples(lambda s: [s.call(s.tensor(3))], dtypes=["float16"])
    outcomes = run_kit(definition_of(op), frameworks=["numpy", "torch"], graphs=False)
    assert [each.result("programs").reason for each in outcomes] == [
        "programs are not written for numpy",
        "programs compute in float32, and it has no sample in that",
    ]
