"""How long a user waits for the compiler, from an empty cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from startup import first_call

import unified_ops as uo
from unified_ops.kernels.runtime import isa

_KERNELS = {
    "plain kernel": "unified_ops/cli/templates/softplus.cpp.in",
    "tuned kernel and its backward": "examples/acme_ops/src/acme_ops/softplus.cpp",
}


def _kernel(source, folder):
    copy = folder / "kernel.cpp"
    copy.write_text((Path(__file__).parents[1] / source).read_text())
    start = time.perf_counter()
    uo.OpBuilder(
        "kernel", copy, cflags=isa.compiler_flags()[isa.active()], build_dir=folder
    ).build()
    return time.perf_counter() - start


def _new_plugin(folder):
    """Time creating, installing and checking a plugin, with the bridges already built.

    The plugin is installed into its own folder, outside the environment.
    """
    start = time.perf_counter()
    for words in ("unified_ops new my-ops", "pip install -t site ./my-ops", "unified_ops check"):
        environment = {**os.environ, "PYTHONPATH": str(folder / "site")}
        command = [sys.executable, "-m", *words.split()]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(options, threads):
    if threads != max(options.threads):
        return
    cases = {
        f"first call in {name}": lambda folder, name=name: first_call(name, cache=folder)
        for name in ("torch", "mindspore", "paddle")
    }
    for case, source in _KERNELS.items():
        cases[case] = lambda folder, source=source: _kernel(source, folder)
    cases["new, pip install and check"] = _new_plugin
    for case, timed in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            yield {"case": case, "seconds": {"ours": timed(Path(folder))}}
