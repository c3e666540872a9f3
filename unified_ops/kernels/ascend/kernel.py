"""`uo.Aclnn`: an op's kernel on Ascend, declared as calls of ACLNN operators."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from unified_ops.core.definition.callback import Callback, naming
from unified_ops.core.definition.kernel import Declined, Kernel, Prepared, Request
from unified_ops.core.errors import (
    OpTypeError,
    OpValueError,
    UnifiedOpsError,
    counterpart,
    describe,
)
from unified_ops.core.schema.binding import items_of
from unified_ops.kernels.ascend import graph_engine, operands
from unified_ops.kernels.ascend.call_list import CallList
from unified_ops.kernels.ascend.version import CannVersion

if TYPE_CHECKING:
    from unified_ops.core.definition.signature import Signature

Call = tuple[str, Sequence[object]]

_FILL = "aclnnInplaceFillScalar"
_FORMATS = {
    "NC1HWC0": 3,
    "FRACTAL_Z": 4,
    "NC1HWC0_C04": 12,
    "FRACTAL_NZ": 29,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
}


class Aclnn(Kernel):
    """A kernel that calls the ACLNN operator `name`, built in or from a vendor's OPP package.

    It passes the schema's arguments and then the results, or else what `parameters` returns. That
    function names the arguments and results that it needs, and runs once for each plan.

    `cann` is the oldest release that will do. `dense` names arguments that the operator cannot
    take with strides, and `formats` those that it takes in a private format. `empty` says what to
    do when a tensor has no elements: "call" the operator; "skip" it, leaving to the reference a
    call that still has results to write; or skip it and "zero" those results.

    `ge` is for torchair's graphs. It names values as `parameters` does, and returns the same call
    as a node of CANN's graph engine: (type, inputs, attributes, outputs).
    """

    typed = staticmethod(operands.typed)
    scalar = staticmethod(operands.scalar)
    scratch = staticmethod(operands.scratch)
    constant = staticmethod(operands.constant)
    view = staticmethod(operands.view)
    labelled = staticmethod(operands.labelled)
    relabel = staticmethod(operands.relabel)

    def __init__(
        self,
        name: str,
        parameters: Callable[..., Sequence[object]] | None = None,
        *,
        dtypes: Iterable[str] | None = None,
        when: Callable[..., object] | None = None,
        cann: str | None = None,
        dense: Iterable[str] = (),
        formats: Mapping[str, str | int] | None = None,
        empty: Literal["call", "skip", "zero"] = "call",
        ge: Callable[..., tuple[object, ...]] | None = None,
    ) -> None:
        super().__init__(dtypes=dtypes, when=when)
        self.name = _checked_name(name)
        self.names: tuple[str, ...] = (name,)
        if cann is not None and not CannVersion(cann).known:
            raise OpValueError(f"{self}: cann={cann!r} is not a CANN release, such as '8.3.RC1'")
        if empty not in ("call", "skip", "zero"):
            raise OpValueError(f"{self}: empty={empty!r} is not 'call', 'skip' or 'zero'")
        self._parameters: Callable[..., object] | None = parameters
        self._is_sequence = False
        self._cann, self._empty = cann, empty
        self._dense = frozenset((dense,) if isinstance(dense, str) else dense)
        self._formats = {key: self._format(value) for key, value in (formats or {}).items()}
        self._callbacks: dict[Signature, Callback] = {}
        self._ge = ge
        self._ge_callbacks: dict[Signature, Callback] = {}

    @classmethod
    def sequence(
        cls, names: Sequence[str], calls: Callable[..., Iterable[Call]], **options: Any
    ) -> Aclnn:
        """A kernel of several calls: `calls` yields (name, parameter list) for each, in order.

        `names` lists every operator that it may yield, the main one first.
        """
        if isinstance(names, str) or not names:
            raise OpTypeError(f"uo.Aclnn.sequence takes a list of names, got {describe(names)}")
        kernel = cls(names[0], **options)
        kernel.names = tuple(map(_checked_name, names))
        kernel._parameters, kernel._is_sequence = calls, True
        return kernel

    @staticmethod
    def require(condition: object, reason: str) -> None:
        """In a parameter function: pass the call on, for this reason, unless `condition` holds."""
        if not condition:
            raise Declined(reason)

    def attach(self, op: Signature) -> None:
        tensors = [op.schema.arguments[index].name for index in op.tensor_arguments]
        if strays := sorted(self._dense.union(self._formats).difference(tensors)):
            raise OpValueError(f"{op.name}: {self} names {strays}, but the tensors are {tensors}")
        if self._parameters is not None:
            self._callbacks[op] = Callback(self._parameters, f"{op.name}: {self}", op.value_names)
        if self._ge is not None:
            self._ge_callbacks[op] = Callback(self._ge, f"{op.name}: ge=", op.value_names)

    def prepare(self, request: Request) -> Prepared:
        # Imported here because they map the kernel library, which a definition does not need.
        from unified_ops.kernels.ascend import functions
        from unified_ops.kernels.runtime.library import symbol_address

        op, call_list = request.op, CallList()
        used: set[str] = set()
        self._require_cann(request.device.cann)
        try:
            with naming(op.name):
                for name, parameters in self.calls(request, used):
                    function = functions.find(name)
                    function.check(op.name, call_list.add_call(name, function.address, parameters))
        except Declined as refusal:
            refusal.depends_on = frozenset(used)
            raise
        except (TypeError, ValueError) as error:
            if isinstance(error, UnifiedOpsError):
                raise
            raise counterpart(type(error))(f"{op.name}: in {self}, {error}") from error
        arguments = op.schema.arguments
        dense = {index for index in op.tensor_arguments if arguments[index].name in self._dense}
        # Many operators write to a strided tensor as if it were dense, and report no error.
        if not all(name.startswith("aclnnInplace") for name in self.names):
            dense.update(op.mutated)
        return Prepared(
            run=symbol_address("uo_aclnn_run_call_list"),
            state=call_list.to_bytes(),
            dense=frozenset(dense.union(call_list.viewed)),
            plain=self._in_other_formats(request),
            depends_on=frozenset(used),
        )

    def calls(self, request: Request, used: set[str]) -> list[Call]:
        """The calls that `request` comes to. `used` collects the attributes that decide them."""
        op = request.op
        named = operands.named_operands(request, used)
        if self._empty != "call":
            kinds = zip(op.argument_names, op.schema.arguments, strict=True)
            inputs = _tensors(named, [name for name, each in kinds if each.type.is_tensor])
            kept = zip(op.output_names, op.outputs, strict=True)
            results = _tensors(named, [name for name, each in kept if each.argument is None])
            if any(tensor.numel == 0 for tensor in inputs + results):
                return self._empty_calls([tensor for tensor in results if tensor.numel])
        if self._parameters is None:
            return [(self.name, operands.schema_order(request, used))]
        callback = self._callbacks[op]
        used.update(_attributes_given_by_value(op, callback))
        given = callback(named)
        return list(map(self._checked_call, given if self._is_sequence else [(self.name, given)]))

    def ge_node(self, request: Request) -> graph_engine.Node:
        """The call as `ge=` declares it. Sizes may be symbols. Raises `Declined`."""
        op, named = request.op, operands.named_operands(request, set())
        self.require(self._ge is not None, "it declares no ge=")
        self._require_cann(request.device.cann)
        tensors = _tensors(named, [op.argument_names[index] for index in op.tensor_arguments])
        produced = _tensors(named, op.output_names)
        is_empty = any(tensor.numel == 0 for tensor in tensors + produced)
        self.require(self._empty == "call" or not is_empty, "it takes no empty tensor")
        return graph_engine.checked_node(op, self._ge_callbacks[op](named), produced)

    def status(self, op: Signature) -> str:
        from unified_ops.kernels.ascend import device, functions

        try:
            found = [functions.find(name) for name in self.names]
            self._require_cann(device.cann_version())
        except Declined as reason:
            return str(reason)
        checked = "" if found[0].declaration else " (no header to check it against)"
        return f"ready: {self.name} in {found[0].library.name}{checked}"

    def __repr__(self) -> str:
        return f"Aclnn({self.name!r})"

    def _format(self, given: str | int) -> int:
        if isinstance(given, int) or given in _FORMATS:
            return given if isinstance(given, int) else _FORMATS[given]
        raise OpValueError(
            f"{self}: {given!r} is not an aclFormat's number, or one of {[*_FORMATS]}"
        )

    def _require_cann(self, installed: str | None) -> None:
        if self._cann is not None and CannVersion(installed or "") < self._cann:
            found = installed or "of unknown version"
            raise Declined(f"{self.name} needs CANN {self._cann} or later, and this is {found}")

    def _empty_calls(self, unwritten: Sequence[operands.Operand]) -> list[Call]:
        if unwritten and self._empty == "skip":
            raise Declined(f"{self.name} takes no empty tensor, and this call has results to write")
        return [(_FILL, (tensor, operands.scalar(0))) for tensor in unwritten]

    def _checked_call(self, call: object) -> Call:
        if not isinstance(call, tuple) or len(call) != 2 or call[0] not in self.names:
            raise TypeError(f"each call must be (one of {self.names}, parameters), got {call!r}")
        if not isinstance(call[1], (tuple, list)):
            raise TypeError(f"the parameters of {call[0]} must be a tuple, got {call[1]!r}")
        return call

    def _in_other_formats(self, request: Request) -> frozenset[int]:
        """The arguments that come in a private format which the operator does not take."""
        arguments = request.op.schema.arguments
        return frozenset(
            index
            for index in request.op.tensor_arguments
            for spec in items_of(request.values[index])
            if spec.format not in (0, self._formats.get(arguments[index].name))
        )


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"aclnn\w+(?<!GetWorkspaceSize)", name, re.A):
        raise OpValueError(f"uo.Aclnn takes a name such as 'aclnnAbs', got {describe(name)}")
    return name


def _tensors(named: Mapping[str, object], names: Iterable[str]) -> list[operands.Operand]:
    return [tensor for name in names for tensor in items_of(named[name])]


def _attributes_given_by_value(op: Signature, callback: Callback) -> list[str]:
    return [
        argument.name
        for argument in op.schema.arguments
        if argument.python_name in callback.parameters
        and argument.type.base not in ("Tensor", *operands.ALWAYS_LIVE)
    ]
