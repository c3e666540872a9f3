"""One simulated ACLNN operator: its C parameters, its limits and its maths."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., None])
Maths = Callable[..., Any]

_KINDS = {
    "aclTensor*": "tensor",
    "aclTensorList*": "tensor_list",
    "aclScalar*": "scalar",
    "aclScalarList*": "scalar_list",
    "aclIntArray*": "int_array",
    "aclFloatArray*": "float_array",
    "aclBoolArray*": "bool_array",
    "char*": "string",
    "aclDataType": "dtype",
    "bool": "bool",
    "float": "real",
    "double": "real",
    **dict.fromkeys(("int", "size_t", "aclFormat"), "integer"),
    **{f"{sign}int{bits}_t": "integer" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_PARAMETER = re.compile(r"(const\s+)?(\w+)(?:\s*(\*)\s*|\s+)([A-Za-z_]\w*)", re.ASCII)


class RefusalError(Exception):
    """The arguments are outside the operator's limits, so phase 1 returns an error status."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class ViolationError(Exception):
    """The caller has broken a rule that the real library may not check."""


def require(condition: object, reason: str) -> None:
    """Check a condition in a double.

    If it is false in `Operator.limits`, the ACLNN function returns an error status. If it is false
    in the double itself, the test fails.

    Args:
        condition: What must be true.
        reason: The error's message.

    Example:
        >>> from unified_ops.testing.simulator import require
        >>> simulator = uo.testing.simulate_ascend()
        >>> @simulator.operator("aclnnAcmeHalve", "const aclTensor* x, aclTensor* out")
        ... def halve(x, out):
        ...     out[...] = x / 2
        >>> @halve.limits
        ... def _(x, out):
        ...     require(x.dtype == "float16", "x must be float16")
    """
    if not condition:
        raise RefusalError(reason)


@dataclass(frozen=True)
class Parameter:
    name: str
    c_type: str
    kind: str
    output: bool
    optional: bool

    @functools.cached_property
    def holds_tensors(self) -> bool:
        return self.kind in ("tensor", "tensor_list")


@dataclass
class Operator:
    """The double of one ACLNN function, as `Simulator.operator` returns it."""

    name: str
    parameters: tuple[Parameter, ...]
    maths: Maths
    generated: bool = False
    inplace: Collection[str] = ()
    dense: Collection[str] = ()
    formats: Mapping[str, int] = field(default_factory=dict)
    empty: bool | Collection[str] = False
    workspace: int = 0
    check: Callable[..., None] | None = None
    aliases: bool = False
    """Whether an output may be exactly the same memory as an input, as in `torch.add(x, y, out=x)`.
    """
    strided: Collection[str] = ()
    shrinks: Collection[str] = ()
    scatters: bool = False
    """Whether it writes only some elements of its outputs, which may therefore share memory."""

    def __post_init__(self) -> None:
        self._check_name()
        tensors = [each for each in self.parameters if each.holds_tensors]
        inputs = [each.name for each in tensors if not each.output]
        outputs = [each.name for each in tensors if each.output]
        if not outputs:
            raise ValueError(f"{self.name} writes no tensor: name its results in outputs=")
        _check_names(self.name, "inplace", self.inplace, outputs)
        _check_names(self.name, "formats", self.formats, inputs + outputs)
        _check_names(self.name, "strided", self.strided, outputs)
        _check_names(self.name, "shrinks", self.shrinks, outputs)
        _check_names(self.name, "dense", self.dense, inputs + outputs)
        if not isinstance(self.empty, bool):
            _check_names(self.name, "empty", self.empty, inputs + outputs)

    def _check_name(self) -> None:
        if not re.fullmatch(r"aclnn\w+", self.name, re.ASCII):
            raise ValueError(f"an operator's name is like 'aclnnAbs', not {self.name!r}")

    def limits(self, check: Function) -> Function:
        """Add the checks that `...GetWorkspaceSize` makes. Use it as a decorator.

        Args:
            check: It gets the same parameters as the double, with a `Descriptor` for each tensor.
                It calls `require` for each limit.
        """
        self.check = check
        return check


def parse_parameters(
    name: str, text: str, outputs: Collection[str] | None, optional: Collection[str] | None
) -> tuple[Parameter, ...]:
    """Read phase 1's C parameters, with or without `workspaceSize` and `executor` at the end."""
    text = re.sub(r",\s*uint64_t\s*\*\s*\w+\s*,\s*aclOpExecutor\s*\*\s*\*\s*\w+\s*$", "", text)
    parameters = []
    for declaration in map(str.strip, text.split(",")):
        match = _PARAMETER.fullmatch(declaration)
        const, base, star, parameter = match.groups("") if match else ("",) * 4
        if base + star not in _KINDS:
            raise ValueError(
                f"{name}: cannot simulate the parameter {declaration!r}. "
                f"Write a type and a name; the types are {', '.join(_KINDS)}."
            )
        kind = _KINDS[base + star]
        written = kind.startswith("tensor") and not const
        parameters.append(
            Parameter(
                parameter,
                ("const " if const else "") + base + star,
                kind,
                written if outputs is None else parameter in outputs,
                parameter.endswith("Optional") if optional is None else parameter in optional,
            )
        )
    _check_names(name, "outputs", outputs or (), [p.name for p in parameters if p.holds_tensors])
    _check_names(name, "optional", optional or (), [p.name for p in parameters if "*" in p.c_type])
    return tuple(parameters)


def _check_names(operator: str, option: str, names: Collection[str], known: list[str]) -> None:
    if isinstance(names, str):
        raise TypeError(f"{operator}: {option}= takes several names, as in ({names!r},)")
    for name in names:
        if name not in known:
            raise ValueError(f"{operator}: {option}= names {name!r}, which is not one of {known}")
