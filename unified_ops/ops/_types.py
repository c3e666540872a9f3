"""Names for what the parts of a definition are given and give."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import unified_ops as uo

Spec: TypeAlias = uo.TensorSpec
# An `xp`, and one of its arrays. Each framework has its own.
Namespace: TypeAlias = Any
Array: TypeAlias = Any
# A tensor as a parameter function of `uo.Aclnn` sees it, and what such functions give.
Operand: TypeAlias = Any
Parameters: TypeAlias = tuple[Any, ...]
Calls: TypeAlias = Iterator[tuple[str, Parameters]]
Cuts: TypeAlias = list[dict[str, Any]]
Sampler: TypeAlias = Any
Samples: TypeAlias = Iterator[Any]
GeNode: TypeAlias = tuple[str, dict[str, Any], dict[str, Any], dict[str, Any]]
