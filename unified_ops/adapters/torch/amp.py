"""Cast an op's inputs under `torch.autocast`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import torch

from unified_ops.adapters.common import precision
from unified_ops.adapters.common.call_values import flatten, inputs_of
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.tensors import TENSORS, assume, device_of
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.schema.binding import Values, items_of
from unified_ops.core.shapes.spec import TensorSpec


def cast(op: Definition, values: Values, low: DType | None) -> Values:
    """`values` with the dtypes that the op gets when autocast has the precision `low`."""
    dtypes = precision.cast_dtypes(op, TENSORS.specs(op, values), low)
    return precision.with_casts(op, values, dtypes, lambda x, to: x.to(TENSORS.native_dtypes[to]))


def cast_if_on(op: Definition, values: Values) -> Values:
    """`cast` if autocast is on. For calls that bypass the bridge's autocast kernel."""
    device = device_of(op, values)
    if device is None or not _is_on(device.type):
        return values
    return cast(op, values, TENSORS.our_dtypes[torch.get_autocast_dtype(device.type)])


def was_exported_uncast(op: Definition, overload: Overload, values: Values, low: DType) -> bool:
    """Whether an exported graph made this call, and casting would change its recorded dtypes.

    An exported graph holds an `autocast` block, but not the casts themselves. If the op gained its
    `autocast=` after the export, the later nodes still expect the old dtypes.
    """
    if not op.autocast or (graph := internals.calling_autocast_block()) is None:
        return False
    given, results = [x.dtype for x in inputs_of(op, values)], None
    for node in graph.find_nodes(op="call_function", target=overload):
        arguments = torch.fx.node.map_arg(op.bind(node.args, node.kwargs), _recorded)
        if "val" in node.meta and _dtypes(inputs_of(op, arguments)) == given:
            results = _dtypes(flatten(items_of(node.meta["val"])))
    if results is None:
        return False
    specs = TENSORS.specs(op, values)
    dtypes = precision.cast_dtypes(op, specs, low)
    specs_now = precision.with_casts(op, specs, dtypes, lambda x, to: TensorSpec(x.shape, to))
    now = flatten(op.infer(specs_now, assume)[: len(op.schema.returns)])
    return results != [TENSORS.native_dtypes[spec.dtype] for spec in now]


def _recorded(node: torch.fx.Node) -> object:
    return node.meta.get("val")


def _dtypes(tensors: Iterable[object]) -> list[object]:
    return [getattr(x, "dtype", None) for x in tensors]


def turned_off(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Turn autocast off for a reference or a backward, whose author has chosen the dtypes."""
    is_on = _is_on(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else contextlib.nullcontext()


def _is_on(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
