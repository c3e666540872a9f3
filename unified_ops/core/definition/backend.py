"""A kind of device that has kernels, and one device of that kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Backend:
    """A kind of device that has kernels. Return it from the hook `unified_ops_backends`.

    Args:
        name: The name that the hook `unified_ops_kernels` uses for it.
        device_types: The frameworks' names for the device. By default, `name`.
        describe: A function that takes a device's index, and returns facts about the device. A
            kernel's `when=` function reads them as attributes of `device`.

    Example:
        >>> @uo.hookimpl
        ... def unified_ops_backends():
        ...     return [uo.extend.Backend("acme", device_types=("acme", "privateuseone"))]
    """

    name: str
    _: KW_ONLY
    device_types: tuple[str, ...] = ()
    describe: Callable[[int], Mapping[str, Any]] | None = None

    def serves(self, device_type: str) -> bool:
        return device_type in (self.device_types or (self.name,))


class Device:
    """The device of a call, as a kernel's `when=` function sees it.

    Attributes:
        backend: The name of its backend, such as `"ascend"`.
        index: Its index among the devices of that backend.
        soc: The name of the Ascend chip, such as `"Ascend910B4"`. None if it is not known.
        cann: The version of CANN. None if it is not known.
    """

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
