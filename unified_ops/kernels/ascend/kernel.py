"""`uo.Aclnn`: an op's kernel on Ascend, declared as calls of ACLNN operators."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
from unified_ops.kernels.ascend import graph_engine, layouts, operands
from unified_ops.kernels.ascend.call_list import CallList
from unified_ops.kernels.ascend.naming import (
    MAY_BE_LIVE,
    device_tensors,
    is_live,
    named_operands,
    schema_order,
)
from unified_ops.kernels.ascend.version import CannVersion

if TYPE_CHECKING:
    from unified_ops.core.definition.signature import Signature

Call = tuple[str, Sequence[object]]

_FILL = "aclnnInplaceFillScalar"
_NAME = re.compile(r"aclnn\w+(?<!GetWorkspaceSize)", re.ASCII)


class Aclnn(Kernel):
    """An Ascend kernel that calls an ACLNN function, from CANN or from a vendor's package.

    Args:
        name: The function's name, such as `"aclnnAbs"`.
        parameters: A function that returns ACLNN's parameter list. It takes any of the op's
            arguments and results by name, and runs once for each plan. By default the list is the
            op's arguments, then its results.
        dtypes: The dtypes that the kernel takes. By default, any.
        when: A function that says whether the kernel takes a call. It takes any of the op's
            arguments by name, and it may take `device`, which has `soc` and `cann`.
        cann: The oldest release of CANN that it works with, such as `"8.3.RC1"`.
        dense: The arguments that the function needs to be contiguous. They are copied if not.
        formats: The arguments that it accepts in a private storage format, as in
            `{"weight": "FRACTAL_NZ"}`.
        empty: What to do if a tensor has no elements. `"call"` calls the function anyway. `"skip"`
            does not call it, and declines the call if a result has elements. `"zero"` does not call
            it, and fills the results with zeros.
        ge: A function that describes the call as a node for torchair. It takes values by name, as
            `parameters` does, and returns `(type, inputs, attributes, outputs)`.
        views: The written arguments that the function accepts with any strides. Another strided
            written argument is copied before and after the call.
        aliases: Maps a written argument to an input that may be exactly the same tensor.
        workspace: The name of an optional tensor argument whose memory is used as the workspace.
        per_call: The `float`, `int` or `bool` arguments that `parameters` only passes on, such as a
            learning rate. They are read from each call, so a new value needs no new plan.

    Raises:
        ValueError: If `name`, `cann` or `empty` is not valid.

    Example:
        >>> simulator = uo.testing.simulate_ascend()  # Leave this out on an NPU.
        >>> kernel = uo.Aclnn("aclnnAdd", lambda x, out: (x, x, uo.Aclnn.scalar(2), out))
        >>> @uo.op("acme::triple(Tensor x) -> Tensor", ascend=kernel)
        ... def triple(x):
        ...     return x
        >>> _ = uo.register(triple)
        >>> import torch
        >>> uo.torch.acme.triple(torch.tensor([1.0, 2.0]).npu()).tolist()
        [3.0, 6.0]
    """

    _ENTRY = "uo_aclnn_run_call_list"

    typed = staticmethod(operands.typed)
    scalar = staticmethod(operands.scalar)
    scratch = staticmethod(operands.scratch)
    constant = staticmethod(operands.constant)
    view = staticmethod(operands.view)
    span = staticmethod(operands.span)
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
        views: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        workspace: str | None = None,
        per_call: Iterable[str] = (),
    ) -> None:
        super().__init__(dtypes=dtypes, when=when, formats=formats, views=views, aliases=aliases)
        self.name = self._checked_name(name)
        self.names: tuple[str, ...] = (name,)
        if cann is not None and not CannVersion(cann).known:
            raise OpValueError(f"{self}: cann={cann!r} is not a CANN release, such as '8.3.RC1'")
        if empty not in ("call", "skip", "zero"):
            raise OpValueError(f"{self}: empty={empty!r} is not 'call', 'skip' or 'zero'")
        self._parameters: Callable[..., object] | None = parameters
        self._is_sequence = False
        self._cann, self._empty = cann, empty
        self._dense = frozenset((dense,) if isinstance(dense, str) else dense)
        self._per_call = frozenset((per_call,) if isinstance(per_call, str) else per_call)
        self._workspace = () if workspace is None else (workspace,)
        self._callbacks: dict[Signature, Callback] = {}
        self._ge = ge
        self._ge_callbacks: dict[Signature, Callback] = {}

    @classmethod
    def sequence(
        cls, names: Sequence[str], calls: Callable[..., Iterable[Call]], **options: Any
    ) -> Aclnn:
        """Declare a kernel that makes several ACLNN calls.

        Args:
            names: Every function that it may call, the main one first.
            calls: A generator that yields `(name, parameters)` for each call, in order. It takes
                any of the op's arguments and results by name.
            **options: The options of `Aclnn`.
        """
        if isinstance(names, str) or not names:
            raise OpTypeError(f"uo.Aclnn.sequence takes a list of names, got {describe(names)}")
        kernel = cls(names[0], **options)
        kernel.names = tuple(map(kernel._checked_name, names))
        kernel._parameters, kernel._is_sequence = calls, True
        return kernel

    @staticmethod
    def require(condition: object, reason: str) -> None:
        """In a parameter function, decline the call unless a condition holds.

        The next kernel, or the reference, then gets the call.

        Args:
            condition: What must be true.
            reason: The text that the fallback's warning and `uo.trace()` show.
        """
        if not condition:
            raise Declined(reason)

    def attach(self, op: Signature) -> None:
        op.tensors_named(f"dense= of {self}", self._dense)
        for index in op.tensors_named(f"workspace= of {self}", self._workspace):
            if op.schema.arguments[index].type.is_list or index in op.host:
                raise OpValueError(f"{op.name}: workspace= of {self} must be one device tensor")
        if both := sorted(self._dense & self.views):
            raise OpValueError(f"{op.name}: {self} names {both} in both dense= and views=")
        numbers = {each.name for each in op.schema.arguments if each.type.base in MAY_BE_LIVE}
        if others := sorted(self._per_call - numbers):
            raise OpValueError(
                f"{op.name}: per_call= of {self} names {others}, but takes only the op's numbers, "
                f"which are {sorted(numbers)}"
            )
        if self._parameters is not None:
            self._callbacks[op] = Callback(self._parameters, f"{op.name}: {self}", op.value_names)
        if self._ge is not None:
            self._ge_callbacks[op] = Callback(self._ge, f"{op.name}: ge=", op.value_names)

    def named_values(self, op: Signature) -> Collection[str] | None:
        callback = self._callbacks.get(op)
        return None if callback is None else (*callback.parameters, *self._workspace)

    def prepare(self, request: Request) -> Prepared:
        # Imported here because it maps the kernel library, which a definition does not need.
        from unified_ops.kernels.runtime.library import symbol_address

        op, call_list = request.op, CallList()
        used: set[str] = set()
        self._require_cann(request.device.cann)
        try:
            with naming(op.name):
                named = named_operands(request, used)
                call_list.workspace = next(iter(device_tensors(named, self._lent(op))), None)
                for name, parameters in self.calls(request, used):
                    self._add_call(call_list, request, name, parameters)
                for name in op.output_names:
                    call_list.check_reported(name, device_tensors(named, [name]))
                dense = self._dense_arguments(op, call_list)
        except Declined as refusal:
            refusal.depends_on |= used
            raise
        except (TypeError, ValueError) as error:
            if isinstance(error, UnifiedOpsError):
                raise
            raise counterpart(type(error))(f"{op.name}: in {self}, {error}") from error
        return Prepared(
            run=symbol_address(self._ENTRY),
            state=call_list.to_bytes(),
            dense=dense,
            plain=layouts.in_other_formats(self, request),
            depends_on=frozenset(used),
        )

    def calls(self, request: Request, used: set[str]) -> list[Call]:
        """Return the ACLNN calls for `request`. Add the attributes they depend on to `used`."""
        op = request.op
        named = named_operands(request, used, self._per_call)
        if self._empty != "call":
            inputs = device_tensors(
                named, [n for n in op.argument_names if n not in self._lent(op)]
            )
            kept = zip(op.output_names, op.outputs, strict=True)
            results = device_tensors(named, [name for name, each in kept if each.argument is None])
            if any(tensor.numel == 0 for tensor in inputs + results):
                return self._empty_calls([tensor for tensor in results if tensor.numel])
        return self._declared(request, named, used)

    def ge_node(self, request: Request) -> graph_engine.Node:
        """The call as `ge=` declares it. Sizes may be symbols. Raises `Declined`."""
        op, named = request.op, named_operands(request, set())
        self.require(self._ge is not None, "it declares no ge=")
        self.require(not op.generators and not request.bounded, "it needs the host on each call")
        self._require_cann(request.device.cann)
        tensors = device_tensors(named, [op.argument_names[index] for index in op.tensor_arguments])
        produced = device_tensors(named, op.output_names)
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

    def _checked_name(self, name: str) -> str:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise OpValueError(f"uo.Aclnn takes a name such as 'aclnnAbs', got {describe(name)}")
        return name

    def _declared(self, request: Request, named: dict[str, object], used: set[str]) -> list[Call]:
        if self._parameters is None:
            return [(self.name, self._default_parameters(request, used))]
        callback = self._callbacks[request.op]
        used.update(_attributes_given_by_value(request.op, callback, self._per_call))
        given = callback(named)
        return list(map(self._checked_call, given if self._is_sequence else [(self.name, given)]))

    def _default_parameters(self, request: Request, used: set[str]) -> list[operands.Typed]:
        """The schema's arguments, then its results.

        If the installed header lacks the last arguments and those have defaults, leave them out.
        """
        from unified_ops.kernels.ascend import functions

        op, function = request.op, functions.find(self.name)
        arguments, lent = op.schema.arguments, op.tensors_named("workspace=", self._workspace)
        least = max((i + 1 for i, each in enumerate(arguments) if not each.has_default), default=0)
        for count in range(max([least, *(i + 1 for i in lent)]), len(arguments)):
            shorter = schema_order(request, used, (*lent, *range(count, len(arguments))))
            if function.is_declared_as([each.c_type for each in shorter]):
                used.update(request.require_defaults_after(count))
                return shorter
        return schema_order(request, used, lent)

    def _add_call(
        self, call_list: CallList, request: Request, name: str, parameters: Sequence[object]
    ) -> None:
        from unified_ops.kernels.ascend import functions

        function = functions.find(name)
        function.check(request.op.name, call_list.add_call(name, function.address, parameters))

    def _lent(self, op: Signature) -> list[str]:
        return [op.argument_names[i] for i in op.tensors_named("workspace=", self._workspace)]

    def _dense_arguments(self, op: Signature, call_list: CallList) -> frozenset[int]:
        dense = frozenset(op.tensors_named("dense=", self._dense))
        # Many operators write to a strided tensor as if it were dense, and report no error.
        if not all(name.startswith("aclnnInplace") for name in self.names):
            dense |= layouts.except_views(self, op, call_list.whole.intersection(op.mutated))
        return call_list.dense_arguments(dense, op.argument_names)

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


def _attributes_given_by_value(
    op: Signature, callback: Callback, per_call: Collection[str]
) -> list[str]:
    return [
        argument.name
        for argument in op.schema.arguments
        if argument.python_name in callback.parameters
        and not (argument.type.is_tensor or is_live(argument, per_call))
    ]
