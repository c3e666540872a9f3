"""Calls that a graph stores as text, because the op's own overloads cannot express them.

There are two kinds: a call with tensors for some of its numbers, and a call that must not be traced
into when there is no bridge. Three fixed ops serve all such calls, so a saved program can find them
in any process.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unified_ops.adapters.common import call_values, graph_call, mutation
from unified_ops.adapters.torch import internals, names
from unified_ops.adapters.torch.eager import binding_of
from unified_ops.adapters.torch.graph import fake
from unified_ops.adapters.torch.internals import Overload
from unified_ops.adapters.torch.reference import dense_copy
from unified_ops.adapters.torch.tensors import TENSORS, device_of, infer, with_numbers_read
from unified_ops.core.definition.definition import Definition
from unified_ops.core.lowering.numbers import RuntimeNumbers
from unified_ops.core.schema.binding import Values, items_of, map_items

_TAGS = names.NOT_CAPTURED
VALUES = names.define_own("_call_values(str call, Tensor[] inputs) -> Tensor[]", _TAGS)
WRITE = names.define_own("_call_write(str call, Tensor[] read, Tensor(a!)[] written) -> ()", _TAGS)
EFFECT = names.define_own(
    "_call_effect(str call, Tensor[] inputs) -> Tensor[]",
    (torch.Tag.nondeterministic_seeded, *_TAGS),
)
_decoded = functools.lru_cache(maxsize=1024)(graph_call.decode)
_order_effects = functools.cache(functools.partial(internals.order_as_effect, EFFECT))


def outputs(op: Definition, values: Values) -> list[Any]:
    """One value for each output of a call with checked values. Nothing is written or recorded."""
    if op.effect:
        _order_effects()
    specs, inputs = infer(op, values), call_values.inputs_of(op, values)
    overload = EFFECT if op.effect else VALUES
    found = overload(_text(op, values, specs), [x.detach() for x in inputs])
    return call_values.unflatten(specs, found)


def forget_calls() -> None:
    """Clear decoded calls after an op is replaced, so that its name finds the new definition."""
    _decoded.cache_clear()


def write(op: Definition, values: Values) -> None:
    """Like `outputs`, but writes in place. For an op that has no result."""
    read = call_values.flatten(values[i] for i in op.tensor_arguments if i not in op.mutated)
    WRITE(_text(op, values, infer(op, values)), read, mutation.targets(op, values))


def _text(op: Definition, values: Values, specs: Values) -> str:
    """Encode the call as text. A symbolic attribute becomes a constant, and the graph guards it."""

    def fixed(value: Any) -> Any:
        kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
        return kinds[type(value)](value) if type(value) in kinds else value

    given = [map_items(value, fixed) for value in TENSORS.specs(op, values)]
    return graph_call.encode(op, given, specs)


def _with_inputs(call: str, inputs: Sequence[Tensor]) -> tuple[Definition, Values]:
    op, forms = _decoded(call)
    return op, call_values.with_inputs(op, forms, inputs)


def _merged(call: str, read: Sequence[Tensor], written: Sequence[Tensor]) -> list[Tensor]:
    op, forms = _decoded(call)
    supplies = iter(read), iter(written)
    places = [index for index in op.tensor_arguments for _ in items_of(forms[index])]
    return [next(supplies[index in op.mutated]) for index in places]


def _results(op: Definition, values: Values) -> list[Any]:
    if isinstance(op, RuntimeNumbers):
        base, device = op.base, device_of(op, values) or torch.device("cpu")
        return _results(base, TENSORS.checked(base, with_numbers_read(base, values, device)))
    binding = binding_of(op)
    with torch.no_grad():
        return binding.results(values) if binding.has_bridge else binding.without_kernel(values)


def _values(call: str, inputs: Sequence[Tensor]) -> list[Tensor]:
    op, values = _with_inputs(call, inputs)
    copies = mutation.with_copies(op, values, dense_copy)
    return call_values.flatten(call_values.with_mutated(op, copies, _results(op, copies)))


def _write(call: str, read: Sequence[Tensor], written: Sequence[Tensor]) -> None:
    _results(*_with_inputs(call, _merged(call, read, written)))


def _fake_values(call: str, inputs: Sequence[Tensor]) -> list[Tensor]:
    return call_values.flatten(fake.empty_outputs(*_with_inputs(call, inputs)))


def _fake_write(call: str, read: Sequence[Tensor], written: Sequence[Tensor]) -> None:
    _fake_values(call, _merged(call, read, written))


def _register() -> None:
    functional = _values, _fake_values
    kernels: dict[Overload, tuple[Callable[..., Any], ...]] = {
        VALUES: functional,
        EFFECT: functional,
        WRITE: (_write, _fake_write),
    }
    for overload, (real, on_fakes) in kernels.items():
        names.own_library().impl(overload, real, "CompositeExplicitAutograd")
        torch.library.register_fake(overload, on_fakes, lib=names.own_library())
        internals.hide_from_dynamo(real, on_fakes)


_register()
