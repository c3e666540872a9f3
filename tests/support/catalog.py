"""The built-in ops, and a typical call of any op."""

import unified_ops as uo
from support import ROOT
from unified_ops.adapters.common import call_values
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.samples import cases_of
from unified_ops.core.plugins.registry import definition_of
from unified_ops.testing.conformance.cases import Cases

BUILT_INS = [name for name in uo.list_ops() if "::" not in name]
# Private ops that take some of the calls of a public op.
DELEGATES = ["attention_with_dropout", "attention_with_lse_gradient"]
# Private ops that the samples of no public op reach, so they are checked by their own samples.
STANDING_ALONE = [*DELEGATES, "philox_uniform"]
DIFFERENTIABLE = [name for name in BUILT_INS if gradient.has_gradient(definition_of(name))]
# Those whose results follow from their inputs, in shapes that follow from the inputs' shapes.
DETERMINED = [name for name in BUILT_INS if name not in ("dropout", "masked_select")]

# An adapter knows no op, so these try its plumbing: broadcasting, a write, an optional tensor with
# a statistic, and indices with two writes.
OF_EACH_FORM = ["add", "add_", "attention", "scatter_kv_cache"]
# A new op is checked by what follows from its definition. By its release it must also stand in the
# tables of outside oracles.
RELEASED = sorted(
    {
        uo.parse_schema(text).name
        for path in (ROOT / "tests/fixtures").glob("v*/schemas.txt")
        for text in path.read_text().splitlines()
    }.intersection(BUILT_INS)
)


def constants_of(name):
    """The places, among the tensors of the op's first sample, of those that get no gradient."""
    op = definition_of(name)
    case = (cases_of(op, "float32", {}) or Cases(op).good("float32"))[0]
    names = [
        op.argument_names[index]
        for index in op.tensor_arguments
        for _ in call_values.flatten([case.values[index]])
    ]
    return {place for place, each in enumerate(names) if each in case.constants}


def first_sample(name, convert, dtype="float32", **sizes):
    """The values of the op's first sample, with each tensor passed through `convert`."""
    op = definition_of(name)
    cases = cases_of(op, dtype, sizes) or Cases(op).good(dtype)
    return op.map_tensors(cases[0].values, convert)
