"""Types for annotating a definition, so that mypy and an editor can check it.

They are for annotations alone. While a gradient is taken, `xp` and its arrays may be objects of
other classes that behave alike, so do not test for these with `isinstance`.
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

# What a backward returns for several tensor arguments. None is for one with no gradient.
Gradients: TypeAlias = tuple[Array | None, ...]
# What a samples function yields.
Samples: TypeAlias = Iterator[Case]
# What an independent function returns.
Cuts: TypeAlias = Sequence[Mapping[str, int | str | None]]
# What the functions of `uo.Aclnn` give: one call's parameters, a sequence of calls, and for `ge=`
# a node's type, inputs, attributes and outputs.
Parameters: TypeAlias = tuple[object, ...]
Calls: TypeAlias = Iterator[tuple[str, Parameters]]
GeNode: TypeAlias = tuple[str, Mapping[str, object], Mapping[str, object], Mapping[str, object]]
