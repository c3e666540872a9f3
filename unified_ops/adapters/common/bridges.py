"""Compile a framework's bridge."""

from __future__ import annotations

import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from unified_ops.kernels.build.builder import INCLUDE_DIR, OpBuilder, python_include

# Flags that make a bridge compile faster, since the first call waits for the build. The larger heap
# makes GCC collect garbage less often.
QUICK_CFLAGS = ("-pipe", "--param=ggc-min-heapsize=1048576")


class BridgeBuilder(OpBuilder):
    """Builds a bridge. `system_includes` are the folders of the framework's headers.

    Those headers are not checked for changes. The framework's `version` identifies the build
    instead.
    """

    _watches_system_inputs = False

    def __init__(
        self,
        name: str,
        version: str,
        sources: Iterable[Path],
        system_includes: Iterable[Path | str] = (),
        cflags: Iterable[str] = (),
        ldflags: Iterable[str] = (),
    ) -> None:
        folders = [*system_includes, python_include()]
        system = [word for folder in folders for word in ("-isystem", str(folder))]
        super().__init__(
            name, sources, [INCLUDE_DIR.parent], [*system, *cflags], [*ldflags, "-ldl"]
        )
        self._version = version

    def get_fingerprint(self) -> Sequence[str]:
        return [self._version, str(sysconfig.get_config_var("SOABI"))]


def linking(folder: Path, *libraries: str) -> list[str]:
    """Linker arguments for `libraries` in `folder`. The framework loads them before the bridge."""
    return [f"-L{folder}", *(f"-l{name}" for name in libraries)]
