"""What the planner asks of a kernel, and what a kernel answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from unified_ops.core.definition.backend import Device
from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.signature import Signature
from unified_ops.core.dtypes import DType, dtype
from unified_ops.core.schema.binding import items_of

_INDEX_DTYPES = ("int32", "int64", "bool")


class Declined(Exception):
    """A kernel does not take this call, for the reason given. The next one is asked.

    A refusal that is not `expected`, such as a missing symbol, is worth a warning on any device.
    `depends_on` is as in `Prepared`.
    """

    def __init__(self, reason: str, *, expected: bool = True) -> None:
        super().__init__(reason)
        self.expected = expected
        self.depends_on: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Request:
    """A call that needs a plan. Its tensors are specs."""

    op: Signature
    values: tuple[Any, ...]
    outputs: tuple[Any, ...]
    device: Device

    @cached_property
    def named(self) -> dict[str, Any]:
        return self.op.by_name(self.values, self.outputs)

    def require_dtype(self, dtypes: Iterable[str]) -> None:
        """Decline unless the call's data has one of these dtypes.

        Its data is the first tensor, or the first floating one after indices and masks.
        """
        dtypes = tuple(dtypes)
        found = [spec.dtype for i in self.op.tensor_arguments for spec in items_of(self.values[i])]
        if not found or found[0] in dtypes:
            return
        data = found[0]
        if data in _INDEX_DTYPES:
            data = next((each for each in found if each.is_floating), data)
        if data not in dtypes:
            raise Declined(f"it takes {', '.join(dtypes)}, not {data}")


@dataclass(frozen=True)
class Prepared:
    """How to run one planned call.

    `run` is the address of a `UoStatus (*)(const UoCall*)`, which finds `state` in `UoCall.state`.
    The arguments at `dense` must be dense, and those at `plain` in the plain format. `depends_on`
    names the attributes whose values were used here: other values must get a plan of their own.
    """

    run: int
    state: bytes = b""
    dense: frozenset[int] = frozenset()
    plain: frozenset[int] = frozenset()
    depends_on: frozenset[str] = frozenset()


class Kernel:
    """One way to run an op on one kind of device.

    `dtypes` limits the data that it takes. `when` names any arguments and `device`, and says
    whether it takes a call.
    """

    def __init__(
        self, *, dtypes: Iterable[str] | None = None, when: Callable[..., Any] | None = None
    ) -> None:
        names = (dtypes,) if isinstance(dtypes, str) else dtypes
        self.dtypes: tuple[DType, ...] | None = None if names is None else tuple(map(dtype, names))
        self.when = when
        self._conditions: dict[Signature, Callback] = {}

    def condition(self, op: Signature) -> Callback | None:
        """`when`, checked against the names that `op` has."""
        if self.when is not None and op not in self._conditions:
            offered = (*op.value_names, "device")
            self._conditions[op] = Callback(self.when, f"{op.name}: when=", offered)
        return self._conditions.get(op)

    def attach(self, op: Signature) -> None:
        """Called as `op` is defined. It must be cheap: nothing is compiled or loaded here."""

    def prepare(self, request: Request) -> Prepared:
        """Plan a call that `dtypes` and `when` allow, or raise `Declined`."""
        raise NotImplementedError

    def build(self, op: Signature) -> Sequence[Path]:
        """Compile now whatever a first call would, and give the libraries."""
        return ()

    def status(self, op: Signature) -> str:
        """A few words for `unified-ops doctor` on whether this kernel can run here."""
        return "ready"
