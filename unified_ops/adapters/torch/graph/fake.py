"""A call on meta or fake tensors, which is how a compiler learns an op's shapes."""

from __future__ import annotations

from typing import Any

import torch

from unified_ops.adapters.common import call_values
from unified_ops.adapters.common.fingerprint import definitions_fingerprint
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.tensors import TENSORS, bound, infer
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpValueError
from unified_ops.core.schema.binding import items_of, map_items
from unified_ops.core.shapes.spec import TensorSpec

_IN_TAG = "+unified_ops-"


def outputs(op: Definition, /, *args: Any, **kwargs: Any) -> Any:
    values = bound(op, args, kwargs)
    specs = infer(op, values)
    if not all(tensor.is_meta for tensor in call_values.inputs_of(op, values)):
        places = ", ".join(
            f"'{op.schema.arguments[index].name}' is on {tensor.device}"
            for index in op.tensor_arguments
            for tensor in items_of(values[index])
        )
        raise OpValueError(f"{op.name}: its tensors must be on one device, but {places}")
    tag_compile_caches()

    def empty(spec: TensorSpec) -> torch.Tensor:
        return torch.empty(spec.shape, dtype=TENSORS.native_dtype(op, spec.dtype), device="meta")

    return call_values.packed([map_items(spec, empty) for spec in specs])


def results(op: Definition, /, *args: Any, **kwargs: Any) -> Any:
    found = call_values.unpacked(outputs(op, *args, **kwargs), len(op.outputs))
    return call_values.packed(call_values.results_among(op, found))


def tag_compile_caches() -> None:
    """The caches on disk know an op by its name, and would go on serving an edited op's old graph.

    A compiler makes a fake call before it looks in them. The user's own tag stays in front.
    """
    if internals.HAS_CACHE_TAG:
        theirs = torch.compiler.config.cache_key_tag.partition(_IN_TAG)[0]
        torch.compiler.config.cache_key_tag = theirs + _IN_TAG + definitions_fingerprint()


internals.hide_from_dynamo(outputs, results)
