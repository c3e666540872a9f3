"""Give each framework its host-memory `npu` device at the moment that it is imported.

`<framework>_device.py` is imported just before its framework, and its `install()` runs right after.
It may also define `prepare(folder)`, which runs before the framework's import, and `synchronize()`,
which drains a queue on the host. For a framework's real Ascend stack, `real_<framework>.py` is used
instead.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

FRAMEWORKS = ("torch", "mindspore", "paddle")
# Paddle's NPU plug-in is on no package index.
_WITH_REAL_STACK = ("torch", "mindspore")


class Devices(MetaPathFinder):
    """An import hook that takes a framework's own loader and wraps it."""

    def __init__(self, real: bool) -> None:
        self._real = real
        self._installed: list[ModuleType] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in FRAMEWORKS:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                real = self._real and name in _WITH_REAL_STACK
                device = f"real_{name}" if real else f"{name}_device"
                spec.loader = _WithDevice(spec.loader, device, self._installed)
                return spec
        return None

    def synchronize(self) -> None:
        for device in self._installed:
            if hasattr(device, "synchronize"):
                device.synchronize()


class _WithDevice(Loader):
    def __init__(self, loader: Loader, device: str, installed: list[ModuleType]) -> None:
        self._loader = loader
        self._device = device
        self._installed = installed

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        device = importlib.import_module(f"{__package__}.{self._device}")
        if hasattr(device, "prepare"):
            device.prepare(Path(module.__spec__.origin or "").parent)
        self._loader.exec_module(module)
        device.install()
        self._installed.append(device)
