"""A small `xp` for static graphs. It traces the shared code around a call (common/front.py).

A reference or a backward is never traced. Its node runs it eagerly.
"""

from __future__ import annotations

from typing import Any

import paddle

from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.internals import Value, native_op
from unified_ops.adapters.paddle.tensors import TENSORS
from unified_ops.adapters.paddle.xp import check_generator, place_for
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import WIDENED, Primitives, Shape

# The helper op that turns three random floats into a seed and an offset.
SEED = "unified_ops_seed"


class _Primitives(Primitives[Value]):
    """A number that is not known until the graph runs is a graph value with no dimensions."""

    dtypes, our_dtypes = TENSORS.native_dtypes, TENSORS.our_dtypes
    computed_in = WIDENED
    takes_empty = False
    most_sliced = 6

    def __init__(self) -> None:
        self.tensor_class = internals.VALUE_CLASS
        self.symbols = (internals.VALUE_CLASS,)

    def shape(self, tensor: Value) -> Shape:
        return tuple(n if n >= 0 else paddle.shape(tensor)[i] for i, n in enumerate(tensor.shape))

    def full(self, shape: Shape, value: float, dtype: DType, like: Value | None = None) -> Value:
        if dtype.is_integer and abs(value) > 2**53:  # `full` holds its value as a double.
            low = int(value) % 2**11
            return self.full(shape, low, dtype) + self._double(shape, value - low, dtype)
        return self._double(shape, value, dtype)

    def _double(self, shape: Shape, value: float, dtype: DType) -> Value:
        return paddle.full(list(shape), value, self.dtypes[dtype])

    def draw(self, generator: Any) -> Value:
        if generator is not None:
            check_generator(generator)
            internals.break_sot("a generator is given")
            raise OpNotImplementedError(
                "a static graph of Paddle can use only the default generator. Pass None for it"
            )
        return internals.run_custom_op(SEED, paddle.uniform([3], "float32", 0.0, 1.0))[0]

    def empty_on(self, device: Any) -> Value:
        return native_op("full")([1], 0, paddle.int32, place_for(device))

    def item(self, tensor: Value) -> Value:
        return tensor

    def detach(self, tensor: Value) -> Value:
        """This may change `tensor` itself, because it is a new result that no op has read."""
        tensor.stop_gradient = True
        return tensor

    def cast(self, tensor: Value, dtype: DType) -> Value:
        return native_op("cast")(tensor, self.dtypes[dtype])

    def reshape(self, tensor: Value, shape: Shape) -> Value:
        return paddle.reshape(tensor, list(shape))

    def slice(self, tensor: Value, shape: Shape, axis: int, part: slice) -> Value:
        return paddle.slice(tensor, [axis], [part.start or 0], [part.stop])


def namespace() -> Namespace:
    return Namespace(_Primitives())
