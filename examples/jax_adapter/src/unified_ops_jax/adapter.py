"""Make each op a JAX function. JAX arrays are immutable, so an op that writes returns new ones."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import unified_ops as uo
from unified_ops import extend

from . import kernels
from .xp import xp


class JaxAdapter(extend.Adapter):
    def install(self, op: extend.Definition) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            outputs = call(op, op.normalize(op.bind(args, kwargs)))
            return outputs[0] if len(outputs) == 1 else outputs

        function.__name__, function.__doc__ = op.schema.base_name, op.doc
        function.__signature__ = op.python_signature
        return function

    def build(self) -> Sequence[Path]:
        return [kernels.BUILDER.build()]

    def describe(self) -> dict[str, str]:
        return {"version": jax.__version__}

    def harness(self, device: str) -> extend.Harness:
        from .harness import JaxHarness

        return JaxHarness() if device == "cpu" else super().harness(device)


def call(op: extend.Definition, values: Sequence[Any]) -> tuple[Any, ...]:
    """One value for each output."""
    specs = op.map_tensors(values, lambda x: uo.TensorSpec(x.shape, x.dtype.name))
    outputs = op.infer(specs)

    def with_tensors(tensors: Sequence[Any]) -> list[Any]:
        given = dict(zip(op.tensor_arguments, tensors, strict=True))
        return [given.get(index, value) for index, value in enumerate(values)]

    def reference(*tensors: Any) -> tuple[Any, ...]:
        return extend.run_reference(op, xp, with_tensors(tensors), outputs)

    def kernel(*tensors: Any) -> tuple[Any, ...]:
        return kernels.run(op, with_tensors(tensors), specs, outputs)

    def backward(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        tensors, results = saved
        if op.backward is None:
            return jax.vjp(reference, *tensors)[1](cotangents)
        wanted = jax.tree.map(
            lambda x: x if jnp.isdtype(x.dtype, "real floating") else None, tensors
        )
        given = with_tensors(tensors), results, cotangents, wanted
        return tuple(extend.run_backward(op, xp, *given, missing=_not_a_number))

    function = reference
    if extend.has_kernel(op, specs, outputs, (jax.default_backend(), 0)):
        function = jax.custom_vjp(kernel)
        function.defvjp(functools.partial(_forward, kernel), backward)
    found = function(*(values[index] for index in op.tensor_arguments))
    pairs = zip(op.outputs, found, strict=True)
    return tuple(y if each.differentiable else jax.lax.stop_gradient(y) for each, y in pairs)


def _forward(kernel: Callable[..., Any], *tensors: Any) -> Any:
    """JAX cannot differentiate this call of the kernel, so a second-order gradient raises."""
    results = kernel(*tensors)
    return results, (tensors, results)


def _not_a_number(xp: Any, like: Any) -> Any:
    return xp.full_like(like, xp.nan)


ADAPTER = JaxAdapter()
