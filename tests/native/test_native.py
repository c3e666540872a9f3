"""The kernel library and the ACLNN caller: under the sanitizers, on AArch64, and from GCC 9.4."""

import functools
import json
import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT, require_program, run
from support.catalog import BUILT_INS, STANDING_ALONE
from support.replay import ReplayHarness

import unified_ops.numpy  # noqa: F401  # The oracle's home.
from unified_ops.core import lowering
from unified_ops.core.plugins import registry
from unified_ops.kernels.runtime import isa
from unified_ops.testing.conformance.cases import Cases
from unified_ops.testing.conformance.checks import Checks

CSRC, HERE = ROOT / "unified_ops/kernels/csrc", Path(__file__).parent
KERNELS = sorted(CSRC.glob("cpu/*/*.cpp"))
FUZZER = HERE / "products.cpp"
# The fused loss works in blocks of 192, and this size has several.
MORE_SIZES = {"linear_cross_entropy": (601,)}
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{CSRC}/include"]


class Build:
    """It saves time as CMake's build does: by units, shared drivers and a precompiled header."""

    def __init__(self, folder, compiler, isa_flags, runner=()):
        self.folder, self.compiler, self.runner = folder, compiler, list(runner)
        self.kernel_flags = [*isa_flags, "-DUO_EXTERN_DRIVERS"]
        self.object = functools.cache(self._compile)
        self.units = [self._unit(name) for name in ("runtime", "aclnn")]

    def _unit(self, name):
        unit = self.folder / f"{name}.cpp"
        unit.write_text("".join(f'#include "{x}"\n' for x in sorted(CSRC.glob(f"{name}/*.cpp"))))
        return unit

    def _compile(self, source):
        output = self.folder / f"{source.parent.name}_{source.stem}.o"
        flags = self.kernel_flags if source in (*KERNELS, FUZZER) else ["-Wno-psabi"]
        run([*self.compiler, *STRICT, *flags, "-c", source, "-o", output], timeout=500)
        return output

    def precompile_header(self):
        if int(run([*self.compiler, "-dumpversion"]).stdout.partition(".")[0]) >= 12:
            header = self.folder / "precompiled.h"
            header.write_text("#include <unified_ops/kernel.h>\n")
            run([*self.compiler, *STRICT, *self.kernel_flags, "-c", header, "-o", f"{header}.gch"])
            self.kernel_flags += ["-Winvalid-pch", "-include", header]

    def program(self, main, kernels=()):
        """The command that runs it."""
        with ThreadPoolExecutor(2) as pool:
            objects = list(pool.map(self.object, [HERE / main, *self.units, *kernels]))
        output = self.folder / Path(main).stem
        run([*self.compiler, *objects, "-pthread", "-ldl", "-o", output])
        return [*self.runner, output]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(each, marks=pytest.mark.xdist_group(each))
        for each in ("ASan", "AArch64", "GCC9")
    ],
)
def build(request, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp(request.param), isa.compiler_flags()
    if request.param == "ASan":
        checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        return Build(folder, ["g++", "-O0", *checks], flags[isa.active()], _fixed_addresses())
    if request.param == "GCC9":
        compiler = os.environ.get("OLDEST_CXX") or pytest.skip("OLDEST_CXX names no g++ 9.4")
        tuning = json.loads((CSRC / "isa_flags.json").read_text())["built_in"][isa.active()]
        return Build(folder, [compiler, "-O2"], [*tuning, *flags[isa.active()]])
    require_program("aarch64-linux-gnu-g++")
    require_program("qemu-aarch64")
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    return Build(folder, ["aarch64-linux-gnu-g++", "-O2"], flags["baseline"], emulator)


def _fixed_addresses():
    """GCC's sanitizers cannot start under some kernels' wider address randomisation."""
    command = ["setarch", platform.machine(), "-R"]
    return command if run([*command, "true"], check=False).returncode == 0 else []


@pytest.mark.slow
def test_the_aclnn_caller(build):
    assert run(build.program("aclnn_test.cpp")).stderr == ""


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_every_kernel_forward_and_backward(build):
    build.precompile_header()
    command = build.program("replay.cpp", KERNELS)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        harness = ReplayHarness(process)
        for op in (lowering.plain(registry.get(name)) for name in BUILT_INS + STANDING_ALONE):
            cases, checks = Cases(op), Checks(op, harness, "cpu")
            sizes = 0, 1, 33, 131, *MORE_SIZES.get(op.name, ())
            for dtype in cases.dtypes():
                for case in cases.good(dtype) + cases.at_sizes(dtype, sizes):
                    checks.values(case)
                    if op.backward and case.has_gradient:
                        checks.gradients(case)
                for layout in ("transposed", "sliced", "broadcast"):
                    checks.layout(cases.good(dtype)[0], layout)
    assert process.returncode == 0
    missed = {op.name for op in registry.definitions() if "::" not in op.name} - harness.called
    assert not missed, missed


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_core_of_the_products(build):
    *runner, program = build.program(FUZZER.name, [CSRC / "cpu/common/products.cpp"])
    # The first of these has dot products and BF16, and the second has neither.
    cpus = [["-cpu", "max"], ["-cpu", "cortex-a72"]] if "qemu-aarch64" in runner else [[]]
    for cpu in cpus:
        assert run([*runner, *cpu, program, "400"], timeout=500).stderr == ""


@pytest.mark.slow
def test_the_plan_cache_and_the_threads_under_tsan(tmp_path):
    compiler, flags = ["g++", "-O1", "-fsanitize=thread"], isa.compiler_flags()["baseline"]
    command = Build(tmp_path, compiler, flags, _fixed_addresses()).program(
        "replay.cpp", [CSRC / "cpu/arithmetic/abs.cpp", CSRC / "cpu/common/drivers.cpp"]
    )
    assert run([*command, "threads"]).stderr == ""


@pytest.mark.skipif("avx2" not in isa.supported(), reason="AMX is for x86 CPUs")
def test_the_permission_for_amx_is_asked_for_only_under_its_switch(tmp_path, monkeypatch):
    program, flags = tmp_path / "amx_switch", isa.compiler_flags()["avx512"]
    run(["g++", *STRICT, *flags, HERE / "amx_switch.cpp", "-o", program])
    monkeypatch.delenv("UNIFIED_OPS_AMX", raising=False)
    assert run([program]).stdout == "dots 0"
    for value, expected in [("", "dots 0"), ("0", "dots 0"), ("Off", "dots 0"), ("1", "tiles 1")]:
        assert run([program], env={"UNIFIED_OPS_AMX": value}).stdout == expected
