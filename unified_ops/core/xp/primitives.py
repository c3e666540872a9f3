"""What a framework supplies for an `xp`: a few plain operations on its own tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from unified_ops.core.dtypes import DTYPES, DType
from unified_ops.core.limits import MAX_RANK

# Replaces a primitive. It takes an `xp` and the primitive's arrays, and returns the result that the
# standard requires.
Formula = Callable[..., Any]
Shape = tuple[Any, ...]
Tensor = TypeVar("Tensor", bound=Any)

# For a framework that has little arithmetic on narrow dtypes.
WIDENED = {
    DTYPES[narrow]: DTYPES[wide]
    for wide, narrows in (
        ("float32", ("float16", "bfloat16")),
        ("int32", ("bool", "uint8", "int8", "int16")),
        ("int64", ("uint16", "uint32")),
    )
    for narrow in narrows
}


class Primitives(Generic[Tensor]):
    """The operations that a framework implements. `xp` checks every argument before calling them.

    Operands have the same dtype, and axes are not negative. A dtype is our `DType`. A dimension is
    an int, or an instance of `symbols` while a graph is built.
    """

    # Our dtypes mapped to the framework's, the inverse mapping, and the framework's tensor class.
    dtypes: Mapping[DType, Any]
    our_dtypes: Mapping[Any, DType]
    tensor_class: Any
    # The classes of the numbers that are known only when a graph runs.
    symbols: tuple[type, ...] = ()
    # Maps a dtype that the primitives do not support to the dtype to compute in. Operations that
    # only move elements keep bools as bools.
    computed_in: ClassVar[Mapping[DType, DType]] = {}
    # If False, only `full` is asked to take or return a tensor that is known to be empty.
    takes_empty = True
    # If False, the tensors given to `where` have the same shape, and those given to `matmul` have
    # the same batch dimensions.
    broadcasts = True
    # The element-wise functions whose second operand may be a Python number or a symbol.
    takes_numbers: frozenset[str] = frozenset()
    # The largest number of dimensions that `slice`, `concat` and `argmax` support.
    most_sliced = MAX_RANK

    def formula(self, name: str, dtype: DType) -> Formula | None:
        """The replacement for a primitive that is missing or breaks the standard, if any."""
        return None

    def device_type(self) -> str:
        """The kind of device on which the ops of this `xp` run, such as "cpu" or "npu"."""
        return "cpu"

    def operators(self, xp: Any) -> Any:
        """`xp.ops`."""
        raise NotImplementedError

    def shape(self, tensor: Tensor) -> Shape:
        return tuple(tensor.shape)

    def completed(self, tensor: Tensor, shape: Shape) -> Shape:
        """The shape of `tensor`. `shape` has the dimensions known so far, and None for the rest."""
        return self.shape(tensor)

    def joined(self, first: Any, second: Any) -> Any:
        """The dimension that two symbols broadcast to, or None to read it from the result."""
        return None

    def python_type(self, symbol: object) -> type:
        """The Python type that a symbol represents: bool, int or float."""
        raise NotImplementedError

    def full(self, shape: Shape, value: Any, dtype: DType, like: Tensor | None = None) -> Tensor:
        """A tensor filled with a Python number or a symbol, at the full precision of `dtype`.

        `like`, if it is given, is a tensor of that shape.
        """
        raise NotImplementedError

    def constant(self, data: np.ndarray) -> Tensor:
        """A tensor of a NumPy array."""
        raise NotImplementedError

    def count_to(self, stop: int) -> Tensor:
        """0, 1, ... up to `stop`, in int64."""
        raise NotImplementedError

    def draw(self, generator: Any) -> Tensor:
        """Draw a seed and an offset, as two int64 on the host. None means the default generator.

        It advances the generator. In a graph it is drawn afresh on every run.
        """
        raise NotImplementedError

    def empty_on(self, device: Any) -> Tensor:
        """An int32 tensor with one element, on that device or on the default one."""
        raise NotImplementedError

    def nonzero(self, tensor: Tensor) -> Tensor:
        """The positions at which a vector of bools is true, as a vector of int64."""
        raise NotImplementedError

    def item(self, tensor: Tensor) -> Any:
        """The one element of `tensor`, as a Python number or a symbol."""
        return tensor.item()

    def detach(self, tensor: Tensor) -> Tensor:
        """`tensor` with no gradient, where the framework differentiates these primitives."""
        return tensor

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        raise NotImplementedError

    def elementwise(self, name: str, *tensors: Tensor) -> Tensor:
        """The standard's function of that name. The tensors broadcast."""
        raise NotImplementedError

    def where(self, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    def reduce(self, name: str, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        """`sum`, `max`, `min`, `all` or `any` over at least one axis. The axes are dropped."""
        raise NotImplementedError

    def along(self, name: str, tensor: Tensor, axis: int) -> Tensor:
        """`argmax`, `cumulative_sum`, `flip`, or a stable and ascending `argsort`."""
        raise NotImplementedError

    def matmul(self, first: Tensor, second: Tensor) -> Tensor:
        """The product of two stacks of matrices."""
        raise NotImplementedError

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        raise NotImplementedError

    def permute(self, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        raise NotImplementedError

    def broadcast(self, tensor: Tensor, shape: Shape, dtype: DType) -> Tensor:
        raise NotImplementedError

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        raise NotImplementedError

    def slice(self, tensor: Tensor, shape: Shape, axis: int, part: slice) -> Tensor:
        """The step is positive. Where the dimension is an int, the bounds lie within it."""
        raise NotImplementedError

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        """`positions` is a vector of int64, counted from the front."""
        raise NotImplementedError

    def take_along(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        """The two shapes differ only along `axis`."""
        raise NotImplementedError

    def scatter(self, tensor: Tensor, positions: Tensor, rows: Tensor, accumulate: bool) -> Tensor:
        """A copy of `tensor` with `rows` written or added at `positions`."""
        raise NotImplementedError
