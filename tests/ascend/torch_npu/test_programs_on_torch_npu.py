"""A sample of the random programs. `tools/programs.py MODE --real-ascend --seeds N` shrinks one."""

import pytest

from unified_ops.testing.programs import vocabulary
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.modes import MODES
from unified_ops.testing.programs.running import Raised, Worker
from unified_ops.testing.programs.verdicts import FAILURES, NEEDLESS, Judge, Kind

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("programs-torch_npu")]


@pytest.fixture(scope="module")
def worker():
    with Worker(real_ascend=True) as started:
        yield started


@pytest.mark.parametrize(("name", "count"), [("torch-eager", 100), ("torch-compile", 16)])
def test_programs_give_what_native_ops_give(worker, name, count):
    mode, words = MODES[name], vocabulary.everything()
    judge, agreed = Judge(mode, worker.run, words.modules, "npu"), 0
    for seed in range(count):
        verdict = judge(generate(seed, mode, words))
        report = f"seed {seed}: {verdict.kind.value}: {verdict.cause}\n{verdict.detail}"
        # A function that the simulator lacks would fail native ops alike, and hide a program.
        assert verdict.kind not in (*FAILURES, Kind.NATIVE), report
        assert NEEDLESS not in verdict.cause, report
        agreed += verdict.kind is Kind.AGREES
    assert agreed >= 0.75 * count


def test_a_program_that_stays_on_the_cpu_is_an_error(worker):
    outcome = worker.run("CALLS = [{}]\n\ndef observe():\n    return {}\n")
    assert isinstance(outcome, Raised) and "launched nothing" in outcome.messages[0]
