"""Let the Ascend backend in MindSpore's own wheel load, and start, over the simulator."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from unified_ops.testing.simulator import Simulator, cann, simulate_ascend, stubs
from unified_ops.testing.simulator.mindspore_device import synchronize

__all__ = ["install", "prepare", "synchronize"]

_RELEASE = "2.10"
_GRAPH_THREADS = 5
_SOURCE = Path(__file__).parent / "csrc" / "mindspore_cann.cpp"
_CANN_LIBRARIES = (
    *("libhccl.so", "libge_runner.so", "libgraph.so", "libmsprofiler.so", "libruntime.so"),
    *("libplatform.so", "libascend_hal.so", "libc_sec.so"),
)
_OPENED_BY_PATH = (
    "libascendcl.so",
    "libacl_op_compiler.so",
    "libacl_tdt_channel.so",
    "libmsprofiler.so",
)
_PLUG_IN = "plugin/libmindspore_ascend.so.2"
_RESOURCES = "plugin/ascend/libmindspore_ascend_res_manager.so"
# The libraries that the plug-in loads. They resolve all their symbols at load time.
_ITS_LIBRARIES = (
    "plugin/libmindspore_ops_ascend.so",
    _RESOURCES,
    "plugin/ascend/libmindspore_graph_ir.so",
    "plugin/ascend/libd_collective.so",
    "plugin/ascend/libhccl_plugin.so",
    "plugin/ascend/**/libshmem.so",
)


def prepare(package: Path) -> None:
    """Run this before MindSpore's import, which loads the Ascend plug-in and selects it."""
    simulator, folder, version = simulate_ascend(), package / "lib", metadata.version("mindspore")
    if not version.startswith(f"{_RELEASE}."):
        raise _unusable(f"MindSpore {version} is installed")
    if not (folder / _PLUG_IN).exists():
        raise _unusable(f"the MindSpore in {package} was built without it")
    libraries = [path for each in (_PLUG_IN, *_ITS_LIBRARIES) for path in folder.glob(each)]
    _supply_by_path(simulator, folder / _RESOURCES)
    stubs.link(simulator.home, libraries, _CANN_LIBRARIES)
    # The simulator maps no virtual memory, which MindSpore would use on a host with a driver.
    os.environ.setdefault("MS_ALLOC_CONF", "enable_vmm:False")
    simulator.runtime.aclsimTrust(bytes(folder))
    _supply_hccl_package(simulator)


def install() -> None:
    core = sys.modules["mindspore"]._c_expression
    context = core.MSContext.get_instance()
    if not context.is_ascend_plugin_loaded():
        raise _unusable(f"its plug-in did not load: {context.load_plugin_error().strip()}")
    # A real Ascend host has many cores. With few cores, MindSpore would run graphs on one thread,
    # in a way that has no launch queue and no capture.
    context.set_param(core.ms_ctx_param.inter_op_parallel_num, _GRAPH_THREADS)


def _supply_by_path(simulator: Simulator, resources: Path) -> None:
    """Build the CANN libraries that MindSpore opens by path.

    It looks up most functions at run time, and stores each in a variable of the same name. Those
    variables tell us which functions to supply.
    """
    variables = subprocess.check_output(["nm", "--dynamic", "--defined-only", resources], text=True)
    wanted = re.findall(r" _ZN9mindspore6device6ascend\d+(acl\w+)_E$", variables, re.MULTILINE)
    source = _SOURCE.read_text()
    lacking = [n for n in wanted if f" {n}(" not in source and not hasattr(simulator.runtime, n)]
    text = source + stubs.failing(lacking)
    # The plug-in also links to the last library in this list by name, so use that name.
    library = cann.generated_library(_OPENED_BY_PATH[-1], text)
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    for name in _OPENED_BY_PATH:
        path = simulator.home / "lib64" / name
        path.unlink(missing_ok=True)
        path.symlink_to(library)


def _supply_hccl_package(simulator: Simulator) -> None:
    """Create CANN's Python package `hccl`, from which MindSpore reads the version of HCCL."""
    package = simulator.home / "python/site-packages/hccl"
    package.mkdir(parents=True, exist_ok=True)
    (package / "sys_version.py").write_text(f"__sys_version__ = {simulator.options['cann']!r}\n")
    sys.path.append(str(package.parent))


def _unusable(problem: str) -> ImportError:
    return ImportError(
        f"simulate_ascend(real=True) needs the Ascend backend of MindSpore {_RELEASE}, but "
        f"{problem}. Run `pip install 'mindspore=={_RELEASE}.*'`, or leave out real=True."
    )
