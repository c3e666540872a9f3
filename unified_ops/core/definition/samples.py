"""The example calls that a definition gives to the conformance kit and the benchmark."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unified_ops.core import dtypes
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.errors import OpTypeError, OpValueError, describe
from unified_ops.core.shapes.spec import TensorSpec


@dataclass(frozen=True, eq=False)
class SampleTensor:
    """A tensor in a sample, as `Sampler.tensor` and `Sampler.array` return it.

    Attributes:
        array: The values, as a NumPy array. float16 and bfloat16 values are kept as float32.
        dtype: The dtype that the op gets. It can hold the values exactly.
        shape: The shape.
    """

    array: np.ndarray
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.array.shape, self.dtype)


@dataclass(frozen=True, eq=False)
class Case:
    """One sample call, as `Sampler.call` returns it. Each method returns a changed copy."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    values: tuple[Any, ...] = ()  # In the schema's order. `Sampler.cases` fills it in.
    culprit: str | None = None
    in_kernel: bool = False
    has_gradient: bool = True
    constants: tuple[str, ...] = ()
    tolerances: Mapping[str, float] = field(default_factory=dict)

    def fails(self, argument: str, *, in_kernel: bool = False) -> Case:
        """Say that the call must raise an error.

        Args:
            argument: The name that the error's message must contain.
            in_kernel: The error comes from the CPU kernel, and not from inference.
        """
        return replace(self, culprit=argument, in_kernel=in_kernel)

    def without_gradient(self, *arguments: str) -> Case:
        """Skip the gradient checks, for example at a point where the op has no derivative.

        Args:
            *arguments: Skip only the gradients of these arguments. By default, skip all.
        """
        return replace(self, has_gradient=bool(arguments), constants=arguments)

    def within(self, **tolerances: float) -> Case:
        """Allow a larger error, for example where a value may round either way.

        Args:
            **tolerances: The absolute error allowed in each named result, as in `y=1`.
        """
        return replace(self, tolerances=tolerances)


class Sampler:
    """The `s` that a samples function gets. It makes tensors and calls.

    Attributes:
        dtype: The dtype under test.
        rng: A seeded NumPy generator.
    """

    def __init__(self, dtype: str, sizes: Mapping[str, int], seed: int) -> None:
        self.dtype = dtypes.dtype(dtype)
        self.rng = np.random.default_rng(seed)
        self.defaults: dict[str, int] = {}
        self._sizes = sizes

    def sizes(self, **defaults: int) -> tuple[int, ...]:
        """Name sizes that the kit and the benchmark may change, and return their values.

        Args:
            **defaults: Each size with its usual value, as in `rows=3`.
        """
        self.defaults.update(defaults)
        return tuple(self._sizes.get(name, size) for name, size in defaults.items())

    def tensor(
        self,
        *shape: int,
        dtype: str | None = None,
        low: float | None = None,
        high: float | None = None,
    ) -> SampleTensor:
        """Make a tensor of random values.

        Args:
            *shape: Its sizes.
            dtype: Its dtype. By default, the dtype under test.
            low, high: The values are at least `low` and below `high`. By default they are around 0.
        """
        kind = dtypes.dtype(dtype or self.dtype)
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            shape = tuple(shape[0])
        if kind == "bool":
            return self.array(self.rng.random(shape) < 0.5, kind)
        if kind.is_integer:
            low = (0 if kind.startswith("u") or high is not None else -7) if low is None else low
            high = max(low + 15 if high is None else high, low + 1)
            return self.array(self.rng.integers(int(low), int(high), shape), kind)
        if low is None:
            if high is None:
                return self.array(self.rng.standard_normal(shape), kind)
            low = high - 2
        return self.array(self.rng.uniform(low, low + 2 if high is None else high, shape), kind)

    def array(self, values: object, dtype: str | None = None) -> SampleTensor:
        """Make a tensor of given values.

        Args:
            values: A nested list or a NumPy array. The values are rounded to the dtype.
            dtype: Its dtype. By default, the dtype under test.
        """
        kind = dtypes.dtype(dtype or self.dtype)
        return SampleTensor(rounded(np.asarray(values), kind), kind)

    def call(self, /, *args: object, **kwargs: object) -> Case:
        """Describe one call of the op.

        Args:
            *args, **kwargs: The op's arguments.
        """
        return Case(args, kwargs)

    def cases(self, op: Definition) -> Iterator[Case]:
        for case in op.samples(self) if op.samples else ():
            if not isinstance(case, Case):
                raise OpTypeError(f"{op.name}: a sample is s.call(...), got {describe(case)}")
            if case.culprit is not None and case.culprit not in op.argument_names:
                raise OpValueError(
                    f"{op.name}: a sample fails on '{case.culprit}', which is not an argument"
                )
            values = op.map_tensors(op.bind(case.args, case.kwargs), self._as_tensor)
            yield replace(case, values=values if case.culprit else op.normalize(values))

    def _as_tensor(self, value: Any) -> Any:
        return self.array(value, value.dtype.name) if isinstance(value, np.ndarray) else value


def cases_of(
    op: Definition, dtype: str, sizes: Mapping[str, int] | None = None, seed: int = 0
) -> list[Case]:
    """The op's samples for one dtype, with any of their named sizes replaced."""
    return list(Sampler(dtype, sizes or {}, seed).cases(op))


def rounded(array: np.ndarray, dtype: DType) -> np.ndarray:
    """A copy of `array` rounded to `dtype`. Half-precision values are stored as float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == "bfloat16":
            single = array.astype(np.float32)
            bits = single.view(np.uint32).astype(np.uint64)
            nearest = np.asarray((bits + np.uint64(0x7FFF) + (bits // 65536 % 2)) // 65536 * 65536)
            return np.where(np.isnan(single), single, nearest.astype(np.uint32).view(np.float32))
        if dtype == "float16":
            return array.astype(np.float16).astype(np.float32)
        try:
            return array.astype(dtype.name)
        except TypeError:
            raise OpTypeError(f"samples cannot hold {dtype} data") from None
