"""What cannot run without CANN is compiled against the headers that it will meet."""

import sys
import zipfile

from support import run

TORCH_NPU = "torch_npu==2.13.0"


def undefined_symbols(library):
    return run(["nm", "--demangle", "--undefined-only", library]).stdout


def test_the_link_to_torch_npu_compiles_against_its_wheel(tmp_path):
    from unified_ops.adapters.torch import build

    run([sys.executable, "-m", "pip", "download", "--no-deps", TORCH_NPU])
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall()
    builder = build.npu_builder(tmp_path / "torch_npu")
    builder.build_dir = tmp_path / "build"
    wanted = [
        line.split(" U ")[1]
        for line in undefined_symbols(builder.build()).splitlines()
        if "_npu::" in line
    ]
    offered = run(
        ["nm", "-DC", "--defined-only", tmp_path / "torch_npu/lib/libtorch_npu.so"]
    ).stdout
    assert any("OpCommand::RunOpApi" in name for name in wanted)
    assert [name for name in wanted if name not in offered] == []


def test_mindspores_extension_compiles_for_its_ascend_target():
    from unified_ops.adapters.mindspore import build

    assert "CustomKernelFactory::" in undefined_symbols(build.extension_builder(True).build())
