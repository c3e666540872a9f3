"""Let the installed torch_npu load, and start, over the simulator."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from unified_ops.testing.simulator import cann, simulate_ascend, stubs
from unified_ops.testing.simulator.descriptor import FRACTAL_NZ

_CANN_LIBRARIES = (
    *("libhccl.so", "libacl_op_compiler.so", "libacl_tdt_channel.so"),
    *("libge_runner.so", "libgraph.so", "libascend_protobuf.so"),
)


def prepare(package: Path) -> None:
    """Run this before torch's import, whose last step imports torch_npu."""
    simulator, folder = simulate_ascend(), _find_torch_npu()
    if _plans_in_its_queue() and simulator.options["soc"].startswith("Ascend950"):
        raise ImportError(
            "simulate_ascend(real=True) cannot run TASK_QUEUE_ENABLE=2 on the Ascend 950, where "
            "torch_npu would wait for the simulator with the GIL held. Set it to 1."
        )
    main = folder / "lib" / "libtorch_npu.so"
    others = [*folder.glob("lib/lib*.so"), *folder.glob("dynamo/torchair/core/*.so")]
    stubs.link(simulator.home, [main, *others], _CANN_LIBRARIES)
    source = Path(__file__).parent / "csrc" / "torchair_cann.cpp"
    ctypes.CDLL(str(cann.generated_library("libfmk_parser.so", source.read_text())))
    stubs.refuse_operators(simulator.home, [main], simulator._function_names())
    simulator.runtime.aclsimTrust(bytes(folder))
    for name in ("runtime", "compiler"):  # torch_npu checks that these folders exist.
        (simulator.home / name).mkdir(exist_ok=True)


def install() -> None:
    torch_npu = importlib.import_module("torch_npu")
    if _plans_in_its_queue():
        torch_npu.npu._lazy_call(functools.partial(_run_a_legacy_operator, torch_npu))


def synchronize() -> None:
    npu = sys.modules["torch"].npu
    for index in range(npu.device_count()) if npu.is_initialized() else ():
        with npu.device(index):
            # Asking for a stream's handle drains the device's queue on the host.
            _ = npu.current_stream().npu_stream


def _plans_in_its_queue() -> bool:
    return os.environ.get("TASK_QUEUE_ENABLE") == "2"


def _run_a_legacy_operator(torch_npu: Any) -> None:
    """Run one legacy operator, so that torch_npu releases the GIL while it waits for its queue.

    It does that only after a legacy operator has run. With TASK_QUEUE_ENABLE=2, phase 1 runs in the
    queue's thread, where the simulator needs the GIL.
    """
    torch, option = sys.modules["torch"], "ALLOW_INTERNAL_FORMAT"
    before = torch_npu._C._npu_getOption(option)
    torch_npu._C._npu_setOption({option: "enable"})
    torch_npu.npu_format_cast(torch.empty(16, 16, device="npu"), FRACTAL_NZ)
    torch_npu._C._npu_setOption({option: before.decode()})


def _find_torch_npu() -> Path:
    spec, wanted = importlib.util.find_spec("torch_npu"), _release("torch")
    found = spec and spec.origin and _release("torch_npu")
    if not (spec and spec.origin and found == wanted):
        problem = f"torch_npu {found} is installed" if found else "it is not installed"
        raise ImportError(
            f"simulate_ascend(real=True) needs the torch_npu of torch {wanted}, but {problem}. "
            f"Run `pip install 'torch_npu=={wanted}.*'`, or leave out real=True."
        )
    return Path(spec.origin).parent


def _release(distribution: str) -> str:
    return ".".join(re.findall(r"\d+", metadata.version(distribution))[:2])
