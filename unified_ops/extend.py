"""What a plugin needs to add a framework or a device. Adding an op needs none of this."""

from unified_ops.adapters.facade import operators
from unified_ops.core.adapter import Adapter
from unified_ops.core.backend import Backend
from unified_ops.core.definition import Definition
from unified_ops.core.gradient import run_backward
from unified_ops.core.harness import Harness
from unified_ops.core.reference import run_reference
from unified_ops.kernels.choice import has_kernel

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
