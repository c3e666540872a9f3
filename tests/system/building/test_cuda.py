"""Building CUDA kernels, which needs nvcc but no GPU. tests/cuda runs them."""

import ctypes
import json
import re
import shutil

import numpy as np
import pytest
from support import ROOT, gpu, run, run_cli, run_python
from support.manual import code_blocks

import unified_ops as uo
from unified_ops.core.errors import BuildError
from unified_ops.core.plugins.registry import definition_of
from unified_ops.kernels.build import nvcc
from unified_ops.kernels.build.manifest import Manifest
from unified_ops.kernels.cuda import device
from unified_ops.kernels.runtime.native import LIBRARY_PATH

needs_nvcc = pytest.mark.skipif(nvcc.NVCC.find() is None, reason="nvcc is not installed")

KERNEL = """
#include <unified_ops/kernel.h>
#include "value.cuh"
__global__ void fill(float* out) { *out = kValue; }
void one(uo::Context& context, uo::Tensor, uo::Tensor out) {
  context.launch([to = out.data<float>()](cudaStream_t stream) { fill<<<1, 1, 0, stream>>>(to); });
}
UO_KERNEL(one);
"""


@pytest.fixture
def machine(monkeypatch):
    """Gives this machine GPUs with these compute capabilities, as far as building can tell."""

    def with_gpus(*capabilities):
        found = tuple(device.Gpu("a GPU", each, 1) for each in capabilities)
        monkeypatch.setattr(device, "gpus", lambda: found)

    return with_gpus


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIFIED_OPS_CACHE_DIR", str(tmp_path / "cache"))
    folder = tmp_path / "my kernels"
    folder.mkdir()
    (folder / "value.cuh").write_text("constexpr float kValue = 1;")
    (folder / "one.cu").write_text(KERNEL)
    return folder / "one.cu"


def library_of(kernel):
    op = definition_of(uo.op("demo::one(Tensor x) -> Tensor", cuda=kernel)(lambda x: x))
    return op.kernels["cuda"][0].library(op).path


def architectures(library):
    """Those of the GPU's ELF files inside it. Version 8 of their ABI moved the number by a byte."""
    headers = re.findall(rb"(?s)\x7fELF.{14}\xbe\x00.{32}", library.read_bytes())
    return {header[48 + (header[8] >= 8)] for header in headers}


@needs_nvcc
@pytest.mark.parametrize("op", gpu.OPS, ids=lambda op: op.name)
def test_the_kernels_of_the_gpu_tests_compile_and_match_their_schemas(op, machine):
    machine((9, 0))
    op = definition_of(op)
    (kernel,) = op.kernels["cuda"]
    assert kernel.function(op).name == op.schema.base_name
    assert 90 in architectures(kernel.library(op).path)


@needs_nvcc
def test_the_kernels_of_the_manual_compile(source):
    source.write_text("".join(code_blocks(ROOT / "docs/cuda.md", "cpp")))
    library = uo.OpBuilder("manual", source, cflags=["-arch=sm_80"]).load()
    assert sorted(library) == ["leaky", "reversed"]


@pytest.mark.parametrize("check", [gpu.check_maths, gpu.check_narrow_integers, gpu.check_dltensor])
def test_the_same_sources_on_the_cpu(check):
    check(gpu.in_torch(), "cpu")


@needs_nvcc
def test_a_kernel_of_nvcc_refuses_to_launch_on_the_cpu(machine):
    import torch

    machine((9, 0))
    with pytest.raises(ValueError, match=r"gpu::flipped: nvcc compiled .* Give it as cuda="):
        gpu.in_torch().flipped(torch.ones(3))


@needs_nvcc
def test_a_launch_that_cuda_refuses_names_the_op(source):
    """No machine has such a GPU, so CUDA refuses with or without a driver."""
    moved = "const_cast<UoCall*>(context.call())->device = {UO_DEVICE_CUDA, 999};"
    source.write_text(KERNEL.replace("context.launch", f"{moved} context.launch"))
    kernel = uo.Cpp(source, cflags=["-arch=sm_80"])
    uo.register(uo.op("gpu::misplaced(Tensor x) -> Tensor", cpu=kernel)(lambda x: x))
    with pytest.raises(RuntimeError, match=r"misplaced: the CUDA launch failed: .*\(cudaError"):
        uo.numpy.gpu.misplaced(np.ones(1, "float32"))


@needs_nvcc
@pytest.mark.slow
def test_each_machine_has_its_own_build_until_there_is_one_for_any_gpu(source, machine):
    machine((9, 0))
    hopper = library_of(uo.Cpp(source))
    assert architectures(hopper) == {90} and library_of(uo.Cpp(source)) == hopper
    machine((8, 6), (9, 0), (8, 6))
    assert architectures(library_of(uo.Cpp(source))) == {86, 90}
    machine((99, 0))  # Newer than nvcc.
    portable = library_of(uo.Cpp(source))
    assert architectures(portable) >= {80, 90}
    machine((8, 9))
    assert library_of(uo.Cpp(source)) == portable


