"""Run seeded programs in one mode, and compare each with its twin in native ops.

    python tools/programs.py torch-eager --count 1000
    python tools/programs.py paddle-sot --seeds 17 40 --shrink 2
    python tools/programs.py mindspore-ast --real-ascend

It exits with 1 if a program gives a wrong value, an error or a crash, and its twin does not.
"""

import argparse
import collections
import sys
import textwrap
from pathlib import Path

from unified_ops.testing.programs import scripts, vocabulary
from unified_ops.testing.programs.generator import generate
from unified_ops.testing.programs.modes import MODES
from unified_ops.testing.programs.program import Program
from unified_ops.testing.programs.running import Worker
from unified_ops.testing.programs.shrinking import shrink
from unified_ops.testing.programs.verdicts import FAILURES, Judge, Kind, Verdict


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", choices=MODES)
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=100, help="how many seeds")
    add("--seeds", type=int, nargs="+", help="only these, shrunk even if they are not our fault")
    add("--shrink", type=int, default=3, metavar="N", help="shrink one program for N causes")
    add("--save", type=Path, metavar="FOLDER", help="write shrunk scripts there, not to stdout")
    add("--show", action="store_true", help="print each script, and run nothing")
    add("--real-ascend", action="store_true", help="on npu, under simulate_ascend(real=True)")
    add("--timeout", type=float, default=300, help="seconds after which a program has hung")
    return parser.parse_args()


def minimal_script(program: Program, verdict: Verdict, judge: Judge, worker: Worker) -> str:
    # Each crash costs a new process.
    program, verdict = shrink(program, verdict, judge, 20 if verdict.kind is Kind.CRASH else 80)
    notes = f"{verdict.kind.value}: {verdict.cause}\n{verdict.detail}"
    worker.stop()
    if judge(program).kind is not verdict.kind:
        notes += "\nIt does not fail so in a new process, so an earlier program has a part in it."
    comment = textwrap.indent(notes, "# ", lambda line: True)
    return f"{comment}\n{scripts.with_check(judge.script(program), program)}"


def main() -> int:
    options = parse_arguments()
    mode, words = MODES[options.mode], vocabulary.everything()
    seeds = options.seeds or range(options.first, options.first + options.count)
    groups = collections.defaultdict(list)
    shrunk = 0
    with Worker(options.timeout, real_ascend=options.real_ascend) as worker:
        judge = Judge(mode, worker.run, words.modules, "npu" if options.real_ascend else "cpu")
        for seed in seeds:
            program = generate(seed, mode, words)
            if options.show:
                print(scripts.with_check(judge.script(program), program))
                continue
            verdict = judge(program)
            group = groups[verdict.kind, verdict.cause]
            group.append(seed)
            if verdict.kind is Kind.AGREES:
                continue
            print(f"seed {seed}: {verdict.kind.value}: {verdict.cause}", flush=True)
            is_wanted = options.seeds or (verdict.kind in FAILURES and len(group) == 1)
            if is_wanted and shrunk < options.shrink:
                shrunk += 1
                text = minimal_script(program, verdict, judge, worker)
                if options.save:
                    options.save.mkdir(parents=True, exist_ok=True)
                    (options.save / f"{mode.name}-{seed}.py").write_text(text)
                else:
                    print(text, flush=True)
    for kind in Kind:
        causes = {cause: found for (each, cause), found in groups.items() if each is kind}
        if causes:
            print(f"{sum(map(len, causes.values())):5} {kind.value}")
        for cause, found in causes.items() if kind is not Kind.AGREES else ():
            print(f"{len(found):11} {cause} (seeds {' '.join(map(str, found[:12]))})")
    return int(any(kind in FAILURES for kind, _ in groups))


if __name__ == "__main__":
    sys.exit(main())
