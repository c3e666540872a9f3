"""Lets `unified-ops check` run the conformance kit in JAX."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import unified_ops as uo
from unified_ops import extend

from .adapter import call
from .xp import xp


class JaxHarness(extend.Harness):
    xp = xp

    def has_dtype(self, dtype: Any) -> bool:
        return dtype.bits < 64 or jax.config.jax_enable_x64

    def tensor(self, array: np.ndarray, dtype: Any) -> Any:
        return jnp.asarray(array).astype(dtype.name)

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor.astype("float32") if self.dtype(tensor).is_half else tensor)

    def dtype(self, tensor: Any) -> Any:
        return uo.TensorSpec((), tensor.dtype.name).dtype

    def device(self, tensor: Any) -> str:
        return tensor.device.platform

    def call(self, op: extend.Definition, values: Sequence[Any], *, graph: bool = False) -> Any:
        function, tensors = _as_function(op, values, op.tensor_arguments)
        return list((jax.jit(function) if graph else function)(*tensors))

    def gradients(
        self,
        op: extend.Definition,
        values: Sequence[Any],
        wrt: Sequence[int],
        cotangents: Sequence[Any],
        *,
        graph: bool = False,
    ) -> list[Any]:
        function, tensors = _as_function(op, values, wrt)

        def loss(given: Any) -> Any:
            used = [y for y, g in zip(function(*given), cotangents, strict=True) if g is not None]
            pairs = zip(jax.tree.leaves(used), jax.tree.leaves(cotangents), strict=True)
            return sum((y * g).sum() for y, g in pairs)

        return (jax.jit(jax.grad(loss)) if graph else jax.grad(loss))(tensors)


def _as_function(op: extend.Definition, values: Sequence[Any], chosen: Sequence[int]) -> Any:
    def function(*tensors: Any) -> Any:
        given = dict(zip(chosen, tensors, strict=True))
        return call(op, op.normalize([given.get(i, value) for i, value in enumerate(values)]))

    return function, [values[index] for index in chosen]
