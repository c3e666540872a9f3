"""A sample of the random programs. `tools/programs.py MODE --real-ascend --seeds N` shrinks one."""

import pytest

from unified_ops.testing.programs import vocabulary
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.modes import MODES
from unified_ops.testing.programs.running import Worker
from unified_ops.testing.programs.verdicts import FAILURES, NEEDLESS, Judge, Kind

pytestmark = pytest.mark.xdist_group("programs-mindspore-ascend")


@pytest.mark.parametrize(("compiler", "count"), [("eager", 60), ("ast", 12), ("graph", 12)])
def test_programs_give_what_native_ops_give(compiler, count):
    mode, words, agreed = MODES[f"mindspore-{compiler}"], vocabulary.everything(), 0
    with Worker(real_ascend=True) as worker:
        judge = Judge(mode, worker.run, words.modules, "npu")
        for seed in range(count):
            verdict = judge(generate(seed, mode, words))
            report = f"seed {seed}: {verdict.kind.value}: {verdict.cause}\n{verdict.detail}"
            assert verdict.kind not in FAILURES, report
            assert NEEDLESS not in verdict.cause, report
            agreed += verdict.kind is Kind.AGREES
    assert agreed >= 0.75 * count
