"""Our ops in the graphs that torchair builds for GE, CANN's graph engine.

An op becomes the GE node that its kernel declares, or else its reference in torch's own ops.
torchair's capturing modes run the ordinary kernel, and need none of this.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch

from unified_ops.adapters.common import call_values, graph_call
from unified_ops.adapters.torch import internals, names
from unified_ops.adapters.torch.eager import Binding, binding_of
from unified_ops.adapters.torch.graph import opaque, torchair_gaps
from unified_ops.adapters.torch.internals import RELEASE, Overload
from unified_ops.adapters.torch.reference import dense_outputs
from unified_ops.adapters.torch.tensors import TENSORS, bound, decided_by_data, infer
from unified_ops.core import lowering
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.kernel import Declined
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError, OpTypeError, describe
from unified_ops.core.schema.binding import Values, items_of, map_items
from unified_ops.kernels.ascend.graph_engine import Node
from unified_ops.kernels.ascend.kernel import Aclnn
from unified_ops.kernels.ascend.operands import Slot
from unified_ops.kernels.runtime import choice

# Finds the op of a node that calls `front.traced` instead of one of the op's overloads.
_TracedBy = Callable[[torch.fx.Node], Definition | None]
# Maps each overload to its op's binding.
_bindings: dict[Overload, Binding] = {}


def register(torchair: ModuleType, binding: Binding, traced_by: _TracedBy) -> None:
    """Register a converter for each overload, or torchair would guess a GE type from its name."""
    ge = importlib.import_module("torchair.ge")  # It may not be an attribute of the package yet.
    for overload in dict.fromkeys(binding.overloads):
        _bindings[overload] = binding
        converter = functools.partial(_convert, ge, binding, overload)
        torchair.register_fx_node_ge_converter(overload)(converter)
    _start(torchair, ge, traced_by)


@functools.cache
def _start(torchair: ModuleType, ge: ModuleType, traced_by: _TracedBy) -> None:
    for overload in opaque.VALUES, opaque.WRITE:
        torchair.register_fx_node_ge_converter(overload)(functools.partial(_refuse_opaque))
    RELEASE.optional("argsort in GE", lambda: torchair_gaps.register_converters(torchair, ge))
    prepare = functools.partial(_prepare, traced_by)
    RELEASE.optional("references in GE", lambda: internals.before_torchair_traces(prepare))


def _prepare(
    traced_by: _TracedBy, graph: torch.fx.GraphModule, mode: str
) -> dict[Overload, Callable[..., Any]]:
    """Return the decompositions for a Dynamo graph, and make its in-place calls use them."""
    calls = [
        (module, node, op)
        # A subgraph, such as a checkpoint's body, is a separate module.
        for module in graph.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        for op in _called_by(node, traced_by)
    ]
    is_for_ge = mode == "max-autotune"
    for _, _, op in calls:
        _check_form(op.declared, is_for_ge)
    if not (is_for_ge and calls):
        return {}
    for module, node, op in calls:
        binding = binding_of(lowering.plain(op))
        if op.mutated and _overloads(node.target) == [binding.public]:
            node.target = _writer(binding)
            module.recompile()
    return torchair_gaps.DECOMPOSITIONS | {
        binding.functional: functools.partial(_decompose, binding)
        for binding in _bindings.values()
        if not binding.op.effect
    }


def _called_by(node: torch.fx.Node, traced_by: _TracedBy) -> list[Definition]:
    if op := traced_by(node):
        return [op]
    known = [each for each in _overloads(node.target) if each in _bindings or each in names.FRONTS]
    return [_bindings[each].op if each in _bindings else names.FRONTS[each] for each in known]


def _check_form(op: Definition, is_for_ge: bool) -> None:
    """Refuse an op that does work on the host, which neither GE nor a graph replay would repeat."""
    if op.generators:
        reason = "it draws random numbers on the host"
    elif op.host:
        reason = f"it reads '{op.schema.arguments[op.host[0]].name}' on the host"
    elif op.effect and is_for_ge:
        reason = "GE would not keep its effect in order"
    else:
        return
    raise OpNotImplementedError(
        f"{op.name}: torchair cannot compile it, since {reason}. Call it outside the compiled code"
    )


def _refuse_opaque(call: str, *_: object, **__: object) -> NoReturn:
    raise OpNotImplementedError(
        f"{graph_call.decode(call)[0].name}: torchair cannot lower to GE a call that has a tensor "
        "for a number. Pass a number"
    )


def _overloads(target: Any) -> list[Overload]:
    """What a node may call. `torch.ops.acme.pad` stands for all the overloads of that name."""
    if isinstance(target, type(torch.ops.aten.add)):
        return [getattr(target, name) for name in target.overloads()]
    return [target]


def _writer(binding: Binding) -> Callable[..., Any]:
    """Wrap an in-place op to compute new values and copy them, since torch cannot decompose it."""

    def write(*args: Any, **kwargs: Any) -> Any:
        op, values = binding.op, bound(binding.op, args, kwargs)
        tracked = torch.is_grad_enabled() and any(
            x.requires_grad for x in call_values.inputs_of(op, values)
        )
        # If a gradient is tracked, the op already computes the new values and copies them.
        if tracked or op.reference is None or isinstance(_declared(op, values), Node):
            return binding.call(binding.public, values)
        return call_values.packed(binding.mutate_by_copy(values))

    return write


def _decompose(binding: Binding, /, *args: Any, **kwargs: Any) -> Any:
    op, values = binding.op, bound(binding.op, args, kwargs)
    if reason := decided_by_data(op, TENSORS.specs(op, values)):
        raise OpNotImplementedError(f"{op.name}: {reason}, so torchair cannot lower it to GE")
    if op.reference is None or (not op.mutated and isinstance(_declared(op, values), Node)):
        return NotImplemented
    return call_values.packed(dense_outputs(op, values))


def _declared(op: Definition, values: Values) -> Node | str:
    """The GE node of the first kernel that declares one for this call, or why there is none."""
    if any(isinstance(item, torch.SymInt | torch.SymFloat) for v in values for item in items_of(v)):
        return "an attribute is not known until the graph runs"
    reasons = []
    for kernel in choice.kernels_on(op, "npu"):
        if isinstance(kernel, Aclnn):
            try:
                specs = TENSORS.specs(op, values)
                return kernel.ge_node(choice.screened(op, kernel, specs, infer(op, values), "npu"))
            except Declined as reason:
                reasons.append(f"{kernel} declined: {reason}")
    return "; ".join(reasons) or "it has no uo.Aclnn kernel"


def _convert(
    ge: ModuleType, binding: Binding, overload: Overload, /, *args: Any, **kwargs: Any
) -> Any:
    op, given = binding.op, binding.op.bind(args, kwargs)
    values = [map_items(value, lambda x: getattr(x, "meta", x)) for value in given]
    node = _declared(op, TENSORS.checked(op, values))
    if not isinstance(node, Node) or overload is not binding.kernel:
        reason = "a write with a gradient needs one" if isinstance(node, Node) else node
        raise OpNotImplementedError(
            f"{op.name}: torchair cannot lower it to GE. It has no reference that can stand in "
            f"here, and {reason}. Give it a reference, declare ge= on its kernel, or compile with "
            "backend='npugraph_ex'"
        )

    def argument(slot: Slot) -> Any:
        return given[slot.index] if slot.item < 0 else given[slot.index][slot.item]

    returned = ge.custom_op(
        node.type,
        inputs={name: map_items(slots, argument) for name, slots in node.inputs.items()},
        attrs={name: _attribute(ge, op, name, value) for name, value in node.attributes.items()},
        outputs=[
            (name, len(s)) if isinstance(s, list) else name for name, s in node.outputs.items()
        ],
    )
    each_output = returned if len(node.outputs) > 1 else [returned]
    found = {
        slot: tensor
        for slots, tensors in zip(node.outputs.values(), each_output, strict=True)
        for slot, tensor in zip(items_of(slots), items_of(tensors), strict=False)
    }
    results = [
        [found[Slot(True, index, item)] for item in range(len(spec))]
        if isinstance(spec, list | tuple)
        else found.get(Slot(True, index))
        for index, spec in enumerate(call_values.results_among(op, infer(op, values)))
    ]
    return call_values.packed(results)


def _attribute(ge: ModuleType, op: Definition, name: str, value: Any) -> Any:
    is_list = isinstance(value, list | tuple)
    items = list(value) if is_list else [value]
    # A bool is an int, so the order matters. An empty list is treated as a list of ints.
    for python_type, ge_type in (
        (bool, "Bool"),
        (int, "Int"),
        (int | float, "Float"),
        (str, "Str"),
    ):
        fits = all(isinstance(item, python_type) and not isinstance(item, DType) for item in items)
        if fits and (items or python_type is int):
            return getattr(ge.attr, "List" * is_list + ge_type)(items if is_list else value)
    raise OpTypeError(
        f"{op.name}: ge= gives {describe(value)} for the attribute '{name}', but must give a bool, "
        "an int, a float, a str or a list of one of those"
    )
