"""The `xp` for an export to ONNX. It avoids the ops of torch that do not translate faithfully."""

from __future__ import annotations

import functools
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from unified_ops.adapters.torch.xp import Namespace, TorchPrimitives
from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.errors import OpNotImplementedError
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
_ON_INTEGERS: dict[str, Formula] = {
    # Some releases of ONNX Runtime wrap a count that is not less than the number of bits.
    "bitwise_left_shift": formulas.bitwise_left_shift,
    "bitwise_right_shift": formulas.bitwise_right_shift,
    "sum": formulas.integer_sum,
}
_MOST_ELEMENTS = 1024  # Each takes several milliseconds to export.


class _OnnxPrimitives(TorchPrimitives):
    # ONNX Runtime has few kernels for narrow dtypes, and reduces an empty tensor wrongly.
    computed_in: ClassVar = WIDENED
    takes_empty = False

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if dtype.is_floating and name in _ON_FLOATS:
            return _ON_FLOATS[name]
        if dtype.is_integer and name in _ON_INTEGERS:
            return _ON_INTEGERS[name]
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


def _fits_float32(data: np.ndarray) -> bool:
    """The exporter rounds the value of `torch.full` to float32, even for a float64 tensor."""
    with np.errstate(over="ignore"):
        return np.array_equal(data.astype(np.float32), data, equal_nan=True)


class _DecompositionPrimitives(_OnnxPrimitives):
    def constant(self, data: np.ndarray) -> Tensor:
        """One node for each element, because torch loses a constant that a decomposition makes."""
        dtype = DTYPES[data.dtype.name]
        if data.size > _MOST_ELEMENTS or (dtype == "float64" and not _fits_float32(data)):
            raise OpNotImplementedError(
                f"its reference makes a {dtype} constant of shape {data.shape}. In an exported "
                f"program, ONNX takes only constants of at most {_MOST_ELEMENTS} elements, with "
                "the precision of float32. Pass torch.onnx.export the model itself"
            )
        elements = [self.full((1,), each, dtype) for each in data.ravel().tolist()]
        return torch.cat(elements or [self.full((0,), 0, dtype)]).reshape(data.shape)


@functools.cache
def namespace_on(device: torch.device, in_decomposition: bool) -> Namespace:
    kind = _DecompositionPrimitives if in_decomposition else _OnnxPrimitives
    return Namespace(device, kind(device))
