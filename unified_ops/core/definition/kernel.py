"""The interface between the planner and a kernel: the request, and the kernel's answer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from unified_ops.core.definition.backend import Device
from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.signature import Signature
from unified_ops.core.dtypes import DType, dtype
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import items_of
from unified_ops.core.schema.model import PLACEMENTS
from unified_ops.core.shapes.formats import format_number

_INDEX_DTYPES = ("int32", "int64", "bool")


class Declined(Exception):
    """Raised by a kernel that cannot run a call. The planner then asks the next kernel.

    Pass `expected=False` for a surprising reason, such as a missing symbol. The user is then warned
    on any device. `depends_on` has the same meaning as in `Prepared`.
    """

    def __init__(self, reason: str, *, expected: bool = True) -> None:
        super().__init__(reason)
        self.expected = expected
        self.depends_on: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Request:
    """A call that needs a plan, in terms of the schema that the op's author wrote.

    Each tensor is given as a spec. So is a Generator, as two int64 values on the host. An output
    that is a number is given as its value, or as None if the kernel must compute it. `bounded` has
    the indices of the outputs whose sizes depend on the data. Their specs have the largest possible
    sizes. `strides` has the strides of each argument that is on a device and is not dense.
    """

    op: Signature
    values: tuple[Any, ...]
    outputs: tuple[Any, ...]
    device: Device
    bounded: frozenset[int] = frozenset()
    strides: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @cached_property
    def named(self) -> dict[str, Any]:
        return self.op.by_name(self.values, self.outputs)

    def require_dtype(self, dtypes: Iterable[str]) -> None:
        """Decline unless the call's data has one of these dtypes.

        The dtype checked is that of the first tensor argument. If that tensor holds indices or a
        mask, it is that of the first floating-point tensor. Host tensors do not count. If there is
        no other tensor argument, the first result is checked.
        """
        op, dtypes = self.op, tuple(dtypes)
        data_values = [self.values[i] for i in op.tensor_arguments if i not in op.host]
        if not data_values:
            data_values = [
                y for o, y in zip(op.outputs, self.outputs, strict=True) if o.type.is_tensor
            ]
        found = [spec.dtype for value in data_values for spec in items_of(value)]
        if not found or found[0] in dtypes:
            return
        data = found[0]
        if data in _INDEX_DTYPES:
            data = next((each for each in found if each.is_floating), data)
        if data not in dtypes:
            raise Declined(f"it takes {', '.join(dtypes)}, not {data}")

    def require_defaults_after(self, count: int) -> frozenset[str]:
        """Decline unless the arguments after the first `count` have their default values.

        This protects a kernel that was written when the schema had only `count` arguments. Returns
        the names of the later arguments, because the plan now depends on their values.
        """
        pairs = list(zip(self.op.schema.arguments, self.values, strict=True))[count:]
        later = [
            (each, value)
            for each, value in pairs
            if each.has_default and each.type.base not in ("Generator", *PLACEMENTS)
        ]
        names = frozenset(each.python_name for each, _ in later)
        for each, value in later:
            if (tuple(value) if isinstance(value, list) else value) != each.default:
                refusal = Declined(f"it was made before the op had '{each.name}'", expected=False)
                refusal.depends_on = names
                raise refusal
        return names


@dataclass(frozen=True)
class Prepared:
    """How to run one planned call.

    `run` is the address of a `UoStatus (*)(const UoCall*)`, which finds `state` in `UoCall.state`.
    `dense`, `plain` and `hidden` hold indices of arguments: those that must be dense, those that
    must be in the plain format, and those left out of `UoCall.arguments`. `depends_on` names the
    attributes whose values were used in planning. A call with other values needs a new plan.
    """

    run: int
    state: bytes = b""
    dense: frozenset[int] = frozenset()
    plain: frozenset[int] = frozenset()
    depends_on: frozenset[str] = frozenset()
    hidden: frozenset[int] = frozenset()


class Kernel:
    """One way to run an op on one kind of device.

    `dtypes` lists the dtypes that the kernel accepts. `when` is a function that takes any of the
    op's arguments and `device` by name, and returns whether the kernel accepts the call. `formats`
    names the arguments accepted in a private format. `views` names the written tensors that need
    not be dense. `aliases` maps a written tensor to an input that may be the same tensor.
    """

    # For a kernel written in Python, the only framework that it works in.
    framework: str | None = None

    def __init__(
        self,
        *,
        dtypes: Iterable[str] | None = None,
        when: Callable[..., Any] | None = None,
        formats: Mapping[str, str | int] | None = None,
        views: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        names = (dtypes,) if isinstance(dtypes, str) else dtypes
        self.dtypes: tuple[DType, ...] | None = None if names is None else tuple(map(dtype, names))
        self.when = when
        self.formats = {name: format_number(each) for name, each in (formats or {}).items()}
        self.views = frozenset((views,) if isinstance(views, str) else views)
        self.aliases = dict(aliases or {})
        self._conditions: dict[Signature, Callback] = {}

    def condition(self, op: Signature) -> Callback | None:
        """`when` as a `Callback`, with its parameters checked against the names in `op`."""
        if self.when is not None and op not in self._conditions:
            is_placed = any(each.type.base == "Device" for each in op.schema.arguments)
            has_name = is_placed and "device" in op.value_names
            offered = op.value_names if has_name else (*op.value_names, "device")
            self._conditions[op] = Callback(self.when, f"{op.name}: when=", offered)
        return self._conditions.get(op)

    def for_backend(self, backend: str) -> Kernel:
        """The kernel to keep when this one is given for `backend`."""
        return self

    def check_options(self, op: Signature) -> None:
        """Raise an error if an option names a missing or unsuitable argument of `op`."""
        self.condition(op)
        op.tensors_named(f"formats= of {self}", self.formats)
        op.tensors_named(f"aliases= of {self}", self.aliases.values())
        for option, names in (("views", self.views), ("aliases", self.aliases)):
            for index in set(op.tensors_named(f"{option}= of {self}", names)) - set(op.mutated):
                raise OpValueError(
                    f"{op.name}: {option}= of {self} names '{op.schema.arguments[index].name}', "
                    "which the op does not write"
                )

    def named_values(self, op: Signature) -> Collection[str] | None:
        """The names of the arguments that the kernel uses, or None if it takes them by position."""
        return None

    def attach(self, op: Signature) -> None:
        """Called as `op` is defined. It must be cheap: nothing is compiled or loaded here."""

    def prepare(self, request: Request) -> Prepared:
        """Plan a call that `dtypes` and `when` allow, or raise `Declined`."""
        raise NotImplementedError

    def build(self, op: Signature) -> Sequence[Path]:
        """Compile everything that the first call would compile, and return the libraries' paths."""
        return ()

    def status(self, op: Signature) -> str:
        """A few words for `unified-ops doctor` on whether this kernel can run here."""
        return "ready"
