"""`check` and `doctor` on the simulator."""

import json
from pathlib import Path

from support import FRAMEWORKS, run_cli, run_python


def test_check_on_the_simulator_writes_a_report_that_says_so(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = "check", "abs", "--device", "npu", "--simulate", "--no-graphs"
    printed = run_cli(*arguments, env={"TMPDIR": scratch}).stdout
    report = json.loads(Path("unified-ops-report.json").read_text())
    assert "abs paddle npu (simulated) stand-in" in " ".join(printed.split())
    assert (report["passed"], report["complete"], report["simulated"]) == (True, True, True)
    assert report["ascend"]["SoC"] == "Ascend910B4"
    assert {each["framework"] for each in report["outcomes"]} == set(FRAMEWORKS)
    assert report["stacks"] == dict.fromkeys(FRAMEWORKS, "stand-in")
    assert not list(scratch.rglob("simulated-cann-*"))


def test_doctor_says_which_symbols_resolve():
    printed = run_python("""
        import sys, unified_ops.cli, unified_ops.testing
        unified_ops.testing.simulate_ascend(without=["aclnnSilu"])
        sys.modules.update(torch=None, mindspore=None, paddle=None)
        sys.argv[1:] = ["doctor"]
        unified_ops.cli.main()
    """).stdout
    assert "CANN: 8.5.0" in printed and "ready: aclnnAbs in libopapi.so" in printed
    assert "aclnnSilu is neither in CANN's libraries" in printed


def test_the_commands_own_process_never_loads_cann(simulator):
    script = """
        import contextlib, pathlib, sys, unified_ops.cli
        sys.modules.update(torch=None, mindspore=None, paddle=None)
        for sys.argv[1:] in (["doctor"], ["check", "abs", "--device", "npu"]):
            with contextlib.suppress(SystemExit):
                unified_ops.cli.main()
        assert "ascendcl" not in pathlib.Path("/proc/self/maps").read_text()
    """
    printed = run_python(script, env={"ASCEND_HOME_PATH": simulator.home}).stdout
    assert "CANN: 8.5.0" in printed and "no installed framework has npu" in printed
    assert "8.5.0" in json.loads(Path("unified-ops-report.json").read_text())["ascend"]["CANN"]


def test_without_torch_npu_the_real_stack_says_what_to_install():
    finished = run_python(
        """
        import sys, unified_ops.cli
        sys.modules["torch_npu"] = None
        sys.argv[1:] = "check abs --device npu --simulate --real -f torch".split()
        unified_ops.cli.main()
        """,
        check=False,
    )
    assert finished.returncode == 1 and "Traceback" not in finished.stderr
    (failure,) = [line for line in finished.stdout.splitlines() if line.startswith("FAILED")]
    assert "abs in torch" in failure and "pip install" in failure and "torch_npu" in failure
