"""The `xp` for references and backwards. It is jax.numpy, with the few functions that it lacks."""

from typing import Any

import jax
import jax.numpy as jnp

from unified_ops import extend


class Namespace:
    ops = extend.operators("jax")
    erf = staticmethod(jax.scipy.special.erf)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def scatter(
        self, x: Any, indices: Any, values: Any, *, axis: int = 0, accumulate: bool = False
    ) -> Any:
        place = x.at[(*[slice(None)] * (axis % x.ndim), indices)]
        return place.add(values) if accumulate else place.set(values)


xp = Namespace()
