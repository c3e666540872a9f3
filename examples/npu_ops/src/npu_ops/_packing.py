"""The size of a product whose factors may hold several four-bit numbers in each element."""

import unified_ops as uo
from unified_ops.typing import TensorSpec

from ._dtypes import FLOAT4


def numbers_in_element(dtype: str | None) -> int:
    return 8 if dtype == "int32" else 2 if dtype in FLOAT4 else 1


def columns(depth: int, packed: int, **weight: TensorSpec) -> int:
    """How many columns a weight of `depth` rows has, with `packed` numbers in each element.

    A transposed weight is packed along its rows, and any other along its columns. Inference sees no
    strides, but the number of rows tells the two apart.
    """
    ((name, spec),) = weight.items()
    rows, count = spec.shape[-2:]
    if packed > 1 and rows * packed == depth:
        return count
    uo.check(rows == depth, f"'{name}' is {spec}, which does not fit rows of {depth} numbers")
    return count * packed
