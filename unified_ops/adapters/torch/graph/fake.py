"""A call on meta or fake tensors, which is how a compiler learns an op's shapes."""

from __future__ import annotations

from typing import Any

import torch

from unified_ops.adapters.common import call_values
from unified_ops.adapters.common.fingerprint import definitions_fingerprint
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.tensors import TENSORS, bound, device_of, infer
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError, OpValueError
from unified_ops.core.lowering.numbers import RuntimeNumbers
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.core.shapes.dims import AtMost
from unified_ops.core.shapes.spec import TensorSpec

_IN_TAG = "+unified_ops-"


def outputs(op: Definition, /, *args: Any, **kwargs: Any) -> Any:
    return call_values.packed(empty_outputs(op, bound(op, args, kwargs)))


def results(op: Definition, /, *args: Any, **kwargs: Any) -> Any:
    found = empty_outputs(op, bound(op, args, kwargs))
    return call_values.packed(call_values.results_among(op, found))


def empty_outputs(op: Definition, values: Values) -> list[Any]:
    specs, device = infer(op, values), device_of(op, values) or torch.device("cpu")
    _check_devices(op, values, device)
    tag_compile_caches()

    def empty(spec: TensorSpec) -> torch.Tensor:
        shape = [
            _unbacked(op, dim, device) if isinstance(dim, AtMost) else dim for dim in spec.shape
        ]
        return torch.empty(shape, dtype=TENSORS.native_dtype(op, spec.dtype), device=device)

    return [map_items(spec, empty) for spec in specs]


def _check_devices(op: Definition, values: Values, device: torch.device) -> None:
    anywhere = op.indices if isinstance(op, RuntimeNumbers) else ()
    placed = [
        (op.schema.arguments[index].name, tensor.device, index in op.host)
        for index in op.tensor_arguments
        for tensor in items_of(values[index])
        if index not in anywhere
    ]
    for name, place, is_host in placed:
        if is_host and place.type not in ("cpu", "meta"):
            raise OpValueError(
                f"{op.name}: '{name}' is on the device {place}, but must stay on the CPU"
            )
    if any(place != device and not is_host for _, place, is_host in placed):
        places = ", ".join(f"'{name}' is on {place}" for name, place, _ in placed)
        raise OpValueError(f"{op.name}: its tensors must be on one device, but {places}")


def _unbacked(op: Definition, dim: AtMost, device: torch.device) -> Any:
    if device.type == "meta":
        raise OpNotImplementedError(
            f"{op.name}: the size of its result depends on the data, which a meta tensor lacks"
        )
    limit = dim.bound if isinstance(dim.bound, int) else None
    if limit == 0:
        return 0
    # Some releases of torch reject a maximum below 3.
    return torch.library.get_ctx().new_dynamic_size(max=limit and max(limit, 3))


def tag_compile_caches() -> None:
    """Add a hash of the ops' definitions to the key of torch's compile caches.

    The caches on disk identify an op only by its name, so they would keep serving the old graph of
    an edited op. A compiler makes a fake call before it looks in them, so fake calls run this. The
    user's own tag is kept at the front.
    """
    if internals.HAS_CACHE_TAG:
        theirs = torch.compiler.config.cache_key_tag.partition(_IN_TAG)[0]
        torch.compiler.config.cache_key_tag = theirs + _IN_TAG + definitions_fingerprint()


internals.hide_from_dynamo(outputs, results)
