"""How the conformance kit drives Paddle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

from unified_ops.adapters.common import call_values, facade
from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.graph import writes
from unified_ops.adapters.paddle.tensors import TENSORS, Tensor, device_of, in_rows
from unified_ops.adapters.paddle.xp import HOST, Namespace
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap


class PaddleHarness(Harness[Tensor]):
    def __init__(self, device: str) -> None:
        if device == "cpu":
            self._place = paddle.CPUPlace()
        elif device == "cuda" and paddle.device.cuda.device_count():
            self._place = paddle.CUDAPlace(0)
        elif device in (paddle.device.get_all_custom_device_type() or ()):
            self._place = paddle.CustomPlace(device, 0)
        else:
            raise OpNotImplementedError(f"Paddle has no {device} device here")
        # A graph runs on the default device, wherever its inputs are.
        paddle.set_device("gpu" if device == "cuda" else device)
        self.xp = Namespace(self._place)

    def tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        return self.xp.placed(self.host_tensor(array, dtype))

    def host_tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        return paddle.to_tensor(array, place=HOST).astype(TENSORS.native_dtypes[dtype])

    def array(self, tensor: Tensor) -> np.ndarray:
        tensor = in_rows(tensor).detach().cpu()
        return (tensor.astype("float32") if self.dtype(tensor).is_half else tensor).numpy()

    def transposed(self, tensor: Tensor) -> Tensor:
        last = tensor.ndim - 1
        return tensor.transpose([last, *range(1, last), 0])

    def expanded(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self.xp.broadcast_to(tensor, shape).tensor

    def dtype(self, tensor: Tensor) -> DType:
        return TENSORS.our_dtypes[tensor.dtype]

    def device(self, tensor: Tensor) -> str:
        return device_of(tensor.place)[0]

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def call(self, op: Definition, values: Values, *, graph: bool = False) -> list[Any]:
        function = facade.function_of("paddle", op)

        def run(*tensors: Tensor) -> Any:
            return call_values.call_with(function, op, call_values.with_inputs(op, values, tensors))

        returned = _run(run, call_values.inputs_of(op, values), graph)
        return [
            y.item() if isinstance(y, paddle.Tensor) and not each.type.is_tensor else y
            for each, y in zip(
                op.outputs, call_values.as_outputs(op, values, returned), strict=True
            )
        ]

    def reference(self, op: Definition, values: Values, specs: Values) -> Any:
        return unwrap(list(super().reference(op, self.xp.wrap(list(values)), specs)))

    def gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        *,
        graph: bool = False,
    ) -> list[Any]:
        inputs, outputs = _forward(op, values, wrt, cotangents, graph)
        found = paddle.grad(outputs, call_values.flatten(inputs), call_values.flatten(cotangents))
        return call_values.unflatten(inputs, found)

    def second_gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        directions: Values,
    ) -> list[Any]:
        inputs, outputs = _forward(op, values, wrt, cotangents, graph=False)
        weights = [map_items(each, _leaf) for each in cotangents]
        first = paddle.grad(
            outputs, call_values.flatten(inputs), call_values.flatten(weights), create_graph=True
        )
        leaves = call_values.flatten([*inputs, *weights])
        pairs = zip(first, call_values.flatten(directions), strict=True)
        found = [None] * len(leaves)
        if kept := [(g, v) for g, v in pairs if not g.stop_gradient]:
            gradients, along = map(list, zip(*kept, strict=True))
            found = paddle.grad(gradients, leaves, along, allow_unused=True)
        filled = [
            paddle.zeros_like(x) if g is None else g for x, g in zip(leaves, found, strict=True)
        ]
        return call_values.unflatten([*inputs, *weights], filled)


def _forward(
    op: Definition,
    values: Values,
    wrt: Sequence[int],
    cotangents: Values,
    graph: bool,
) -> tuple[list[Any], list[Any]]:
    """The leaves for `wrt`, and the results that have a cotangent."""
    leaves = [map_items(v, _leaf) if i in wrt else v for i, v in enumerate(values)]

    def run(*tensors: Tensor) -> list[Any]:
        # Paddle refuses to write a leaf in place, so write a copy.
        given = call_values.with_inputs(op, values, tensors)
        given = tuple(map_items(v, _copy) if i in op.mutated else v for i, v in enumerate(given))
        returned = call_values.call_with(facade.function_of("paddle", op), op, given)
        pairs = zip(call_values.as_outputs(op, given, returned), cotangents, strict=True)
        outputs = call_values.flatten(y for y, each in pairs if each is not None)
        return list(map(writes.latest_value, outputs)) if graph else outputs

    return [leaves[index] for index in wrt], _run(run, call_values.inputs_of(op, leaves), graph)


def _copy(tensor: Tensor) -> Tensor:
    """Copy by multiplying if possible, because `assign` has no second-order gradient.

    In eager mode the CPU cannot multiply in half precision, so that case uses `assign`.
    """
    is_wide = tensor.dtype in (paddle.float32, paddle.float64)
    return paddle.assign(tensor) if paddle.in_dynamic_mode() and not is_wide else tensor * 1


def _leaf(tensor: Tensor) -> Tensor:
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf


def _run(function: Callable[..., Any], tensors: Sequence[Tensor], graph: bool) -> Any:
    if not graph:
        return function(*tensors)
    body = internals.called_as_it_is(function)

    def traced(values: list[Tensor]) -> Any:
        return body(*values)

    return paddle.jit.to_static(traced, full_graph=True, backend=None)(list(tensors))
