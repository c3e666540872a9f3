"""What several test modules share."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ("torch", "mindspore", "paddle")


def run(command, *, check=True, timeout=300, env=None, **options):
    """Run a command to its end. `env` adds to this process's; no child outlives the call."""
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        **options,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert not check or process.returncode == 0, f"exit {process.returncode}\n{out}\n{err[-6000:]}"
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def run_python(code, *arguments, **options):
    return run([sys.executable, "-c", textwrap.dedent(code), *arguments], **options)


def run_cli(*arguments, **options):
    return run([sys.executable, "-m", "unified_ops", *arguments], **options)


def require_program(name):
    """Only outside CI may a missing system tool skip a test."""
    if shutil.which(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
