"""A kind of device that has kernels, and one device of that kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Backend:
    """`device_types` are the frameworks' names for it; by default, `name`.

    `describe` gives the facts about the device with an index, which `when=` reads as attributes.
    """

    name: str
    _: KW_ONLY
    device_types: tuple[str, ...] = ()
    describe: Callable[[int], Mapping[str, Any]] | None = None

    def serves(self, device_type: str) -> bool:
        return device_type in (self.device_types or (self.name,))


class Device:
    """The device of a call. `soc` and `cann` are None where they are not known."""

    def __init__(self, backend: Backend, index: int = 0) -> None:
        self.backend = backend.name
        self.index = index
        self._describe = backend.describe

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return {"soc": None, "cann": None, **(self._describe(self.index) if self._describe else {})}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._facts:
            raise AttributeError(f"a device of the backend {self.backend} has no '{name}'")
        return self._facts[name]

    def __repr__(self) -> str:
        return f"{self.backend}:{self.index}"
