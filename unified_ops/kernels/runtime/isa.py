"""The instruction sets that kernels are compiled for, and the one that this process uses."""

from __future__ import annotations

import functools
import json
import os
import platform
from pathlib import Path

from unified_ops.core.errors import OpValueError

NAMES = ("baseline", "avx2", "avx512")


def supported() -> tuple[str, ...]:
    """The instruction sets that this machine supports, lowest first."""
    from unified_ops.kernels.runtime.native import native

    return NAMES[: native.machine_isa() + 1]


@functools.cache
def active() -> str:
    """The highest instruction set that the machine supports and UNIFIED_OPS_ISA allows."""
    limit = os.environ.get("UNIFIED_OPS_ISA", "").lower() or NAMES[-1]
    if limit not in NAMES:
        raise OpValueError(f"UNIFIED_OPS_ISA is {limit!r}, but must be one of {', '.join(NAMES)}")
    return supported()[: NAMES.index(limit) + 1][-1]


def compiler_flags() -> dict[str, list[str]]:
    """For each instruction set of this architecture, the flags that a kernel is compiled with."""
    table = json.loads((Path(__file__).parents[1] / "csrc" / "isa_flags.json").read_text())
    return {
        name: [f"-DUO_ISA={NAMES.index(name)}", *table["common"], *flags]
        for name, flags in table[platform.machine()].items()
    }
