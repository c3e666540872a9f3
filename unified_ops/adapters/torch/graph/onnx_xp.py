"""The `xp` for an export to ONNX. It avoids the ops of torch that do not translate faithfully."""

from __future__ import annotations

import functools
from typing import ClassVar

import torch
from torch import Tensor

from unified_ops.adapters.torch.xp import Namespace, TorchPrimitives
from unified_ops.core.dtypes import DType
from unified_ops.core.xp import formulas
from unified_ops.core.xp.primitives import WIDENED, Formula

_ON_FLOATS: dict[str, Formula] = {
    "argmax": formulas.argmax,
    "argsort": formulas.argsort,
    "expm1": formulas.expm1,
    "floor_divide": formulas.float_floor_divide,
    "log1p": formulas.log1p,
    "max": formulas.reduced_extreme("max"),
    "min": formulas.reduced_extreme("min"),
}


class _OnnxPrimitives(TorchPrimitives):
    # ONNX Runtime has few kernels for narrow dtypes, and reduces an empty tensor wrongly.
    computed_in: ClassVar = WIDENED
    takes_empty = False

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_floating and name in _ON_FLOATS:
            return _ON_FLOATS[name]
        if dtype.is_integer and name == "sum":
            return formulas.integer_sum
        return super().formula(name, dtype)

    def elementwise(self, name: str, *tensors: Tensor) -> Tensor:
        if name == "remainder" and tensors[0].is_floating_point():
            # torch exports it as a - floor(a / b) * b, which rounds. `fmod` is exact.
            rest, divisor = torch.fmod(*tensors), tensors[1]
            return torch.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)
        return super().elementwise(name, *tensors)

    def along(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        if name == "argsort":  # It becomes TopK, which is stable. `stable=True` does not export.
            return torch.sort(tensor, dim=axis).indices
        return super().along(name, tensor, axis)


@functools.cache
def namespace_on(device: torch.device) -> Namespace:
    return Namespace(device, _OnnxPrimitives(device))
