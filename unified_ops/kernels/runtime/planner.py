"""Tell the runtime about ops, and plan the calls that its cache does not have."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from unified_ops.core import dtypes, lowering
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.errors import STATUS_ERRORS, OpValueError, UnifiedOpsError
from unified_ops.core.lowering.variant import declared_values
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.schema.model import Argument
from unified_ops.core.shapes.dims import UNKNOWN, is_known
from unified_ops.core.shapes.spec import TensorSpec, bounded_axes
from unified_ops.core.switches import switched_on
from unified_ops.kernels.runtime import choice, tracing
from unified_ops.kernels.runtime.native import native
from unified_ops.kernels.runtime.tracing import spelled

# As runtime.h numbers them.
_TYPES = {"Tensor": 0, "int": 1, "SymInt": 1, "float": 2, "bool": 3, "str": 4, "Scalar": 5}
_TYPES["ScalarType"] = 6
_TYPES["Generator"] = _TYPES["bool"]  # Only an op with delegates has one here, and it is None.
_ANY_DEVICE = "any"  # As in csrc/bridge/graph_call.h.
# A result as the runtime reads it: its shape, dtype and format, a list of results, or None.
_Result: TypeAlias = "tuple[tuple[int, ...], int, int] | list[_Result] | None"
_declared: dict[str, Definition] = {}
_observers: dict[tuple[Definition, str], list[Callable[[Kernel], None]]] = {}


class _Answer(NamedTuple):
    """csrc/python/planning.cpp makes a plan from this. Bit i of a mask is argument i."""

    results: list[_Result]
    run: int = 0
    state: bytes = b""
    dense: int = 0
    plain: int = 0
    depends_on: int = 0
    hidden: int = 0
    kernel_results: int = 0
    aliases: Sequence[tuple[int, int]] = ()
    reported: Sequence[tuple[int, int]] = ()
    python_frameworks: str = ""


class _Tensor(NamedTuple):
    """A tensor as csrc/python/planning.cpp describes it. A dense one may have no strides."""

    shape: tuple[int, ...]
    dtype: int
    format: int
    device_type: int
    device_index: int
    strides: tuple[int, ...]

    @property
    def device(self) -> tuple[str, int]:
        return native.device_name(self.device_type), self.device_index

    @property
    def is_dense(self) -> bool:
        return 0 in self.shape or all(
            self.shape[axis] == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, stride in enumerate(self.strides)
        )


def declare(op: Definition, text_of: Callable[[Any], str]) -> None:
    """Register a plain op with the runtime, so that bridges can find it by name.

    `text_of` turns a default value into the text form that calls in a graph use.
    """
    if _declared.setdefault(op.name, op) is not op:
        _declared[op.name] = op
        native.retire_op(op.name)
    parameters = [
        (
            each.name,
            _TYPES[each.type.base],
            _flags(each, index in op.host),
            each.type.length or 0,
            text_of(each.default) if each.has_default else None,
        )
        for index, each in enumerate(op.schema.arguments)
    ]
    returns = op.outputs[: len(op.schema.returns)]
    aliases = [-1 if each.argument is None else each.argument for each in returns]
    native.define_op(op.name, parameters, aliases, op.elementwise)


def own_error(error: BaseException) -> BaseException:
    """If `error` is a framework's wrapper around this thread's last error of ours, return ours."""
    ours = native.take_error()
    return ours if ours is not None and str(ours)[:200] in str(error) else error


@contextlib.contextmanager
def observed(op: Definition, device_type: str) -> Iterator[set[Kernel]]:
    """Collect the kernels that are planned for `op`, in any thread, while the context is open.

    The plan cache is cleared first. Every kernel needs a plan to run, so none is missed.
    """
    kernels: set[Kernel] = set()
    observers = _observers.setdefault((op, device_type), [])
    observers.append(kernels.add)
    native.forget_plans()
    try:
        yield kernels
    finally:
        observers.remove(kernels.add)


def _flags(argument: Argument, is_on_host: bool) -> int:
    kind = argument.type
    flags = kind.optional, kind.is_list, kind.optional_items, kind.mutated, is_on_host
    return mask(bit for bit, holds in enumerate(flags) if holds)


def mask(indices: Iterable[int]) -> int:
    return sum(1 << index for index in set(indices))


def plan(key: str, raw: Values, infer_only: bool, traced_in: str | None = None) -> _Answer:
    """Plan a call. The runtime calls this for each call that is not in its plan cache.

    While a trace is open it calls this for every eager call, with the framework as `traced_in`.
    """
    op = lowering.by_key(key)
    declared = op.declared
    with naming(op.name):
        pairs = zip(op.schema.arguments, raw, strict=True)
        given = op.normalize([_decode(argument, value) for argument, value in pairs])
        device = _one_device(op, raw)
    outputs = op.infer(given)
    has_formats = device[0] in ("npu", _ANY_DEVICE)
    results = [
        _encode(spec, has_formats)
        for spec, each in zip(outputs, op.outputs, strict=True)
        if each.argument is None
    ]
    used = set(op.inference.parameters)
    # If a result's size depends on the data, plan no kernel. Python then calls the padded variant.
    if infer_only or device[0] == _ANY_DEVICE or lowering.is_bounded(outputs):
        return _Answer(results, depends_on=_mask_of(op, used))
    values = declared_values(op, given)
    outputs = outputs if declared is op else declared.infer(values)
    found = choice.choose(declared, values, outputs, device, used, _device_strides(op, raw))
    frameworks = f" {' '.join(found.in_python)} " if found.in_python else ""
    answer = _Answer(results, depends_on=_mask_of(op, used), python_frameworks=frameworks)
    kernel, prepared = found.kernel, found.prepared
    if kernel is None or prepared is None:
        # If the op has a Python kernel, each framework's adapter decides whether to fall back.
        if not choice.has_python_kernel(declared, device[0]):
            choice.fall_back(declared, values, outputs, device[0], found)
        return answer
    note_use(declared, device[0], kernel)
    if traced_in and traced_in not in found.in_python:
        tracing.record(op.name, traced_in, device, kernel)
    places = {each.name: index for index, each in enumerate(op.schema.arguments)}
    return answer._replace(
        run=prepared.run,
        state=prepared.state,
        dense=mask(prepared.dense),
        plain=mask(prepared.plain),
        hidden=mask((*prepared.hidden, *range(len(values), len(given)))),
        kernel_results=len(declared.results),
        aliases=[(places[written], places[read]) for written, read in kernel.aliases.items()],
        reported=_reported(declared, outputs),
    )


def note_use(op: Definition, device_type: str, kernel: Kernel) -> None:
    """Tell `observed` that a call gets this kernel."""
    for observer in _observers.get((op, device_type), ()):
        observer(kernel)


def _mask_of(op: Definition, names: set[str]) -> int:
    arguments = enumerate(op.schema.arguments)
    return mask(i for i, each in arguments if each.name in names or each.python_name in names)


def _reported(op: Definition, outputs: Values) -> list[tuple[int, int]]:
    """Which results have sizes or values that the kernel reports, given the declared op's specs.

    See `Reported` in csrc/runtime/runtime.h.
    """
    axes: list[tuple[int, ...] | None] = []
    for each, output in zip(op.outputs, outputs, strict=True):
        if not each.type.is_tensor:
            axes += [()] if output is None else []
        elif each.argument is None:
            axes += [bounded_axes(spec) or None for spec in items_of(output)]
    return [(place, mask(each)) for place, each in enumerate(axes) if each is not None]


def _tensors(value: Any) -> list[_Tensor]:
    items = value if isinstance(value, list) else [value]
    return [_Tensor(*item) for item in items if item is not None]


def _decode(argument: Argument, value: Any) -> object:
    if isinstance(value, list):
        return [_decode(argument, item) for item in value]
    if value is None or argument.type.base not in ("Tensor", "ScalarType"):
        return value
    try:
        if not argument.type.is_tensor:
            return dtypes.from_code(value)
        tensor = _Tensor(*value)
        dims = [UNKNOWN if dim < 0 else dim for dim in tensor.shape]
        return TensorSpec(dims, dtypes.from_code(tensor.dtype), format=tensor.format)
    except UnifiedOpsError as error:
        raise type(error)(f"'{argument.name}': {error}") from None


def _device_strides(op: Definition, raw: Values) -> dict[int, tuple[int, ...]]:
    found: dict[int, tuple[int, ...]] = {}
    for index in op.tensor_arguments:
        for tensor in _tensors(raw[index]):
            if tensor.device[0] != "cpu" and not tensor.is_dense:
                found.setdefault(index, tensor.strides)
    return found


def _one_device(op: Definition, raw: Values) -> tuple[str, int]:
    devices: dict[tuple[str, int], str] = {}
    for index in op.tensor_arguments:
        name = op.schema.arguments[index].name
        for device in (tensor.device for tensor in _tensors(raw[index])):
            if index not in op.host:
                devices.setdefault(device, name)
            elif device[0] not in ("cpu", _ANY_DEVICE):
                raise OpValueError(
                    f"'{name}' is on the device {spelled(device)}, but must stay on the CPU"
                )
    if len(devices) > 1:
        (here, first), (there, second), *_ = devices.items()
        raise OpValueError(
            f"'{first}' is on the device {spelled(here)}, but '{second}' is on {spelled(there)}. "
            "Move them to one device"
        )
    return next(iter(devices), ("cpu", 0))


def _encode(spec: TensorSpec | list[TensorSpec] | None, has_formats: bool) -> _Result:
    if isinstance(spec, list):
        return [_encode(each, has_formats) for each in spec]
    if spec is None:
        return None
    shape = tuple(dim if is_known(dim) else -1 for dim in spec.shape)
    return shape, spec.dtype.code, spec.format if has_formats else 0


def plan_with(function: Callable[[str, Values, bool, str | None], _Answer]) -> None:
    """Have the runtime call `function`, which is `plan` or wraps it."""
    native.start(function, STATUS_ERRORS)


plan_with(plan)
native.tune_large_results(not switched_on("UNIFIED_OPS_NO_ALLOCATOR"))
