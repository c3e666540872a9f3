"""`check --real` runs each framework's own Ascend stack, in a process of its own."""

import json
from pathlib import Path

import pytest
from support import run_cli


@pytest.mark.slow
def test_check_on_the_real_stacks():
    printed = run_cli("check", "abs", "--device", "npu", "--simulate", "--real", timeout=550).stdout
    report = json.loads(Path("unified-ops-report.json").read_text())
    assert (report["passed"], report["complete"], report["simulated"]) == (True, True, True)
    assert report["stacks"] == {"torch": "real", "mindspore": "real", "paddle": "stand-in"}
    assert report["frameworks"]["mindspore"]["target"] == "Ascend"
    kernel_calls = {each["framework"]: each["kernel_calls"] for each in report["outcomes"]}
    assert kernel_calls.keys() == report["stacks"].keys() and all(kernel_calls.values())
    for name, stack in report["stacks"].items():
        assert f"abs {name} npu (simulated) {stack}" in " ".join(printed.split())
