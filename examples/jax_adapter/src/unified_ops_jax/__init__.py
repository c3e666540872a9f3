"""Adds `unified_ops.jax`. JAX itself is imported only when that is."""

import unified_ops as uo


@uo.hookimpl
def unified_ops_adapters() -> dict[str, str]:
    return {"jax": "unified_ops_jax.adapter:ADAPTER"}
