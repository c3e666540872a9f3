"""How the conformance kit drives PyTorch."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unified_ops.adapters.common import facade
from unified_ops.adapters.common.call_values import (
    as_outputs,
    call_with,
    flatten,
    inputs_of,
    unflatten,
    with_inputs,
)
from unified_ops.adapters.torch import internals
from unified_ops.adapters.torch.tensors import TENSORS, device_of
from unified_ops.adapters.torch.xp import Namespace
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values, map_items
from unified_ops.core.xp.array import unwrap


class TorchHarness(Harness[Tensor]):
    def __init__(self, device: str) -> None:
        if device == "npu" and not hasattr(torch, "npu"):
            with contextlib.suppress(ImportError):
                importlib.import_module("torch_npu")
        if not (hasattr(torch, device) and getattr(torch, device).is_available()):
            raise OpNotImplementedError(f"torch has no {device} device here")
        self._device = torch.device(device)
        self.xp = Namespace(self._device)

    def has_dtype(self, dtype: DType) -> bool:
        """Try the dtype, since a device may refuse or change it. torch_npu changes float64."""
        native = TENSORS.native_dtypes.get(dtype)
        if native is None:
            return False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return torch.empty(0, device=self._device).to(native).dtype == native
        except (RuntimeError, TypeError):
            return False

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        return self.host_tensor(array, dtype).to(self._device)

    def host_tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        return torch.tensor(array).to(TENSORS.native_dtypes[dtype])

    def array(self, tensor: Tensor) -> np.ndarray:
        tensor = tensor.detach().cpu()
        return (tensor.float() if self.dtype(tensor).is_half else tensor).numpy()

    def expanded(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        return tensor.expand(shape)

    def reference(self, op: Definition, values: Values, specs: Values) -> Any:
        return unwrap(super().reference(op, self.xp.wrap(list(values)), specs))

    def dtype(self, tensor: Tensor) -> DType:
        return TENSORS.our_dtypes[tensor.dtype]

    def device(self, tensor: Tensor) -> str:
        return tensor.device.type

    def call(self, op: Definition, values: Values, *, graph: bool = False) -> list[Any]:
        function = facade.function_of("torch", op)
        # A factory that is given no device makes its results on the default one.
        is_factory = device_of(op, values) is None
        with self._device if is_factory else contextlib.nullcontext():
            returned = call_with(_compiled(function) if graph else function, op, values)
        return as_outputs(op, values, returned)

    def gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        *,
        graph: bool = False,
    ) -> list[Any]:
        inputs, ys = self._forward(op, values, wrt, cotangents, graph)
        return unflatten(inputs, torch.autograd.grad(ys, flatten(inputs), flatten(cotangents)))

    def second_gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        directions: Values,
    ) -> list[Any]:
        inputs, ys = self._forward(op, values, wrt, cotangents, graph=False)
        weights = [map_items(each, _leaf) for each in cotangents]
        first = torch.autograd.grad(ys, flatten(inputs), flatten(weights), create_graph=True)
        pairs = [(g, v) for g, v in zip(first, flatten(directions), strict=True) if g.requires_grad]
        leaves = [*inputs, *weights]
        found = torch.autograd.grad(
            [g for g, _ in pairs], flatten(leaves), [v for _, v in pairs], materialize_grads=True
        )
        return unflatten(leaves, found)

    def _forward(
        self, op: Definition, values: Values, wrt: Sequence[int], cotangents: Values, graph: bool
    ) -> tuple[list[Any], list[Any]]:
        """The leaves for `wrt`, and the results that have a cotangent."""
        leaves = [map_items(v, _leaf) if i in wrt else v for i, v in enumerate(values)]
        # A leaf may not be written in place.
        copies = with_inputs(op, leaves, [x.clone() for x in inputs_of(op, leaves)])
        outputs = self.call(op, copies, graph=graph)
        ys = flatten(y for y, each in zip(outputs, cotangents, strict=True) if each is not None)
        return [leaves[index] for index in wrt], ys


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_()


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.reset()
    # aot_eager traces everything that Inductor would get, and needs no C++ compiler.
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    return internals.capturing_sizes_and_numbers()(compiled)