@needs_nvcc
def test_flags_choose_the_architecture_and_the_standard(source, machine):
    machine((9, 0))
    source.write_text(f"{KERNEL}static_assert(__cplusplus > 201703L);")
    kernel = uo.Cpp(source, cflags=["-arch=sm_80", "-std=c++20", "-O3"], ldflags=["-Wl,-z,now"])
    assert architectures(library_of(kernel)) == {80}


@needs_nvcc
def test_a_build_follows_its_headers_and_outlives_the_toolkit(source, monkeypatch):
    builder = uo.OpBuilder("one", source, cflags=["-arch=sm_80"])
    first = builder.build()
    source.with_name("value.cuh").write_text("constexpr float kValue = 2;")
    second = builder.build()
    assert second != first and list(builder.load()) == ["one"]
    watched = [each.path for each in Manifest.read(second.parent).inputs]
    assert [path for path in watched if not path.startswith((str(ROOT), str(source.parent)))] == []
    monkeypatch.setenv("CUDACXX", "/nowhere")
    assert builder.build() == second
    for library in second, LIBRARY_PATH:
        assert "libcu" not in run(["readelf", "--dynamic", library]).stdout
    # Or it could stand in for the framework's own runtime.
    assert not hasattr(ctypes.CDLL(str(second)), "cudaLaunchKernel")


@needs_nvcc
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("uo::for_each_element(context, uo::kFloats, [](auto x) { return x; }, x, x);", "lambda"),
        ("uo::for_each_row(context, 1, [](uo::Tensor) {}, x);", "for_each_row is for the CPU"),
    ],
)
def test_code_for_the_cpu_alone_does_not_compile(source, body, message):
    function = f"void one(uo::Context& context, uo::Tensor x) {{ {body} }}"
    source.write_text(f"#include <unified_ops/kernel.h>\n{function}")
    with pytest.raises(BuildError, match=f"(?s)failed to compile.*{message}"):
        uo.OpBuilder("one", source, cflags=["-arch=sm_80"]).build()


@needs_nvcc
def test_what_the_shell_of_nvcc_would_expand_is_refused(source):
    with pytest.raises(BuildError, match=r"cannot hold \$.*ORIGIN"):
        uo.OpBuilder("one", source, ldflags=["-Wl,-rpath,$ORIGIN"]).build()


def test_with_a_gpu_and_no_nvcc_the_error_says_what_to_install(source, machine, monkeypatch):
    machine((9, 0))
    monkeypatch.setenv("CUDACXX", "/nowhere")
    op = definition_of(uo.op("demo::one(Tensor x) -> Tensor", cuda=uo.Cpp(source))(lambda x: x))
    for use in op.kernels["cuda"][0].library, op.kernels["cuda"][0].build:
        with pytest.raises(BuildError, match=r"needs nvcc.*'/nowhere'.*Install the CUDA Toolkit"):
            use(op)


@pytest.fixture
def acme(tmp_path):
    """The variables that reveal a copy of the example plugin, on a machine with no GPU."""
    site = shutil.copytree(ROOT / "examples/acme_ops/src", tmp_path / "site")
    (site / "acme-1.dist-info").mkdir()
    (site / "acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1")
    (site / "acme-1.dist-info/entry_points.txt").write_text("[unified_ops]\nacme = acme_ops")
    cache = tmp_path / "cache"
    return {"PYTHONPATH": site, "UNIFIED_OPS_CACHE_DIR": cache, "CUDA_VISIBLE_DEVICES": ""}


def statuses(env):
    script = "import json, unified_ops.cli.doctor as d; print(json.dumps(d._kernels()))"
    rows = json.loads(run_python(script, env=env).stdout)
    return {row["device"]: row["status"] for row in rows if row["op"] == "acme::softplus"}


@pytest.mark.slow
def test_with_no_nvcc_a_plugin_builds_and_runs_for_the_cpu(acme):
    env = {**acme, "CUDACXX": "/nowhere"}
    built = run_cli("build", "acme", env=env)
    assert "acme::softplus: its CUDA kernel is not built: it needs nvcc" in built.stderr
    run_cli("check", "acme::softplus", "--framework", "numpy", env=env)
    found = statuses(env)
    assert found["cpu"].startswith("ready") and "Install the CUDA Toolkit" in found["cuda"]


@needs_nvcc
@pytest.mark.slow
def test_a_wheel_carries_the_example_for_any_gpu(acme, tmp_path):
    run_cli("build", "acme", "--in-place", env=acme)
    shutil.rmtree(tmp_path / "cache")
    (library,) = (tmp_path / "site/acme_ops/_built").glob("*-cuda-*.so")
    assert architectures(library) >= {80, 90}
    assert statuses({**acme, "CUDACXX": "/nowhere"})["cuda"] == "ready: cuda"
    with (tmp_path / "site/acme_ops/softplus.cpp").open("a") as source:
        source.write("// An edit.\n")
    assert statuses(acme)["cuda"] == "compiled on its first call"
