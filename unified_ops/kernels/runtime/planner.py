"""Tell the runtime about ops, and plan the calls that its cache does not have."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from unified_ops.core import dtypes
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import STATUS_ERRORS, OpValueError, UnifiedOpsError
from unified_ops.core.plugins import registry
from unified_ops.core.schema.binding import Values
from unified_ops.core.schema.model import Argument
from unified_ops.core.shapes.dims import UNKNOWN, is_known
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.switches import switched_on
from unified_ops.kernels.runtime.choice import choose
from unified_ops.kernels.runtime.native import native

# As runtime.h numbers them.
_TYPES = {"Tensor": 0, "int": 1, "SymInt": 1, "float": 2, "bool": 3, "str": 4, "Scalar": 5}
_TYPES["ScalarType"] = 6
_ANY_DEVICE = "any"  # As in csrc/bridge/graph_call.h.
# A result as the runtime reads it: its shape and the code of its dtype, a list of results, or None.
_Result: TypeAlias = "tuple[tuple[int, ...], int] | list[_Result] | None"
_observers: dict[tuple[Definition, str], Callable[[Kernel], None]] = {}


class _Answer(NamedTuple):
    """What csrc/python/planning.cpp makes a plan of. In a mask, bit i stands for argument i."""

    results: list[_Result]
    run: int = 0
    state: bytes = b""
    dense: int = 0
    plain: int = 0
    depends_on: int = 0


def declare(op: Definition) -> None:
    """Let bridges find `op` by its name."""
    parameters = [
        (each.name, _TYPES[each.type.base], _flags(each), each.type.length or 0)
        for each in op.schema.arguments
    ]
    returns = op.outputs[: len(op.schema.returns)]
    aliases = [-1 if each.argument is None else each.argument for each in returns]
    native.define_op(op.name, parameters, aliases, op.elementwise)


def own_error(error: BaseException) -> BaseException:
    """Our exception, if `error` is a framework's wrapping of this thread's last failure."""
    ours = native.take_error()
    return ours if ours is not None and str(ours)[:200] in str(error) else error


@contextlib.contextmanager
def observed(op: Definition, device_type: str) -> Iterator[set[Kernel]]:
    """Gives the kernels that bridges get plans for, in any thread, while the context is open.

    No kernel runs without a plan, and the cache of plans is emptied first, so none is missed.
    """
    kernels: set[Kernel] = set()
    _observers[op, device_type] = kernels.add
    native.forget_plans()
    try:
        yield kernels
    finally:
        _observers.pop((op, device_type), None)


def _flags(argument: Argument) -> int:
    kind = argument.type
    return mask(
        bit
        for bit, holds in enumerate(
            (kind.optional, kind.is_list, kind.optional_items, kind.mutated)
        )
        if holds
    )


def mask(indices: Iterable[int]) -> int:
    return sum(1 << index for index in set(indices))


def plan(name: str, raw: Values, infer_only: bool) -> _Answer:
    """The runtime calls this for each call that its cache lacks."""
    op = registry.get(name)
    devices: dict[tuple[int, int], str] = {}
    with naming(name):
        pairs = zip(op.schema.arguments, raw, strict=True)
        values = op.normalize([_decode(argument, value, devices) for argument, value in pairs])
        device = _one_device(devices)
    outputs = op.infer(values)
    results = [
        _encode(spec)
        for spec, each in zip(outputs, op.outputs, strict=True)
        if each.argument is None
    ]
    used = set(op.inference.parameters)
    placed = not infer_only and device[0] != _ANY_DEVICE
    observer = _observers.get((op, device[0]))
    kernel = choose(op, values, outputs, device, used, observer) if placed else None
    keyed = mask(
        index
        for index, each in enumerate(op.schema.arguments)
        if each.name in used or each.python_name in used
    )
    if kernel is None:
        return _Answer(results, depends_on=keyed)
    return _Answer(results, kernel.run, kernel.state, mask(kernel.dense), mask(kernel.plain), keyed)


def _decode(argument: Argument, value: Any, devices: dict[tuple[int, int], str]) -> object:
    if isinstance(value, list):
        return [_decode(argument, item, devices) for item in value]
    if value is None or argument.type.base not in ("Tensor", "ScalarType"):
        return value
    try:
        if not argument.type.is_tensor:
            return dtypes.from_code(value)
        shape, code, storage_format, *device = value
        devices.setdefault((device[0], device[1]), argument.name)
        dims = [UNKNOWN if dim < 0 else dim for dim in shape]
        return TensorSpec(dims, dtypes.from_code(code), format=storage_format)
    except UnifiedOpsError as error:
        raise type(error)(f"'{argument.name}': {error}") from None


def _one_device(devices: dict[tuple[int, int], str]) -> tuple[str, int]:
    named = [(native.device_name(kind), index) for kind, index in devices]
    if len(named) > 1:
        places = [kind if kind == "cpu" else f"{kind}:{index}" for kind, index in named]
        first, second, *_ = devices.values()
        raise OpValueError(
            f"'{first}' is on the device {places[0]}, but '{second}' is on {places[1]}. "
            "Move them to one device"
        )
    return named[0] if named else ("cpu", 0)


def _encode(spec: TensorSpec | list[TensorSpec] | None) -> _Result:
    if isinstance(spec, list):
        return [_encode(each) for each in spec]
    if spec is None:
        return None
    return tuple(dim if is_known(dim) else -1 for dim in spec.shape), spec.dtype.code


def plan_with(function: Callable[[str, Values, bool], _Answer]) -> None:
    """Have the runtime call `function`, which is `plan` or wraps it."""
    native.start(function, STATUS_ERRORS)


plan_with(plan)
native.tune_large_results(not switched_on("UNIFIED_OPS_NO_ALLOCATOR"))
