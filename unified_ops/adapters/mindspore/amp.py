"""Automatic mixed precision, which MindSpore applies to its own ops alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mindspore._c_expression import amp

from unified_ops.adapters import precision
from unified_ops.adapters.mindspore.tensors import TENSORS
from unified_ops.core.definition import Definition


def common_dtype(op: Definition, specs: Sequence[Any]) -> Any:
    """MindSpore's dtype that the floating-point inputs must be cast to first, or None."""
    if amp.get_curr_amp_strategy() is None:
        return None
    dtype = precision.common_dtype(op, specs)
    return dtype and TENSORS.native_dtypes[dtype]
