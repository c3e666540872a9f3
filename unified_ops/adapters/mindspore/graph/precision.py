"""Find out, while a graph is compiled, which mixed precision applies to a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore
import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.adapters.mindspore import compiler
from unified_ops.adapters.mindspore.graph import generated
from unified_ops.adapters.mindspore.graph.descriptions import Described
from unified_ops.adapters.mindspore.graph.primitives import Function, Selector
from unified_ops.adapters.mindspore.tensors import TENSORS

_HALVES = {"fp16": "float16", "bf16": "bfloat16"}
# The graph that was parsed last, and the half-precision dtypes that `to_float` gave to its cells.
_cell_dtypes: dict[str, set[str]] = {}


def probing(count: int, in_graph: Callable[..., Function]) -> Callable[..., Function]:
    """Wrap a `Selector`'s `in_graph` for `count` values, so that it also gets `product=`.

    That is the dtype of a native product of two float32 tensors at the place of the call. It
    shows whether the level "auto" is on. The product itself is optimised away.
    """

    def select(*described: dict[str, Any]) -> Function:
        return in_graph(*described[:-1], product=TENSORS.our_dtypes[described[-1]["value"]])

    passed = ", ".join(generated.names("a", count))
    line = f"return _uo_select({passed}, product)({passed})"
    # The compiler analyses this once for all calls with the same shapes and the same product.
    shared = generated.function([passed, "product"], [line], select=Selector(None, select))

    def probe(*_: Any) -> Function:
        line = f"return _uo_shared({passed}, _uo_dtype(_uo_matmul(_uo_one, _uo_one)))"
        namespace = {"dtype": mindspore.ops.DType(), "matmul": mindspore.ops.MatMul()}
        return generated.function([passed], [line], shared=shared, one=_one(), **namespace)

    return probe


@functools.cache
def _one() -> mindspore.Tensor:
    return mindspore.Tensor(np.ones((1, 1), np.float32))


def note_cell(cell: mindspore.nn.Cell) -> None:
    """Called for each cell that the compiler parses, before it reaches the calls in that cell."""
    flags = cell.get_flags()
    if dtypes := {dtype for flag, dtype in _HALVES.items() if flags.get(flag)}:
        dtypes |= _cell_dtypes.get(compiler.phase(), set())
        _cell_dtypes.clear()
        _cell_dtypes[compiler.phase()] = dtypes


def low_dtype(product: str, values: Sequence[Any]) -> str | None:
    """The low precision of a call with these stand-ins for its values, or None if it has none.

    In a graph, `to_float` casts a cell's inputs and does not reach into the functions that the
    cell calls. So a call counts as under `to_float` if a cell of its graph has that dtype, and one
    of the call's tensors has it too.
    """
    if product != "float32":
        return product
    tensors = (each for each in call_values.flatten(values) if isinstance(each, Described))
    dtypes = _cell_dtypes.get(compiler.phase(), set())
    found = (TENSORS.our_dtypes.get(each.dtype) for each in tensors)
    return next((dtype for dtype in found if dtype in dtypes), None)
