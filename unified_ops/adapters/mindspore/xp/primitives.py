"""`xp` in MindSpore's primitives. A subclass's `call` runs one, or writes it into a graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import mindspore
import numpy as np
from mindspore import ops

from unified_ops.adapters.mindspore import internals, target
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.dtypes import DType
from unified_ops.core.shapes.dims import is_known
from unified_ops.core.xp import formulas
from unified_ops.core.xp.primitives import WIDENED, Formula, Primitives, Shape, Tensor
from unified_ops.core.xp.promotion import FLOAT32, is_narrow_float
from unified_ops.core.xp.shapes import is_empty, replaced

# Every other function maps to the primitive of the same name, such as `not_equal` to NotEqual.
_PRIMITIVES = {
    **{f"is{kind}": f"Is{kind.title()}" for kind in ("finite", "inf", "nan")},
    **{name: name[:3].title() for name in ("multiply", "negative", "subtract")},
    "divide": "RealDiv",
    "floor_divide": "FloorDiv",
    "log1p": "Log1p",
    "remainder": "FloorMod",
    "round": "Rint",
}
# On Ascend these primitives are ACLNN functions, but the CPU lacks them. The ones that they replace
# are legacy operators there, which are compiled as they run and cannot be captured.
_ON_ASCEND = _PRIMITIVES | {
    "bitwise_and": "BitwiseAndTensor",
    "bitwise_or": "BitwiseOrTensor",
    "bitwise_xor": "BitwiseXorTensor",
    "divide": "Div",
    "remainder": "RemainderTensorTensor",
    "round": "Round",
}
_STEPS = ("ceil", "floor", "floor_divide", "round")

_ON_INTEGERS: dict[str, Formula] = {
    "bitwise_invert": formulas.bitwise_invert,
    "bitwise_left_shift": formulas.bitwise_left_shift,
    "bitwise_right_shift": formulas.bitwise_right_shift,
    "floor_divide": functools.partial(formulas.integer_floor_divide, through_floats=True),
    "pow": formulas.integer_pow,
    "remainder": formulas.integer_remainder,
    "sum": formulas.integer_sum,
}
# Formulas that replace faulty CPU kernels. Some need float64, which only the CPU fully supports.
_ON_FLOATS: dict[str, Formula] = {
    **{name: formulas.extreme(name) for name in ("maximum", "minimum")},
    **{name: formulas.reduced_extreme(name) for name in ("max", "min")},
    "argmax": formulas.argmax,
    "argsort": formulas.argsort,
    "divide": formulas.divide,
    "expm1": formulas.expm1,
    "floor_divide": formulas.float_floor_divide,
    "log1p": formulas.log1p,
    "remainder": formulas.float_remainder,
    "sign": formulas.sign,
}
_ON_FLOAT32 = _ON_FLOATS | {
    name: formulas.in_float64(name)
    for name in ("erf", "exp", "expm1", "log", "log1p", "pow", "sqrt", "tanh")
}
# By the function's name, and whether it is given integers.
_MENDED_ON_ASCEND: dict[tuple[str, bool], Formula] = {
    ("matmul", True): formulas.integer_matmul,
    ("sign", False): formulas.sign,
}


@functools.lru_cache(maxsize=1024)
def primitive(name: str, *settings: object) -> ops.Primitive:
    """A cached primitive. Building one costs as much as several calls."""
    return internals.primitive_class(name)(*settings)


class ArrayPrimitives(Primitives[Tensor]):
    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    computed_in = WIDENED
    takes_empty = broadcasts = False

    def device_type(self) -> str:
        return target.device()[0]

    def call(self, name: str, *args: Any, settings: tuple[Any, ...] = ()) -> Tensor:
        """`ops.<name>(*settings)(*args)`."""
        raise NotImplementedError

    def number(self, value: Any, dtype: DType) -> Tensor:
        """A 0-d tensor."""
        with np.errstate(over="ignore"):
            return self.constant(np.array(value, dtype.name))

    def result(self, results: Tensor, index: int) -> Tensor:
        """One of the results of a `call`."""
        raise NotImplementedError

    @functools.cached_property
    def is_on_cpu(self) -> bool:
        return mindspore.get_context("device_target") == "CPU"

    @functools.cached_property
    def is_on_ascend(self) -> bool:
        return target.is_ascend()

    def formula(self, name: str, dtype: DType) -> Formula | None:
        if self.is_on_ascend and (name, dtype.is_integer) in _MENDED_ON_ASCEND:
            return _MENDED_ON_ASCEND[name, dtype.is_integer]
        if dtype.is_integer:
            return _ON_INTEGERS.get(name)
        if not dtype.is_floating or not self.is_on_cpu:
            return None
        return (_ON_FLOAT32 if dtype == "float32" else _ON_FLOATS).get(name)

    def full(self, shape: Shape, value: Any, dtype: DType, like: Tensor | None = None) -> Tensor:
        if is_empty(shape):
            return self.call("Zeros", shape, self.dtypes[dtype])
        made = FLOAT32 if is_narrow_float(dtype) else dtype
        tensor = self.number(value, made)
        tensor = self.broadcast(tensor, shape, made) if shape else tensor
        return tensor if made is dtype else self.cast(tensor, dtype)

    def count_to(self, stop: int) -> Tensor:
        if self.is_on_ascend:
            return self.call("Arange", 0, stop * (stop > 0), 1, mindspore.int64)
        return self.call("Range", 0, stop * (stop > 0), 1, settings=(2**31 - 1,))

    def empty_on(self, device: Any) -> Tensor:
        target.require_device(device)
        return self.call("Zeros", (1,), mindspore.int32)

    def nonzero(self, tensor: Tensor) -> Tensor:
        return self.call("Reshape", self.call("NonZero", tensor), (-1,))

    def detach(self, tensor: Tensor) -> Tensor:
        return self.call("StopGradient", tensor)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        # There only a small int32 wraps around correctly.
        if dtype == "int8" and self.is_on_ascend:
            tensor = self.call("BitwiseAndScalar", self.call("Cast", tensor, mindspore.int32), 0xFF)
        return self.call("Cast", tensor, self.dtypes[dtype])

    def elementwise(self, name: str, *tensors: Tensor) -> Tensor:
        if name in _STEPS:  # Some of these primitives define no gradient.
            tensors = tuple(map(self.detach, tensors))
        if name == "isnan" and self.is_on_ascend:
            return self.call("NotEqual", *tensors, *tensors)
        renamed = (_ON_ASCEND if self.is_on_ascend else _PRIMITIVES).get(name)
        return self.call(renamed or name.title().replace("_", ""), *tensors)

    def where(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return self.call("Select", condition, first, second)

    def reduce(self, name: str, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        if name == "sum" and self.is_on_ascend:
            return self.call("SumExt", tensor, axes)
        return self.call(f"Reduce{name.title()}", tensor, axes)

    def along(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        if self.is_on_ascend and name != "flip":
            return self._along_on_ascend(name, tensor, axis)
        if name == "argmax":
            return self.call("Argmax", tensor, settings=(axis, mindspore.int64))
        if name == "argsort":
            order = self.result(self.call("Sort", self.detach(tensor), settings=(axis,)), 1)
            return self.call("Cast", order, mindspore.int64)
        if name == "flip":
            return self.call("ReverseV2", tensor, settings=((axis,),))
        return self.call("CumSum", tensor, axis)

    def _along_on_ascend(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        if name == "argsort":
            descending, stable = False, True
            ordered = self.call("SortExt", self.detach(tensor), axis, descending, stable)
            return self.result(ordered, 1)
        return self.call("ArgMaxExt" if name == "argmax" else "CumsumExt", tensor, axis)

    def matmul(self, first: Tensor, second: Tensor) -> Tensor:
        return self.call("BatchMatMul", first, second)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        return self.call("Reshape", tensor, shape)

    def permute(self, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        return self.call("Transpose", tensor, axes)

    def broadcast(self, tensor: Tensor, shape: Shape, dtype: DType) -> Tensor:
        if all(map(is_known, shape)):
            return self.call("BroadcastTo", tensor, settings=(shape,))
        # BroadcastTo fails on a dynamic dimension that turns out to be 0.
        ones = self.call("Ones", shape, self.dtypes[dtype])
        return self.call("LogicalAnd" if dtype == "bool" else "Mul", tensor, ones)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.call("Concat", tuple(tensors), settings=(axis,))

    def slice(self, tensor: Tensor, shape: Shape, axis: int, part: slice) -> Tensor:
        # Every bound is explicit, because the gradient ignores the masks that mean "no bound".
        start = replaced((0,) * len(shape), axis, 0 if part.start is None else part.start)
        stop = shape if part.stop is None else replaced(shape, axis, part.stop)
        return self.call(
            "StridedSlice", tensor, start, stop, replaced((1,) * len(shape), axis, part.step)
        )

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return self.call("Gather", tensor, positions, axis)

    def take_along(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        return self.call("GatherD", tensor, axis, positions)

    def scatter(self, tensor: Tensor, positions: Tensor, rows: Tensor, accumulate: bool) -> Tensor:
        name = "TensorScatterAdd" if accumulate else "TensorScatterUpdate"
        return self.call(name, tensor, self.call("ExpandDims", positions, 1), rows)
