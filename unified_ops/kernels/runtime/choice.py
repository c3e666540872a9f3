"""Choose the kernel for a call, or leave the call to the op's reference."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from unified_ops.core import lowering
from unified_ops.core.autodiff.gradient import has_gradient
from unified_ops.core.definition.backend import Backend, Device
from unified_ops.core.definition.callback import naming
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.inference import describe_call
from unified_ops.core.definition.kernel import Declined, Kernel, Prepared, Request
from unified_ops.core.errors import OpNotImplementedError, UnifiedOpsError
from unified_ops.core.lowering.forms import DRAW
from unified_ops.core.lowering.numbers import RuntimeNumbers
from unified_ops.core.lowering.variant import declared_values
from unified_ops.core.plugins import extensions
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.shapes.formats import format_name
from unified_ops.core.shapes.spec import TensorSpec, largest
from unified_ops.core.switches import switched_on
from unified_ops.core.warning import warn

_SMALL = 16
_STRICT = "UNIFIED_OPS_STRICT"
_warned: set[tuple[Definition, str]] = set()


class Choice(NamedTuple):
    """The compiled kernel that takes a call, the Python kernels before it, and the refusals."""

    kernel: Kernel | None
    prepared: Prepared | None
    in_python: Mapping[str, Kernel]
    refusals: list[tuple[Kernel, Declined]]


def choose(
    op: Definition,
    values: Values,
    outputs: Values,
    device: tuple[str, int],
    used: set[str],
    strides: Mapping[int, tuple[int, ...]] | None = None,
) -> Choice:
    """Ask each kernel of a declared op in turn whether it takes the call.

    The names of the attributes that affected the choice are added to `used`.
    """
    refusals: list[tuple[Kernel, Declined]] = []
    in_python: dict[str, Kernel] = {}
    for backend in _backends(device[0]):
        request = _request(op, values, outputs, _device(backend, device[1]), strides or {})
        for kernel in op.kernels.get(backend.name, ()):
            try:
                with naming(op.name):
                    _screen(op, kernel, request, used)
                    prepared = None if kernel.framework else kernel.prepare(request)
            except Declined as refusal:
                used.update(refusal.depends_on)
                refusals.append((kernel, refusal))
                continue
            if prepared is None:
                in_python.setdefault(str(kernel.framework), kernel)
                continue
            used.update(prepared.depends_on)
            _warn_of_copies(op, kernel, request, prepared)
            return Choice(kernel, prepared, in_python, refusals)
    return Choice(None, None, in_python, refusals)


def kernel_for(
    op: Definition,
    values: Values,
    device: tuple[str, int],
    framework: str | None = None,
    *,
    is_trial: bool = False,
) -> Kernel | None:
    """The kernel that takes a call of `op`, or of a variant of it, in that framework.

    Returns None if the reference should run, and raises an error if the reference may not run.
    Unknown dimensions are assumed to be small. A number that is known only when a graph runs never
    rules a kernel out. Set `is_trial` for a call that may never be made: a missing kernel then
    causes no warning and no error.
    """
    declared, (specs, outputs) = op.declared, _as_declared(op, values)
    found = choose(declared, specs, outputs, device, set())
    if kernel := found.in_python.get(str(framework), found.kernel):
        return kernel
    later = {op.argument_names[i] for i in op.indices} if isinstance(op, RuntimeNumbers) else set()
    for kernel, refusal in found.refusals:
        if refusal.depends_on & later and not kernel.framework:
            return kernel
    if not is_trial:
        fall_back(declared, specs, outputs, device[0], found, framework)
    return None


def reason_for_reference(
    op: Definition, values: Values, device: tuple[str, int], framework: str
) -> str:
    """Why no kernel takes this call of `op` or of a variant. In strict mode that is an error."""
    declared, (specs, outputs) = op.declared, _as_declared(op, values)
    found = choose(declared, specs, outputs, device, set())
    fall_back(declared, specs, outputs, device[0], found, framework)
    return _reasons(declared, device[0], found, framework)


def is_strict(op: Definition) -> bool:
    """Whether strict mode forbids the op's reference. An op with no kernels at all is exempt."""
    return bool(op.kernels) and switched_on(_STRICT)


