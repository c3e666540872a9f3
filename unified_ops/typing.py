"""Types for annotating a definition, so that mypy and an editor can check it.

Use them only in annotations, and not with `isinstance`. While a gradient is computed, `xp` and its
arrays may be objects of other classes that behave in the same way.

Example:
    >>> from unified_ops.typing import Array, Gradients, Namespace, Sampler, Samples, TensorSpec
    >>> @uo.op("acme::product(Tensor x, Tensor y) -> Tensor")
    ... def product(x: TensorSpec) -> TensorSpec:
    ...     return x
    >>> @product.backward
    ... def _(xp: Namespace, grad_out: Array, x: Array, y: Array) -> Gradients:
    ...     return grad_out * y, grad_out * x
    >>> @product.samples
    ... def _(s: Sampler) -> Samples:
    ...     yield s.call(s.tensor(3), s.tensor(3))
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from unified_ops.core.definition.backend import Device
from unified_ops.core.definition.samples import Case, Sampler, SampleTensor
from unified_ops.core.shapes.spec import TensorSpec
from unified_ops.core.xp.array import Array, DataType
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.random import Generator
from unified_ops.kernels.ascend.operands import Draw, Operand

__all__ = [
    "Array",
    "Calls",
    "Case",
    "Cuts",
    "DataType",
    "Device",
    "Draw",
    "GeNode",
    "Generator",
    "Gradients",
    "Namespace",
    "Operand",
    "Parameters",
    "SampleTensor",
    "Sampler",
    "Samples",
    "TensorSpec",
]

Gradients: TypeAlias = tuple[Array | None, ...]
"""What a backward returns: a gradient or None for each tensor argument."""
Samples: TypeAlias = Iterator[Case]
"""The return type of a function that `Op.samples` decorates."""
Cuts: TypeAlias = Sequence[Mapping[str, int | str | None]]
"""The return type of a function that `Op.independent` decorates."""
Parameters: TypeAlias = tuple[object, ...]
"""What a parameter function of `uo.Aclnn` returns: the parameters of one ACLNN call."""
Calls: TypeAlias = Iterator[tuple[str, Parameters]]
"""What the function of `uo.Aclnn.sequence` yields: a name and parameters for each call."""
GeNode: TypeAlias = tuple[str, Mapping[str, object], Mapping[str, object], Mapping[str, object]]
"""What a `ge=` function returns: the node's type, inputs, attributes and outputs."""
