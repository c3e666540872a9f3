"""How the conformance kit drives MindSpore."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor

from unified_ops.adapters.common import call_values, facade
from unified_ops.adapters.common.functions import as_tuple
from unified_ops.adapters.mindspore import formats, internals, target
from unified_ops.adapters.mindspore.graph import generated
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.adapters.mindspore.xp import arrays
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap


class MindSporeHarness(Harness[Tensor]):
    xp = arrays.xp

    def __init__(self, device: str) -> None:
        internals.require(internals.KIT)
        if target.device()[0] != device:
            raise OpNotImplementedError(f"MindSpore's device here is {target.device()[0]}")
        self._device = device

    def has_dtype(self, dtype: DType) -> bool:
        """Ascend's cores have no float64, so few of MindSpore's own ops take it there."""
        is_double = dtype in ("float64", "complex128")
        return dtype in TENSORS.native_dtypes and not (is_double and target.is_ascend())

    def tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        if array.size == 0:
            return mindspore.ops.zeros(array.shape, TENSORS.native_dtypes[dtype])
        tensor = Tensor(array.copy()).astype(TENSORS.native_dtypes[dtype])
        # A graph would write to its own copy of a tensor that is still on the host.
        return tensor.to("Ascend") if target.is_ascend() else tensor

    def host_tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        return Tensor(array.copy(), TENSORS.native_dtypes[dtype])

    def seed(self, seed: int) -> None:
        mindspore.manual_seed(seed)

    def array(self, tensor: Tensor) -> np.ndarray:
        if 0 in tensor.shape:
            return np.zeros(tensor.shape)
        tensor = formats.plain(tensor) if formats.is_tiled(tensor) else tensor
        return (
            tensor.astype(mindspore.float32) if self.dtype(tensor).is_half else tensor
        ).asnumpy()

    def expanded(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.xp.broadcast_to(tensor, shape).tensor

    def reference(self, op: Definition, values: Values, specs: Values) -> Any:
        return unwrap(super().reference(op, arrays.xp.wrap(list(values)), specs))

    def dtype(self, tensor: Tensor) -> DType:
        return TENSORS.our_dtypes[tensor.dtype]

    def device(self, tensor: Tensor) -> str:
        return target.device()[0]

    def call(self, op: Definition, values: Values, *, graph: bool = False) -> list[Any]:
        function = facade.function_of("mindspore", op)
        if not graph:
            return call_values.as_outputs(op, values, call_values.call_with(function, op, values))
        returned = mindspore.jit(_function(op, values, ["return out"]))(
            *call_values.inputs_of(op, values)
        )
        return call_values.as_outputs(op, values, returned)

    def gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        *,
        graph: bool = False,
    ) -> list[Any]:
        loss, positions = _loss(op, values, wrt, cotangents)
        differentiate = mindspore.grad(mindspore.jit(loss) if graph else loss, positions)
        given = *call_values.inputs_of(op, values), tuple(call_values.flatten(cotangents))
        return call_values.unflatten([values[i] for i in wrt], _gradients(differentiate, *given))

    def second_gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        directions: Values,
    ) -> list[Any]:
        loss, positions = _loss(op, values, wrt, cotangents)
        inputs, weights = call_values.inputs_of(op, values), call_values.flatten(cotangents)
        count = len(inputs)

        def slope(*tensors: Tensor) -> Tensor:
            first = _gradients(mindspore.grad(loss, positions), *tensors[:count], tensors[count:])
            return _weighted_sum(first, tuple(call_values.flatten(directions)))

        internals.synchronize()  # Any nested gradient may crash on a pending tensor.
        differentiate = mindspore.grad(slope, (*positions, *range(count, count + len(weights))))
        found = _gradients(differentiate, *inputs, *weights)
        return call_values.unflatten([*(values[i] for i in wrt), *cotangents], found)

    def declines(self, op: Definition, feature: str) -> str | None:
        has_kernel = self._device == "cpu" and target.runner() and "cpu" in op.kernels
        if feature == "views" and op.mutated and not has_kernel:
            return "a write through a view needs the fast path, and a CPU kernel"
        if feature == "graphs" and op.declared.generators and not internals.DRAWS_IN_GRAPHS:
            return f"a graph of {internals.RELEASE} refuses random ops"
        return None


def _weighted_sum(outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Tensor:
    """The sum of each output times its cotangent. MindSpore may compile this function."""
    total = 0
    for index in range(len(outputs)):
        wide = mindspore.float64 if outputs[index].dtype == mindspore.float64 else mindspore.float32
        total = total + (outputs[index].astype(wide) * cotangents[index].astype(wide)).sum()
    return total


def _gradients(differentiate: Callable[..., Any], *given: Any) -> tuple[Any, ...]:
    try:
        found = differentiate(*given)
    except Exception:
        internals.end_recording()  # Otherwise MindSpore keeps recording, and later checks fail.
        raise
    return found if isinstance(found, tuple) else (found,)


def _loss(
    op: Definition, values: Values, wrt: Sequence[int], cotangents: Values
) -> tuple[Callable[..., Any], tuple[int, ...]]:
    """Return a loss of the call's tensors and a tuple of cotangents, and the positions of `wrt`."""
    inputs = call_values.inputs_of(op, values)
    places = call_values.with_inputs(op, values, range(len(inputs)))
    count = len(op.schema.returns)
    wholes = [
        f"a{each.argument}" if each.argument is not None else f"out[{i}]" if count > 1 else "out"
        for i, each in enumerate(op.outputs)
    ]
    ys = [
        f"{whole}[{item}]" if isinstance(given, list) else whole
        for whole, given in zip(wholes, cotangents, strict=True)
        for item, _ in enumerate(call_values.flatten([given]))
    ]
    lines = [f"return _uo_weighted_sum({as_tuple(ys)}, weights)"]
    loss = _function(op, values, lines, extra=["weights"], copies=True)
    positions = tuple(call_values.flatten(places[index] for index in wrt))
    return loss, positions


def _function(
    op: Definition,
    values: Values,
    ending: Sequence[str],
    extra: Sequence[str] = (),
    copies: bool = False,
) -> Callable[..., Any]:
    """A function of the call's tensors that runs `out = op(...)`, and then the lines `ending`."""
    names = [f"t{index}" for index in range(len(call_values.inputs_of(op, values)))]
    namespace = {"op": facade.function_of("mindspore", op), "weighted_sum": _weighted_sum}
    lines = []
    for index, value in enumerate(call_values.with_inputs(op, values, names)):
        if index not in op.tensor_arguments:
            namespace[f"a{index}"], value = value, f"_uo_a{index}"
        elif copies and index in op.mutated:  # A leaf may not be written in place.
            value = map_items(value, "({} * 1)".format)
        lines.append(f"a{index} = {str(value).replace(chr(39), '')}")
    passed = [
        f"{each.python_name}=a{index}" if each.keyword_only else f"a{index}"
        for index, each in enumerate(op.schema.arguments)
    ]
    lines += [f"out = _uo_op({', '.join(passed)})", *ending]
    return generated.function([*names, *extra], lines, **namespace)
