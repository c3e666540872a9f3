"""The built-in ops, and a typical call of any op."""

import unified_ops as uo
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.samples import cases_of
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing.conformance.cases import Cases

BUILT_INS = [name for name in uo.list_ops() if "::" not in name]
DIFFERENTIABLE = [name for name in BUILT_INS if gradient.has_gradient(definition_of(name))]


def first_sample(name, convert, dtype="float32", **sizes):
    """The values of the op's first sample, with each tensor passed through `convert`."""
    op = definition_of(name)
    cases = cases_of(op, dtype, sizes) or Cases(op).good(dtype)
    return op.map_tensors(cases[0].values, convert)
