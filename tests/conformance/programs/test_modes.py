"""A quick sample of programs in every mode. `tools/programs.py MODE --seeds N` shrinks one."""

import pytest
from support import FRAMEWORKS

from unified_ops.testing.programs import vocabulary
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.modes import MODES
from unified_ops.testing.programs.running import Worker
from unified_ops.testing.programs.verdicts import FAILURES, NEEDLESS, Judge, Kind


@pytest.fixture(scope="module")
def workers():
    """A framework's modes share a process. GRAPH_MODE, which lasts, is the last of MindSpore's."""
    with Worker() as first, Worker() as second, Worker() as third:
        yield dict(zip(FRAMEWORKS, (first, second, third), strict=True))


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(mode, id=name, marks=pytest.mark.xdist_group(f"programs-{mode.framework}"))
        for name, mode in MODES.items()
    ],
)
def test_programs_give_what_native_ops_give(workers, mode):
    words = vocabulary.everything()
    judge = Judge(mode, workers[mode.framework].run, words.modules)
    # A mode that lacks a feature refuses many programs, so it needs more of them for a fair share.
    count, agreed = 40 if mode.compiler == "eager" or mode.lacks else 8, 0
    for seed in range(count):
        program = generate(seed, mode, words)
        verdict = judge(program)
        report = f"seed {seed}: {verdict.kind.value}: {verdict.cause}\n{verdict.detail}"
        assert verdict.kind not in FAILURES, report
        assert NEEDLESS not in verdict.cause, report
        agreed += verdict.kind is Kind.AGREES
    assert agreed >= (0.5 if mode.lacks else 0.75) * count
