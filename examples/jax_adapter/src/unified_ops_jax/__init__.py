"""Add the module `unified_ops.jax`. JAX is not imported until that module is."""

import unified_ops as uo


@uo.hookimpl
def unified_ops_adapters() -> dict[str, str]:
    return {"jax": "unified_ops_jax.adapter:ADAPTER"}
