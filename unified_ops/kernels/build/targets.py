"""The builds that one kernel has: on the host, one for each instruction set."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from unified_ops.kernels.build.builder import OpBuilder
from unified_ops.kernels.runtime import isa


class Targets:
    """A build has a name, which is a stored format: wheels carry it. `cflags` are the author's."""

    builder: type[OpBuilder] = OpBuilder

    def ahead_of_time(self) -> Sequence[str]:
        """Those that together serve any machine. The first loads on every one."""
        return list(isa.compiler_flags())

    def for_this_machine(self, cflags: Sequence[str], is_built: Callable[[str], bool]) -> str:
        """The one that a call uses."""
        return isa.active()

    def cflags(self, name: str) -> Sequence[str]:
        return isa.compiler_flags()[name]