def has_kernel(op: Definition, values: Values, outputs: Values, device: tuple[str, int]) -> bool:
    """Say whether a kernel takes a call. If none does, the adapter should run the reference.

    A size that a graph does not know yet is assumed to be small.

    Args:
        op: The op's definition.
        values: The call's arguments in the schema's order, with a spec for each tensor.
        outputs: What `op.infer(values)` returned.
        device: The framework's name for the kind of device, and its index, as in `("cpu", 0)`.
    """
    return not lowering.is_bounded(outputs) and kernel_for(op, values, device) is not None


def kernels_on(op: Definition, device_type: str) -> list[Kernel]:
    """The op's kernels for this kind of device, in the order in which they are asked."""
    return [kernel for each in _backends(device_type) for kernel in op.kernels.get(each.name, ())]


def has_python_kernel(op: Definition, device_type: str) -> bool:
    return any(kernel.framework for kernel in kernels_on(op, device_type))


def why_draws_differ(
    op: Definition, device_type: str, purpose: str
) -> OpNotImplementedError | None:
    """The error, if `purpose` needs the reference to repeat the random numbers of a kernel.

    Only a CPU kernel must draw the same numbers as the reference.
    """
    if not op.declared.generators or device_type == "cpu" or not kernels_on(op, device_type):
        return None
    return OpNotImplementedError(
        f"{op.name}: {purpose} would come from its reference, which on {device_type} may draw "
        "other random numbers than its kernel"
    )


def why_declined(
    op: Definition, kernel: Kernel, values: tuple[object, ...], device_type: str
) -> str | None:
    """Why `kernel` declines the call on device 0 of this type, or None if it takes the call."""
    try:
        request = screened(op, kernel, values, op.infer(values), device_type)
        if not kernel.framework:
            kernel.prepare(request)
    except (Declined, UnifiedOpsError) as reason:
        return str(reason)
    return None


def screened(
    op: Definition, kernel: Kernel, values: Values, outputs: Values, device_type: str
) -> Request:
    """Make the `Request` for device 0 of this type.

    Raises `Declined` if `dtypes` or `when` forbid it.
    """
    backend = next(b for b in _backends(device_type) if kernel in op.kernels.get(b.name, ()))
    if op.declared is not op:
        op, values = op.declared, declared_values(op, values)
        outputs = op.infer(values)
    request = _request(op, values, outputs, _device(backend, 0), {})
    _screen(op, kernel, request, set())
    return request


def fall_back(
    op: Definition,
    values: Values,
    outputs: Values,
    device: str,
    choice: Choice,
    framework: str | None = None,
) -> None:
    """Warn that the reference runs, once for each reason. Raises if the reference may not run."""
    refusals = _refusals(choice, framework)
    obstacle = _why_no_reference(op, outputs, device, bool(refusals))
    # On the CPU, a simple kernel leaves most dtypes to the reference by design.
    if obstacle is None and all(device == "cpu" and refusal.expected for _, refusal in refusals):
        return
    reasons = _reasons(op, device, choice, framework)
    problem = f"{op.name}: no kernel on {device} takes ({describe_call(op, values)}); {reasons}"
    if obstacle is not None:
        raise OpNotImplementedError(f"{problem}. {obstacle}")
    # Reasons that differ only in a size count as one, or each new length would warn again.
    kind = re.sub(r"\b\d+\b", "", f"{device}: {reasons}")
    if (op, kind) not in _warned:
        _warned.add((op, kind))
        warn(f"{problem}. Its reference runs there instead")


def _refusals(choice: Choice, framework: str | None) -> list[tuple[Kernel, Declined]]:
    return [pair for pair in choice.refusals if pair[0].framework in (None, framework)]


def _reasons(op: Definition, device: str, choice: Choice, framework: str | None) -> str:
    reasons = [f"{kernel} declined: {refusal}" for kernel, refusal in _refusals(choice, framework)]
    reasons += [
        f"{kernel} serves only {kernel.framework}"
        for kernel in kernels_on(op, device)
        if kernel.framework not in (None, framework)
    ]
    if choice.kernel is not None:
        reasons.append(
            f"{choice.kernel} takes these shapes and dtypes, but it declined the strides of a "
            f"tensor, or the bridge to {framework} cannot run it"
        )
    return "; ".join(reasons) or f"the op has no kernel for {device}"


def _why_no_reference(op: Definition, outputs: Values, device: str, declined: bool) -> str | None:
    if op.reference is None:
        return "The op has no reference to run instead"
    if op.effect and declined:
        return "The op has an effect, so its reference cannot stand in: other ranks may not use it"
    if is_strict(op):
        return f"{_STRICT} is set, so its reference does not run instead"
    for each, output in zip(op.outputs, outputs, strict=True):
        is_new = each.type.is_tensor and each.argument is None and device == "npu"
        for number in (spec.format for spec in items_of(output) if is_new and spec.format):
            return f"The reference cannot give '{each.name}' in the format {format_name(number)}"
    return None


