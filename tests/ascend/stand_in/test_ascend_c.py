"""The example of Ascend C, and the faults that the simulator's stand-in for that language finds."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, run
from support.examples import as_installed, registered

import unified_ops as uo

SOURCES = Path(registered("ascend_c", "ascend_c_ops").__file__).parent


@pytest.mark.slow
def test_the_examples_own_tests_pass(tmp_path):
    env = as_installed("ascend_c", "ascend_c_ops", tmp_path / "site")
    pytest_in_example = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-q"]
    finished = run([*pytest_in_example, ROOT / "examples/ascend_c/tests"], env=env)
    assert "25 passed" in finished.stdout


@pytest.fixture
def edited(tmp_path, request):
    """Gives the example's op, with one piece of its device source replaced."""
    from ascend_c_ops.building import AscendCBuilder

    def define(old, new):
        folder = shutil.copytree(SOURCES, tmp_path / "sources")
        source = folder / "axpy.asc"
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
        name = request.node.callspec.id if hasattr(request.node, "callspec") else "unbuilt"
        kernel = uo.Cpp(AscendCBuilder("axpy", SOURCES / "axpy.cpp", source))
        schema = f"edited::{name}(Tensor x, Tensor y, float alpha=1.0) -> Tensor"
        uo.register(uo.op(schema, ascend=kernel)(lambda x: x))
        return getattr(uo.torch.edited, name)

    return define


FAULTS = {
    "tail": ("DataCopyPad(to, tile, piece)", "DataCopy(to, tile, count)", "would drop the end"),
    "overrun": (
        "smaller(first + tiling_.per_core, tiling_.total)",
        "first + tiling_.per_core",
        "beyond",
    ),
    "unfreed": ("x_queue_.FreeTensor(x);", "", "no free buffer"),
    "too_large": ("kBuffers = 2", "kBuffers = 5", "exceed a core's 192 KiB"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "problem"), FAULTS.values(), ids=FAULTS)
def test_a_fault_in_a_kernel_fails_the_test(simulator, edited, old, new, problem):
    x = torch.ones(40 * 3 * 4096 - 1).npu()
    edited(old, new)(x, x)
    with pytest.raises(uo.testing.simulator.SimulatorError, match=f"axpy_kernel<float>.*{problem}"):
        simulator.synchronize()


def test_a_compilers_error_names_the_source_and_the_line(edited):
    x = torch.ones(1).npu()
    with pytest.raises(uo.BuildError, match=r"(?s)axpy\.asc failed.*axpy\.asc:\d+.*Unheard"):
        edited("work.run();", "AscendC::Unheard();")(x, x)
