"""NumPy's arrays and dtypes. bfloat16 and the float8 kinds need the ml_dtypes package."""

import contextlib
from typing import Any

import numpy as np

from unified_ops.adapters.common.call_values import Tensors
from unified_ops.core.dtypes import DTYPES, DType

with contextlib.suppress(ImportError):
    import ml_dtypes  # noqa: F401  # Gives NumPy more dtypes by name.


def _dtypes() -> dict[DType, Any]:
    found = {}
    for dtype in DTYPES.values():
        with contextlib.suppress(TypeError):
            if dtype.bits >= 8:
                found[dtype] = np.dtype(dtype.name)
    return found


TENSORS = Tensors("NumPy", (np.ndarray, np.generic), _dtypes())
# A dtype is more often written as its scalar class, such as `np.float32`.
TENSORS.our_dtypes.update({native.type: ours for ours, native in TENSORS.native_dtypes.items()})
