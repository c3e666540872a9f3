"""Ops in forms that a plugin may use but no built-in op has. Importing this registers them."""

from __future__ import annotations

from typing import Any

import unified_ops as uo


@uo.op("programs::soft(Tensor x, float gain=1.0) -> Tensor", elementwise=True)
def soft(x: uo.TensorSpec) -> uo.TensorSpec:
    """A reference and nothing else."""
    return x


@soft.reference
def _(xp: Any, x: Any, gain: float) -> Any:
    return xp.tanh(x * gain) + x


@uo.op("programs::wave(Tensor x) -> Tensor", cpu=uo.Cpp("plugin.cpp", symbol="wave"))
def wave(x: uo.TensorSpec) -> uo.TensorSpec:
    """A kernel whose gradient comes from the reference."""
    return x


@wave.reference
def _(xp: Any, x: Any) -> Any:
    return x * xp.sin(x)


@uo.op(
    "programs::centre(Tensor x) -> (Tensor mean, Tensor centred, Tensor doubled)",
    nondifferentiable=("mean",),
)
def centre(x: uo.TensorSpec) -> tuple[uo.TensorSpec, ...]:
    """Its statistic comes before its other results."""
    return uo.TensorSpec((*x.shape[:-1], 1), x.dtype), x, x


@centre.reference
def _(xp: Any, x: Any) -> Any:
    mean = xp.mean(x, axis=-1, keepdims=True)
    return mean, x - mean, x * 2


@centre.backward
def _(xp: Any, grad_centred: Any, grad_doubled: Any) -> Any:
    return grad_centred - xp.mean(grad_centred, axis=-1, keepdims=True) + grad_doubled * 2


@uo.op("programs::unit(Tensor x) -> Tensor")
def unit(x: uo.TensorSpec) -> uo.TensorSpec:
    """Its backward takes a statistic from another op."""
    return x


@unit.reference
def _(xp: Any, x: Any) -> Any:
    return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 0.25)


@unit.backward
def _(xp: Any, grad_out: Any, x: Any) -> Any:
    rstd = xp.ops.rms_norm(x, xp.ones_like(x[0]), 0.25)[1]
    y = x * rstd
    return rstd * (grad_out - y * xp.mean(grad_out * y, axis=-1, keepdims=True))


@uo.op("programs::fan(Tensor[] xs, Tensor? bias=None) -> Tensor[]")
def fan(xs: list[uo.TensorSpec]) -> list[uo.TensorSpec]:
    """Lists and an optional tensor. Without `bias`, its reference returns an input unchanged."""
    return list(xs)


@fan.reference
def _(xp: Any, xs: Any, bias: Any) -> Any:
    return [xs[0] if bias is None else xs[0] + bias, xs[1] - xs[0] * 0.5]


@uo.op(
    "programs::blend(Tensor(a!) average, Tensor x) -> ()", cpu=uo.Cpp("plugin.cpp", symbol="blend")
)
def blend() -> None:
    """A kernel that writes and returns nothing."""


@blend.reference
def _(xp: Any, average: Any, x: Any) -> Any:
    return (average + x) / 2


@uo.op("programs::sin_(Tensor(a!) x) -> Tensor(a!)", elementwise=True)
def sin_(x: uo.TensorSpec) -> uo.TensorSpec:
    """Its backward needs the value that it overwrites."""
    return x


@sin_.reference
def _(xp: Any, x: Any) -> Any:
    return xp.sin(x)


@sin_.backward
def _(xp: Any, grad_out: Any, x: Any) -> Any:
    return grad_out * xp.cos(x)


@uo.op("programs::swap(Tensor(a!) x, Tensor(b!) y) -> ()")
def swap() -> None:
    """It writes two tensors, and its reference returns them swapped."""


@swap.reference
def _(xp: Any, x: Any, y: Any) -> Any:
    return y, x


uo.register([soft, wave, centre, unit, fan, blend, sin_, swap])
