"""The builds that one kernel has: on the host, one for each instruction set."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from unified_ops.kernels.build.builder import OpBuilder
from unified_ops.kernels.runtime import isa


class Targets:
    """The builds of one kernel. Released wheels contain their names, so those must not change.

    In the methods, `cflags` are the flags that the kernel's author gave.
    """

    builder: type[OpBuilder] = OpBuilder

    def ahead_of_time(self) -> Sequence[str]:
        """The builds that together cover every machine. The first one loads on any machine."""
        return list(isa.compiler_flags())

    def for_this_machine(self, cflags: Sequence[str], is_built: Callable[[str], bool]) -> str:
        """The build that a call on this machine uses."""
        return isa.active()

    def cflags(self, name: str) -> Sequence[str]:
        return isa.compiler_flags()[name]
