"""Automatic mixed precision, which MindSpore applies to its own ops alone."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from traceback import walk_tb
from typing import Any

import mindspore
from mindspore._c_expression import MixedPrecisionType, amp
from mindspore.ops.primitive import _pynative_executor as _executor

from unified_ops.adapters.common import precision
from unified_ops.adapters.common.call_values import inputs_of
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition.definition import Definition

# A cell's `to_float` casts the inputs of every primitive, which would undo a call's own dtypes.
_set = _executor._executor.set_mixed_precision_type
suspend = functools.partial(_set, MixedPrecisionType.NOTSET, True)
resume = functools.partial(_set, MixedPrecisionType.NOTSET, False)


def resume_after(error: BaseException) -> None:
    """After its own error MindSpore may have emptied its stack of types, and a pop would crash."""
    cause: BaseException | None = error
    while cause is not None:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(cause.__traceback__)]
        if modules and modules[-1].startswith("mindspore."):
            return
        cause = cause.__cause__
    resume()


def common_dtype(op: Definition, specs: Sequence[Any], *, in_graph: bool) -> Any:
    """MindSpore's dtype that the floating-point inputs must be cast to first, or None.

    A graph does not say whether AMP is on, so there any mixture that AMP can make is reconciled.
    """
    dtype = precision.common_dtype(op, specs)
    if dtype is None or any(spec.dtype == "float64" for spec in inputs_of(op, specs)):
        return None
    return TENSORS.native_dtypes[dtype] if in_graph or _is_on() else None


def _is_on() -> bool:
    """Only a native op can tell whether it runs in a cell that `to_float` was called on."""
    probes = (mindspore.Tensor(1, each) for each in (mindspore.float16, mindspore.float32))
    return amp.get_curr_amp_strategy() is not None or any((-x).dtype != x.dtype for x in probes)
