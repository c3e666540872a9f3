"""How the conformance kit drives the NumPy adapter."""

from __future__ import annotations

from typing import Any

import numpy as np

from unified_ops.adapters.common import facade
from unified_ops.adapters.common.call_values import as_outputs, call_with
from unified_ops.adapters.numpy.tensors import TENSORS
from unified_ops.adapters.numpy.xp import xp
from unified_ops.core.definition.definition import Definition
from unified_ops.core.dtypes import DType
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.binding import Values


class NumpyHarness(Harness[np.ndarray]):
    xp = xp
    has_gradients = has_graphs = False

    def has_dtype(self, dtype: DType) -> bool:
        return dtype in TENSORS.native_dtypes

    def tensor(self, array: np.ndarray, dtype: DType) -> Any:
        return array.astype(TENSORS.native_dtypes[dtype])

    def seed(self, seed: int) -> None:
        np.random.seed(seed)

    def array(self, tensor: np.ndarray) -> np.ndarray:
        return tensor.astype(np.float32) if self.dtype(tensor).is_half else tensor

    def dtype(self, tensor: np.ndarray) -> DType:
        return TENSORS.our_dtypes[tensor.dtype]

    def device(self, tensor: np.ndarray) -> str:
        return "cpu"

    def call(self, op: Definition, values: Values, *, graph: bool = False) -> list[Any]:
        return as_outputs(op, values, call_with(facade.function_of("numpy", op), op, values))
