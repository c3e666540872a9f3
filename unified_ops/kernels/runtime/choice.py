"""Choose the kernel for a call, or leave the call to the op's reference."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

from unified_ops.core.definition.backend import Backend, Device
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import describe_call
from unified_ops.core.definition.kernel import Declined, Kernel, Prepared, Request
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsError, UnifiedOpsWarning
from unified_ops.core.plugins import extensions
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.shapes.spec import TensorSpec

_SMALL = 16
_warned: set[tuple[Definition, str]] = set()


def choose(
    op: Definition,
    values: tuple[object, ...],
    outputs: tuple[object, ...],
    device: tuple[str, int],
    used: set[str],
    chosen: Callable[[Kernel], None] | None = None,
) -> Prepared | None:
    """The plan of the first kernel that takes the call, which `chosen` is told of.

    `used` collects the attributes that decided it.
    """
    refusals: list[tuple[Kernel, Declined]] = []
    for backend in _backends(device[0]):
        request = Request(op, values, outputs, _device(backend, device[1]))
        for kernel in op.kernels.get(backend.name, ()):
            try:
                with naming(op.name):
                    prepared = _prepare(kernel, request, used)
            except Declined as refusal:
                used.update(refusal.depends_on)
                refusals.append((kernel, refusal))
                continue
            if chosen is not None:
                chosen(kernel)
            return prepared
    _fall_back(op, values, device[0], refusals)
    return None


def has_kernel(op: Definition, values: Values, outputs: Values, device: tuple[str, int]) -> bool:
    """Whether a graph should call a kernel. Dimensions not known yet are taken as small."""

    def settled(spec: TensorSpec) -> TensorSpec:
        return TensorSpec([dim if is_known(dim) else _SMALL for dim in spec.shape], spec.dtype)

    specs = op.map_tensors(values, settled)
    results = tuple(map_items(output, settled) for output in outputs)
    return choose(op, specs, results, device, set()) is not None


def kernels_on(op: Definition, device_type: str) -> list[Kernel]:
    """The op's kernels for this kind of device, in the order in which they are asked."""
    return [kernel for each in _backends(device_type) for kernel in op.kernels.get(each.name, ())]


def why_declined(
    op: Definition, kernel: Kernel, values: tuple[object, ...], device_type: str
) -> str | None:
    """Why one of `kernels_on` does not take a call on the first such device, or None if it does."""
    try:
        kernel.prepare(screened(op, kernel, values, op.infer(values), device_type))
    except (Declined, UnifiedOpsError) as reason:
        return str(reason)
    return None


def screened(
    op: Definition, kernel: Kernel, values: Values, outputs: Values, device_type: str
) -> Request:
    """The call on the first such device. Raises `Declined` unless `dtypes` and `when` allow it."""
    backend = next(b for b in _backends(device_type) if kernel in op.kernels.get(b.name, ()))
    request = Request(op, tuple(values), tuple(outputs), _device(backend, 0))
    _screen(kernel, request, set())
    return request


def _screen(kernel: Kernel, request: Request, used: set[str]) -> None:
    if kernel.dtypes is not None:
        request.require_dtype(kernel.dtypes)
    if condition := kernel.condition(request.op):
        used.update(condition.parameters)
        if not condition({"device": request.device, **request.named}):
            raise Declined("its when= is false")


def _prepare(kernel: Kernel, request: Request, used: set[str]) -> Prepared:
    _screen(kernel, request, used)
    prepared = kernel.prepare(request)
    used.update(prepared.depends_on)
    return prepared


def _fall_back(
    op: Definition, values: Values, device: str, refusals: list[tuple[Kernel, Declined]]
) -> None:
    if op.reference is not None and (
        (op, device) in _warned
        # On the CPU a plain kernel leaves most dtypes to the reference by design.
        or all(device == "cpu" and refusal.expected for _, refusal in refusals)
    ):
        return
    reasons = "".join(f"; {kernel} declined: {refusal}" for kernel, refusal in refusals)
    problem = f"{op.name}: no kernel on {device} takes ({describe_call(op, values)}){reasons}"
    if op.reference is None:
        raise OpNotImplementedError(f"{problem}. The op has no reference to run instead")
    _warned.add((op, device))
    warnings.warn(f"{problem}. Its reference runs there instead", UnifiedOpsWarning, stacklevel=2)


@functools.cache
def _backends(device_type: str) -> list[Backend]:
    """A plugin's backend comes before a built-in one for the same kind of device."""
    return [each for each in reversed(extensions.backends()) if each.serves(device_type)]


_device = functools.cache(Device)
