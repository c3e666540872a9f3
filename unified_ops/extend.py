"""What a plugin needs to add a framework or a device. Adding an op needs none of this.

The adapter for JAX in `examples/jax_adapter` uses all of these names but `Backend`.
"""

from unified_ops.adapters.common.facade import operators
from unified_ops.core.autodiff.gradient import run_backward
from unified_ops.core.definition.backend import Backend
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.xp.reference import run_reference
from unified_ops.kernels.runtime.choice import has_kernel

__all__ = [
    "Adapter",
    "Backend",
    "Definition",
    "Harness",
    "has_kernel",
    "operators",
    "run_backward",
    "run_reference",
]
