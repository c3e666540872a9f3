"""`uo.AclOp`: an op's kernel on Ascend, declared as a call of one of CANN's legacy operators."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from unified_ops.core.definition.kernel import Declined, Prepared, Request
from unified_ops.core.errors import OpValueError, describe
from unified_ops.core.schema.binding import items_of
from unified_ops.kernels.ascend import aclop_call
from unified_ops.kernels.ascend.call_list import CallList
from unified_ops.kernels.ascend.kernel import Aclnn, Call
from unified_ops.kernels.ascend.live import Live
from unified_ops.kernels.ascend.operands import Operand, Slot

if TYPE_CHECKING:
    from unified_ops.core.definition.signature import Signature

_NAME = re.compile(r"(?!aclnn)[A-Za-z]\w*", re.ASCII)


class AclOp(Aclnn):
    """An Ascend kernel that runs a legacy operator, through `aclopCompileAndExecute`.

    It has the helpers of `Aclnn`, such as `scratch`. Every tensor is made contiguous.

    Args:
        name: The operator's type, such as `"FastGelu"`.
        node: A function that takes any of the op's arguments and results by name, and returns three
            dicts: `(inputs, attributes, outputs)`. Use the names and the order of the operator's
            `REG_OP`. By default the op's tensors are the inputs, its other arguments are
            attributes of the same names, and its results are the outputs.
        dtypes, when, cann, formats, aliases, empty, ge: As in `Aclnn`.

    Example:
        >>> def node(x, start, size, out):
        ...     offsets, sizes = uo.AclOp.host(start, "int64"), uo.AclOp.host(size, "int64")
        ...     return {"x": x, "offsets": offsets, "size": sizes}, {}, {"y": out}
        >>> kernel = uo.AclOp("Slice", node)
        >>> @uo.op("acme::slice(Tensor x, int[] start, int[] size) -> Tensor", ascend=kernel)
        ... def sliced(x, size):
        ...     return uo.TensorSpec(size, x.dtype)
    """

    _ENTRY = "uo_aclop_run_call_list"

    host = staticmethod(aclop_call.host)

    def __init__(
        self,
        name: str,
        node: Callable[..., tuple[Mapping[str, Any], ...]] | None = None,
        *,
        dtypes: Iterable[str] | None = None,
        when: Callable[..., object] | None = None,
        cann: str | None = None,
        formats: Mapping[str, str | int] | None = None,
        aliases: Mapping[str, str] | None = None,
        empty: Literal["call", "skip", "zero"] = "call",
        ge: Callable[..., tuple[object, ...]] | None = None,
    ) -> None:
        options = {"dtypes": dtypes, "when": when, "formats": formats, "aliases": aliases}
        super().__init__(name, node, cann=cann, empty=empty, ge=ge, **options)  # type: ignore[arg-type]

    def prepare(self, request: Request) -> Prepared:
        _require_legacy_operators(request.device.soc)
        self.require(not request.bounded, "a legacy operator cannot report a result's size")
        return super().prepare(request)

    def status(self, op: Signature) -> str:
        from unified_ops.kernels.ascend import device

        try:
            _require_legacy_operators(device.soc_name())
            self._require_cann(device.cann_version())
        except Declined as reason:
            return str(reason)
        return f"ready: CANN looks for {self.name} when it is first called"

    def __repr__(self) -> str:
        return f"AclOp({self.name!r})"

    def _checked_name(self, name: str) -> str:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise OpValueError(f"uo.AclOp takes a name such as 'FastGelu', got {describe(name)}")
        return name

    def _declared(self, request: Request, named: dict[str, object], used: set[str]) -> list[Call]:
        if self._parameters is None:
            nodes = [(self.name, _default_node(request.op, named, used))]
        else:
            declared = super()._declared(request, named, used)
            nodes = [(name, aclop_call.checked_node(given)) for name, given in declared]
        written = {slot for _, node in nodes for slot in aclop_call.slots(node.outputs)}
        for name in request.op.output_names:
            for each in items_of(named[name]):
                source = each.source if isinstance(each, Operand) else None
                if isinstance(source, Slot) and source.is_result and source not in written:
                    raise ValueError(f"the result '{name}' is not among the outputs")
        return [(name, aclop_call.parameters(name, node)) for name, node in nodes]

    def _checked_call(self, call: object) -> Call:
        if isinstance(call, tuple) and len(call) == 2:
            aclop_call.checked_node(call[1])
        return super()._checked_call(call)

    def _add_call(
        self, call_list: CallList, request: Request, name: str, parameters: Sequence[object]
    ) -> None:
        if name in self.names:
            call_list.add_call(name, 0, parameters)
        else:
            super()._add_call(call_list, request, name, parameters)

    def _dense_arguments(self, op: Signature, call_list: CallList) -> frozenset[int]:
        return super()._dense_arguments(op, call_list) | call_list.whole


def _default_node(op: Signature, named: Mapping[str, object], used: set[str]) -> aclop_call.Node:
    """Build the node from the schema. Only list inputs are named: the others go by position."""
    node = aclop_call.Node([], [], [])
    for index, argument in enumerate(op.schema.arguments):
        value, kind = named[argument.python_name], argument.type
        if index in op.generators:
            raise TypeError(f"'{argument.name}' is a Generator. Give uo.AclOp a function")
        if index in op.placements or (kind.mutated and argument.keyword_only):
            continue
        if kind.is_tensor:
            node.inputs.append((argument.name if kind.is_list else "", value))
        else:
            node.attributes.append((argument.name, value))
            if not isinstance(value, Live):
                used.add(argument.name)
    for name, output in zip(op.output_names, op.outputs, strict=True):
        if output.type.is_tensor or isinstance(named[name], Operand):
            node.outputs.append((name if output.type.is_list else "", named[name]))
    return node


def _require_legacy_operators(soc: str | None) -> None:
    from unified_ops.kernels.runtime.library import symbol_address

    if problem := ctypes.CFUNCTYPE(ctypes.c_char_p)(symbol_address("uo_aclop_problem"))():
        raise Declined(problem.decode(errors="replace"))
    if (soc or "").startswith("Ascend950"):
        raise Declined(f"the {soc} has no legacy operators")
