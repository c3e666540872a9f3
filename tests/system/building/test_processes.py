"""Builds that are killed, that race each other, or that may not write."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from support import run_python

import unified_ops as uo

BUILD = """
import ctypes, os, sys
import unified_ops as uo
builder = uo.OpBuilder("answer", sys.argv[1])
open(f"{sys.argv[1]}.{os.getpid()}.ready", "w").close()
library = builder.build()
print(ctypes.CDLL(str(library)).answer(), library)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIFIED_OPS_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }\n')
    return tmp_path / "answer.cpp"


@pytest.fixture
def use_compiler(tmp_path, monkeypatch):
    def use(script):
        (tmp_path / "compiler").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "compiler").chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / "compiler"))

    return use


@pytest.fixture
def start(source):
    with ExitStack() as stack:

        def start_one():
            process = subprocess.Popen(
                [sys.executable, "-c", BUILD, source],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_one


def test_the_run_after_a_killed_build_builds(source, tmp_path, use_compiler, start):
    # The first link leaves half a library and hangs, outliving the process that asked for it.
    marker = tmp_path / "hanging"
    use_compiler(
        f'if [ "$1" = -shared ] && [ ! -e {marker} ]; then\n'
        f"  echo half > library.so; echo $$ > {marker}.new; mv {marker}.new {marker}\n"
        '  exec sleep 120\nfi\nexec g++ "$@"'
    )
    victim = start()
    deadline = time.monotonic() + 120
    while not marker.exists():
        assert victim.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    try:
        victim.kill()
        assert victim.wait(60) == -signal.SIGKILL
        assert run_python(BUILD, str(source), timeout=100).stdout.startswith("42 ")
        assert list((tmp_path / "cache").glob("*/work-*")) == []
    finally:
        with suppress(ProcessLookupError):
            os.kill(int(marker.read_text()), signal.SIGKILL)


def test_eight_ranks_on_a_cold_cache_share_one_build(tmp_path, use_compiler, start):
    # No compile ends before every rank is about to build.
    all_ready = f"[ $(ls {tmp_path}/*.ready | wc -l) = 8 ]"
    use_compiler(
        f"echo started >> {tmp_path}/calls\n"
        f"timeout 100 sh -c 'until {all_ready}; do sleep 0.05; done' && exec g++ \"$@\""
    )
    ranks = [start() for _ in range(8)]
    outputs = [rank.communicate(timeout=200) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 8, outputs
    (only,) = {out for out, _ in outputs}
    assert only.startswith("42 ")
    # One compile, one link, and two questions about the compiler's own folders.
    assert (tmp_path / "calls").read_text().count("started") == 4


def test_threads_share_one_build(source, capsys):
    with ThreadPoolExecutor(4) as pool:
        libraries = set(pool.map(lambda _: uo.OpBuilder("answer", source).build(), range(4)))
    assert len(libraries) == 1
    assert capsys.readouterr().err.count("compiling") == 1


READ_ONLY = """
import ctypes, os, sys
import pytest
import unified_ops as uo

# Root would write anyway, so this process gives up its capabilities.
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
source, home, compiler = sys.argv[1:]
assert ctypes.CDLL(str(uo.OpBuilder("answer", source).build())).answer() == 42
os.environ["CXX"] = compiler
assert ctypes.CDLL(str(uo.OpBuilder("answer", source).build())).answer() == 42
with pytest.raises(uo.UnifiedOpsError, match="Set UNIFIED_OPS_CACHE_DIR"):
    uo.OpBuilder("other", source).build()

del os.environ["UNIFIED_OPS_CACHE_DIR"]
os.environ.pop("XDG_CACHE_HOME", None)
os.environ["HOME"] = home
with pytest.raises(uo.UnifiedOpsError, match=f"{home}/.cache/unified_ops.*UNIFIED_OPS_CACHE_DIR"):
    uo.OpBuilder("answer", source).build()
"""


def test_a_read_only_cache_or_home_serves_what_it_has_or_names_the_variable(source, tmp_path):
    uo.OpBuilder("answer", source).build()
    (tmp_path / "home").mkdir()
    frozen = [tmp_path / "home", tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
    for path in frozen:
        path.chmod(0o500)
    try:
        run_python(READ_ONLY, str(source), str(tmp_path / "home"), "g++ -DANOTHER_COMPILER")
    finally:
        for path in frozen:
            path.chmod(0o700)
