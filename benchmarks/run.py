"""Time unified_ops beside its peers, which take turns with it in one process."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import report

SUITES = ("model", "finetune", "losses", "optimizer", "products", "attention", "paged", "kernels")
SUITES += ("allocator", "calls", "launch", "npu_call", "builds")
# In these suites malloc keeps every block for reuse, and our own recycling of results is off. So
# nobody's time goes on page faults.
_REUSING = ("optimizer", "products", "attention", "paged", "kernels")
_REUSE = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "UNIFIED_OPS_NO_ALLOCATOR": "1",
}
PEERS = ("torch", "torch.compile", "MindSpore", "Paddle", "ONNX Runtime")


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--ops", nargs="+", help="for the kernels suite; all by default")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 512, 8192])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--no-backward", dest="backward", action="store_false")
    parser.add_argument("--save", type=Path, help="append each measurement to this JSON Lines file")
    parser.add_argument("--load", type=Path, help="report on a saved file, and measure nothing")
    parser.add_argument("--chart", type=Path, help="draw the kernels suite into this SVG file")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    return parser.parse_args()


def measured(options):
    """MindSpore and Paddle fix their threads as they start, so each count gets its own process."""
    for suite in options.suites:
        for threads in map(str, options.threads):
            command = [sys.executable, __file__, *sys.argv[1:], "--worker", suite, threads]
            # Paddle's threads would otherwise spin for 200 ms, into the next contender's turn.
            environment = {**os.environ, "OMP_NUM_THREADS": threads, "KMP_BLOCKTIME": "1"}
            environment.update(_REUSE if suite in _REUSING else {})
            with subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, text=True
            ) as worker:
                for line in filter(lambda line: line.startswith('{"suite"'), worker.stdout):
                    if options.save:
                        with options.save.open("a") as file:
                            file.write(line)
                    record = json.loads(line)
                    print(report.progress(record), file=sys.stderr)
                    yield record
            if worker.returncode:
                sys.exit(f"the {suite} suite failed on {threads} threads")


def main():
    options = parse()
    if options.worker:
        suite, threads = options.worker[0], int(options.worker[1])
        for record in importlib.import_module(suite).measure(options, threads):
            print(json.dumps({"suite": suite, "threads": threads, **record}), flush=True)
        return
    lines = options.load.read_text().splitlines() if options.load else None
    records = list(measured(options) if lines is None else map(json.loads, lines))
    print(report.tables(records))
    if options.chart:
        importlib.import_module("chart").draw(records, options.chart)


if __name__ == "__main__":
    main()
