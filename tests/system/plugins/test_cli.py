"""The command line's output and exit codes."""

import json
import runpy

import pytest
from support import run_cli

import unified_ops as uo


def as_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def test_list_and_show():
    assert {
        "op": "abs",
        "package": "unified_ops",
        "kernels": ["cpu", "ascend"],
        "gradient": "backward",
    } in as_json("list")
    assert as_json("show", "abs")["schema"] == "abs(Tensor x) -> Tensor"
    assert "Aclnn('aclnnRmsNorm')" in run_cli("show", "rms_norm").stdout


def test_doctor_without_cann_says_so_and_compiles_nothing(tmp_path):
    report = as_json(
        "doctor", env={"UNIFIED_OPS_CACHE_DIR": tmp_path / "cache", "ASCEND_HOME_PATH": ""}
    )
    assert report["ascend"]["CANN"].startswith("not found")
    assert all(report["frameworks"][name]["version"][0].isdigit() for name in ("torch", "paddle"))
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("show rmsnorm", 1, "Did you mean 'rms_norm'"),
        ("check abs -f numpy --device npu", 1, "cannot be checked"),
        ("check abs -f tensorflow", 1, "tensorflow"),
        ("check --simulate", 2, "--device npu"),
        ("check --device npu --real", 2, "--real needs --simulate"),
        ("bench abs --size rows", 2, "NAME=NUMBER"),
        ("bench abs -f numpy --dtype float7", 1, "float7"),
        ("new 2fast", 1, "is not a valid package name"),
        ("new json", 1, "is taken"),
        ("new --from-header absent.h", 1, "absent.h: cannot be read"),
        ("new", 2, "give a folder"),
    ],
)
def test_a_failure_has_a_message_and_an_exit_code(arguments, code, message):
    finished = run_cli(*arguments.split(), check=False)
    assert finished.returncode == code
    assert message in finished.stdout + finished.stderr and "Traceback" not in finished.stderr


MIXED = """
import os
import unified_ops as uo

crashes = uo.op("mixed::crashes(Tensor x) -> Tensor")(lambda x: x)
crashes.reference(lambda xp, x: os.abort() if x.shape == (3, 7) else x * 2)
fine = uo.op("mixed::fine(Tensor x) -> Tensor")(lambda x: x)
fine.reference(lambda xp, x: x * 2)
npu = uo.op("mixed::npu(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnAbs"))(lambda x: x)

@uo.hookimpl
def unified_ops_operators():
    return [crashes, fine, npu]
"""


def test_check_reports_each_check_and_goes_on_after_a_crash(plugin):
    env = plugin("mixed", MIXED)
    finished = run_cli("check", "mixed", "abs", "-f", "numpy", "--json", env=env, check=False)
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["passed"]) == (1, False)
    crashes, fine, npu, built_in = report["outcomes"]
    assert [each["status"] for each in (crashes, fine, npu)] == ["failed", "passed", "skipped"]
    assert "SIGABRT" in crashes["failures"][0] and "[3, 7])" in crashes["failures"][0]
    assert (fine["kernel_calls"], fine["reference_calls"]) == (0, fine["calls"])
    assert built_in["kernel_calls"] > 0
    checks = {each["check"]: (each["status"], each["reason"]) for each in built_in["checks"]}
    assert checks["values"] == checks["kernels"] == ("passed", None)
    assert checks["second order"] == ("skipped", "numpy has no gradients")

    printed = run_cli("check", "mixed::fine", "mixed::npu", "-f", "numpy", env=env).stdout
    rows = [" ".join(line.split()) for line in printed.splitlines()]
    assert "mixed::fine numpy sliced inputs 1 0 1 passed" in rows
    assert "mixed::npu numpy cpu 0 0 0 skipped" in rows and "Try --device npu" in printed


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/pyproject.toml").write_text("precious")
    assert "already exists" in run_cli("new", "mine", check=False).stderr
    assert (tmp_path / "mine/pyproject.toml").read_text() == "precious"


def test_bench_times_an_op_beside_its_reference():
    (row,) = as_json("bench", "silu", "-f", "numpy", "--size", "rows=4", "--size", "width=64")
    assert row["call"] == "x=float32[4, 64]"
    assert row["speedup"] == pytest.approx(row["reference"] / row["microseconds"])


def test_cache_lists_and_clears_only_our_builds(tmp_path):
    env = {"UNIFIED_OPS_CACHE_DIR": tmp_path / "cache"}
    (tmp_path / "empty.cpp").write_text("")
    uo.OpBuilder("empty", "empty.cpp", build_dir=tmp_path / "cache").build()
    (tmp_path / "cache/notes").mkdir()
    assert [each["name"] for each in as_json("cache", env=env)["builds"]] == ["empty"]
    run_cli("cache", "--clear", env=env)
    assert [each.name for each in (tmp_path / "cache").iterdir()] == ["notes"]


HEADER = """
/* Generated. */
__attribute__((visibility("default")))
aclnnStatus aclnnMyFusedOpGetWorkspaceSize(
    const aclTensor *x, const aclTensor *biasOptional, const aclTensor *stateRef, float scaleValue,
    const aclIntArray *dims, const aclTensor *yOut, const aclTensor *maskOut,
    uint64_t *workspaceSize, aclOpExecutor **executor);
aclnnStatus aclnnPlainGetWorkspaceSize(const aclTensor* self, double lambda, aclTensor* result,
    uint64_t *workspaceSize, aclOpExecutor **executor);
"""


def test_definitions_are_drafted_from_a_header(tmp_path):
    (tmp_path / "aclnn_my_op.h").write_text(HEADER)
    run_cli("new", "vendor-ops", "--from-header", "aclnn_my_op.h")
    paths = {
        name: tmp_path / f"vendor-ops/src/vendor_ops/{name}.py" for name in ("my_fused_op", "plain")
    }
    assert [str(runpy.run_path(path)[name].schema) for name, path in paths.items()] == [
        "vendor_ops::my_fused_op(Tensor x, Tensor? bias, Tensor(a2!) state, float scale_value, "
        "int[] dims) -> (Tensor y_out, Tensor mask_out)",
        "vendor_ops::plain(Tensor self, float lambda_) -> Tensor result",
    ]
    assert 'uo.Aclnn.typed(scale_value, "float")' in paths["my_fused_op"].read_text()
    assert (
        'ascend=uo.Aclnn("aclnnPlain")' in run_cli("new", "--from-header", "aclnn_my_op.h").stdout
    )
