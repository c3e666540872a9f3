"""`check` and `doctor` when a framework, an op or the command itself dies."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import run_cli, run_python

# Two frameworks that compute in NumPy. FAULT is run as `first` is imported, or in its `toys::b`.
PLUGIN = """
import ctypes, os, signal, sys, time
import unified_ops as uo

def fault(moment):
    if os.environ.get("WHEN") == moment:
        exec(os.environ["FAULT"])

fault("discovery")

def doubling(name):
    def reference(xp, x):
        if name == "b" and "first" in sys.modules:
            fault("call")
        return x * 2

    op = uo.op(f"toys::{name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(reference)
    return op

@uo.hookimpl
def unified_ops_operators():
    return [doubling(name) for name in "abc"]

@uo.hookimpl
def unified_ops_adapters():
    return {"first": "first:ADAPTER", "second": "second:ADAPTER"}
"""
FRAMEWORK = """
import os, sys, toys
from unified_ops import extend
from unified_ops.adapters.numpy.harness import NumpyHarness

if {"first", "second"} <= set(sys.modules):
    os._exit(255)  # As Paddle's NPU plug-in does beside another framework.
toys.fault(f"import {__name__}")

class Adapter(extend.Adapter):
    def install(self, op):
        return lambda *arguments: None

    def describe(self):
        return {"version": "1.0"}

    def harness(self, device):
        return NumpyHarness()

ADAPTER = Adapter()
"""
CHECK = "check", "-f", "first", "-f", "second", "--report", "report.json"
FAULTS = {
    "print('no driver', file=sys.stderr, flush=True); ctypes.CDLL(None).exit(-1)": (
        "exit code 255",
        "no driver",
    ),
    "sys.exit('no licence')": ("exit code 1", "no licence"),
    "sys.exit(0)": ("exit code 0",),
    # The worker outlives the framework, and holds every file that it had open.
    "os.fork() == 0 and time.sleep(1000); os.abort()": ("SIGABRT",),
    "raise RuntimeError('install the driver')": ("RuntimeError: install the driver",),
}


@pytest.fixture
def toys(plugin):
    env = plugin("toys", PLUGIN)
    for name in ("first", "second"):
        (env["PYTHONPATH"] / f"{name}.py").write_text(FRAMEWORK)
    # The real frameworks take seconds to import.
    for name in ("torch", "mindspore", "paddle"):
        (env["PYTHONPATH"] / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    return lambda when="", fault="": {**env, "WHEN": when, "FAULT": fault}


def saved():
    return json.loads(Path("report.json").read_text())


def statuses(report, framework):
    return [each["status"] for each in report["outcomes"] if each["framework"] == framework]


def test_frameworks_that_cannot_share_a_process_both_pass(toys):
    printed = json.loads(run_cli(*CHECK, "--json", env=toys()).stdout)
    assert (printed["passed"], printed["complete"], printed["under_way"]) == (True, True, None)
    assert [(each["op"], each["framework"]) for each in printed["outcomes"]] == [
        (f"toys::{op}", name) for op in "abc" for name in ("first", "second")
    ]
    assert printed.items() <= saved().items()
    assert saved()["frameworks"]["second"] == {"version": "1.0"}
    assert sorted(each.name for each in Path().iterdir()) == ["report.json", "site"]
    found = json.loads(run_cli("doctor", "--json", env=toys()).stdout)["frameworks"]
    assert found["first"] == found["second"] == {"version": "1.0"}
    assert found["torch"] == {"version": "not installed"}


@pytest.mark.parametrize(("fault", "words"), FAULTS.items())
def test_a_framework_that_dies_on_import_fails_alone(toys, fault, words):
    env = toys("import first", fault)
    checked = run_cli(*CHECK, env=env, check=False)
    report = saved()
    assert (checked.returncode, report["passed"], report["complete"]) == (1, False, True)
    assert statuses(report, "first") == ["failed"] * 3
    assert statuses(report, "second") == ["passed"] * 3
    assert "FAILED: toys::a, toys::b, toys::c in first: cannot be checked" in checked.stdout

    examined = run_cli("doctor", "--json", env=env, check=False)
    found = json.loads(examined.stdout)
    (problem,) = found["problems"]
    assert examined.returncode == 1 and problem.startswith("first: ")
    assert found["frameworks"]["second"] == {"version": "1.0"} and found["kernels"]
    for text in (checked.stdout, report["frameworks"]["first"]["broken"], problem):
        assert all(word in text for word in words)


def test_a_framework_that_hangs_is_killed(toys):
    run_cli(*CHECK, "--timeout", 8, env=toys("import first", "time.sleep(1000)"), check=False)
    assert "hung: it was killed after 8 seconds" in saved()["frameworks"]["first"]["broken"]
    assert statuses(saved(), "second") == ["passed"] * 3


def test_an_installed_framework_that_lacks_a_module_is_not_passed_over(toys):
    env = toys()
    (env["PYTHONPATH"] / "torch.py").write_text("import a_missing_module")
    finished = run_cli("check", "toys::a", env=env, check=False)
    (failure,) = [line for line in finished.stdout.splitlines() if line.startswith("FAILED")]
    assert finished.returncode == 1 and "in torch" in failure and "a_missing_module" in failure


def test_a_call_that_kills_its_framework_fails_that_op_there_alone(toys):
    run_cli(*CHECK, env=toys("call", "os.kill(os.getpid(), signal.SIGKILL)"), check=False)
    report = saved()
    assert statuses(report, "first") == ["passed", "failed", "passed"]
    assert statuses(report, "second") == ["passed"] * 3
    (crashed,) = [each for each in report["outcomes"] if each["crashed"]]
    assert "(SIGKILL)\n    for toys::b(x=" in crashed["failures"][0]


def test_a_plugin_that_crashes_as_it_loads_leaves_a_report(toys):
    env = toys("discovery", "os.abort()")
    assert run_cli(*CHECK, env=env, check=False).returncode == 1
    examined = json.loads(run_cli("doctor", "--json", env=env, check=False).stdout)
    for problems in (saved()["problems"], examined["problems"]):
        assert problems[0].startswith("the plugins: the process crashed")


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_stopped_leaves_its_results_and_no_process(toys, stop):
    env = toys("call", "os.symlink(str(os.getpid()), 'pid'); time.sleep(1000)")
    command = subprocess.Popen(
        [sys.executable, "-m", "unified_ops", *CHECK],
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        start_new_session=True,
        # A shell's background job inherits SIGINT as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: Path("pid").is_symlink() and "toys::b" in saved()["under_way"])
        command.send_signal(stop)
        assert command.wait(60) != 0
        wait_until(lambda: not is_running(Path("pid").readlink()))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
    report = saved()
    assert (report["complete"], report["passed"]) == (False, False)
    assert [(each["op"], each["status"]) for each in report["outcomes"]] == [("toys::a", "passed")]
    assert report["under_way"].endswith("toys::b in first") and report["machine"]["Python"]


def test_a_misspelt_op_leaves_the_last_report_alone():
    Path("report.json").write_text("precious")
    finished = run_cli("check", "rmsnorm", "--report", "report.json", check=False)
    assert "Did you mean 'rms_norm'" in finished.stderr
    assert Path("report.json").read_text() == "precious"


def test_the_report_is_replaced_whole_and_through_a_link(toys):
    Path("real.json").write_text("old")
    Path("report.json").symlink_to("real.json")
    with Path("real.json").open() as reader:
        run_cli(*CHECK, env=toys())
        assert reader.read() == "old"
    assert Path("report.json").is_symlink() and saved()["complete"]


def test_the_commands_own_process_loads_no_plugin_and_no_framework(toys):
    script = """
        import contextlib, sys, unified_ops.cli
        for sys.argv[1:] in (["doctor"], ["check", "--report", "report.json"]):
            with contextlib.suppress(SystemExit):
                unified_ops.cli.main()
        assert not {"toys", "first", "second"} & set(sys.modules)
    """
    run_python(script, env=toys())
    assert saved()["passed"]