def _as_declared(op: Definition, values: Values) -> tuple[Values, Values]:
    """The specs and outputs of the declared op, with a small size for each unknown dimension."""
    declared = op.declared
    specs = declared.map_tensors(declared_values(op, values), _settled)
    try:
        outputs = declared.infer(specs)
    except UnifiedOpsError:  # Inference rejects the small sizes, so leave the dimensions unknown.
        outputs = declared.infer(declared_values(op, values))
    pairs = zip(declared.outputs, outputs, strict=True)
    return specs, tuple(map_items(y, _settled) if each.type.is_tensor else y for each, y in pairs)


def _settled(spec: TensorSpec) -> TensorSpec:
    if all(map(is_known, spec.shape)) or lowering.is_bounded([spec]):
        return spec
    shape = [dim if is_known(dim) else _SMALL for dim in spec.shape]
    return TensorSpec(shape, spec.dtype, format=spec.format)


def _request(
    op: Definition,
    values: Values,
    outputs: Values,
    device: Device,
    strides: Mapping[int, tuple[int, ...]],
) -> Request:
    request = Request(op, tuple(values), tuple(outputs), device, strides=strides)
    if bounded := frozenset(i for i, y in enumerate(outputs) if lowering.is_bounded([y])):
        largest_outputs = tuple(
            map_items(y, lambda spec: _settled(largest(spec))) if i in bounded else y
            for i, y in enumerate(outputs)
        )
        request = dataclasses.replace(request, outputs=largest_outputs, bounded=bounded)
    if op.generators or op.placements:
        given = {"Generator": DRAW, "Device": device}
        pairs = zip(op.schema.arguments, values, strict=True)
        seen = tuple(given.get(each.type.base, value) for each, value in pairs)
        request = dataclasses.replace(request, values=seen)
    return request


def _screen(op: Definition, kernel: Kernel, request: Request, used: set[str]) -> None:
    if kernel.dtypes is not None:
        request.require_dtype(kernel.dtypes)
    condition = kernel.condition(op)
    if condition:
        used.update(condition.parameters)
        if not condition({"device": request.device, **request.named}):
            refusal = Declined("its when= is false")
            refusal.depends_on = frozenset(condition.parameters)
            raise refusal
    if op.generators and request.device.backend == "ascend" and _needs_the_reference(request, op):
        raise Declined(
            "the op has no backward, and its reference draws other numbers than the device does",
            expected=False,
        )
    if kernel in op.added_kernels and (names := kernel.named_values(op)) is not None:
        known = {*names, *(condition.parameters if condition else ())}
        count = max((i + 1 for i, name in enumerate(op.argument_names) if name in known), default=0)
        used.update(request.require_defaults_after(count))


def _needs_the_reference(request: Request, op: Definition) -> bool:
    """Whether a gradient of this call would come from the reference."""
    inputs = (spec for index in op.tensor_arguments for spec in items_of(request.values[index]))
    is_derived = op.backward is None and has_gradient(op)
    return is_derived and any(spec.dtype.is_floating for spec in inputs)


def _warn_of_copies(op: Definition, kernel: Kernel, request: Request, prepared: Prepared) -> None:
    """Warn once if a written tensor must be copied for the kernel, and then copied back.

    The copies can be costly: the tensor may be a large cache in which only a few rows change.
    """
    for index in op.mutated:
        name = f"'{op.schema.arguments[index].name}'"
        if index in prepared.plain and any(x.format for x in items_of(request.values[index])):
            cause, remedy = "has a private format", "one in the plain format"
        elif index in prepared.dense and index in request.strides:
            cause, remedy = "is not contiguous", "a contiguous tensor"
        else:
            continue
        if (op, name) not in _warned:
            _warned.add((op, name))
            warn(
                f"{op.name}: {name} {cause}, and {kernel} cannot write it directly. "
                f"Each call copies it whole, and then copies it back. Pass {remedy}"
            )


@functools.cache
def _backends(device_type: str) -> list[Backend]:
    """A plugin's backend comes before a built-in one for the same kind of device."""
    return [each for each in reversed(extensions.backends()) if each.serves(device_type)]


_device = functools.cache(Device)
