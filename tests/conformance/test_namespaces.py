"""Every framework's `xp` agrees with array-api-strict, eager and in graphs, with its gradients."""

import functools
import re

import numpy as np
import pytest
from scipy import special
from support.frameworks import Framework
from support.xp_cases import DIFFERENTIABLE, GROUPS, STRICT, as_numpy, disagreement

import unified_ops as uo
from unified_ops.adapters.common import facade
from unified_ops.core.plugins.registry import definition_of
from unified_ops.core.shapes.dims import UNKNOWN, Unknown
from unified_ops.core.source import define_function
from unified_ops.core.xp import subset

GRAPH = pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])


def define(name, group, expected):
    """An op whose reference gives the group's expressions, each in the dtype that is expected."""

    def inference(arrays):
        is_static = not any(isinstance(dim, Unknown) for x in arrays for dim in x.shape)
        shapes = (y.shape if is_static else [UNKNOWN] * y.ndim for y in expected)
        return [uo.TensorSpec(s, y.dtype.name) for s, y in zip(shapes, expected, strict=True)]

    def reference(xp, arrays):
        found = group.evaluate(xp, arrays)
        for text, y, wanted in zip(group.expressions, found, expected, strict=True):
            assert y.dtype == getattr(xp, wanted.dtype.name), text
        return found

    op = uo.op(f"xp::{name}(Tensor[] arrays) -> Tensor[]")(inference)
    op.reference(reference)
    uo.register(op)
    return definition_of(op)


@functools.cache
def op_of(name):
    return define(f"group_{name}", GROUPS[name], GROUPS[name].expected())


def tensors(framework, arrays):
    return [framework.tensor(x, x.dtype.name) for x in arrays]


def assert_agree(framework, group, found):
    arrays = (framework.array(y).astype(framework.harness.dtype(y).name) for y in found)
    triples = zip(group.expressions, arrays, group.expected(), strict=True)
    wrong = {text: disagreement(y, wanted) for text, y, wanted in triples}
    assert {text: why for text, why in wrong.items() if why} == {}


@pytest.mark.parametrize("name", GROUPS)
def test_values(framework_or_numpy, name):
    framework = framework_or_numpy
    (found,) = framework.call(op_of(name), tensors(framework, GROUPS[name].arrays.values()))
    assert_agree(framework, GROUPS[name], found)


@pytest.mark.parametrize("name", GROUPS)
def test_values_in_graphs(framework, name):
    given = tensors(framework, GROUPS[name].arrays.values())
    (found,) = framework.call(op_of(name), given, graph=True)
    assert_agree(framework, GROUPS[name], found)


def with_dynamic_shapes(function, given):
    """Call `function` in a MindSpore graph that knows none of the dimensions."""
    import mindspore

    names = ", ".join(f"t{index}" for index in range(len(given)))
    source = f"""
class Cell(Base):
    @jit
    def construct(self, {names}):
        return function([{names}])
"""
    scope = {"Base": mindspore.nn.Cell, "jit": mindspore.jit, "function": function}
    cell = define_function(source, "Cell", scope)()
    cell.set_inputs(
        *(mindspore.Tensor(shape=[None] * x.ndim, dtype=x.dtype) if x.ndim else x for x in given)
    )
    return cell(*given)


@pytest.mark.parametrize("name", ["slices", "loose", "moves", "sums", "scalars", "empty"])
def test_values_in_mindspore_graphs_with_dynamic_shapes(name):
    framework, op = Framework("mindspore"), op_of(name)
    function = facade.function_of("mindspore", op)
    found = with_dynamic_shapes(function, tensors(framework, GROUPS[name].arrays.values()))
    assert_agree(framework, GROUPS[name], found)


def _in_a_dynamic_graph(text, values):
    framework = Framework("mindspore")
    source = f"def call(arrays):\n    return function(arrays[0], {text!r})"
    scope = {"function": facade.function_of("mindspore", definition_of(formula))}
    call = define_function(source, "call", scope)
    return framework.array(with_dynamic_shapes(call, [framework.tensor(values)])).tolist()


def test_a_branch_on_a_dynamic_dimension_is_taken_when_the_graph_runs():
    text = "x * max(x.shape[0], 2)"
    assert _in_a_dynamic_graph(text, [1]) == [2]
    assert _in_a_dynamic_graph(text, [1, 2, 3]) == [3, 6, 9]


def test_a_loop_on_a_dynamic_dimension_is_refused():
    with pytest.raises(Exception, match="xp::formula: a Python number is needed"):
        _in_a_dynamic_graph("sum(x for _ in range(x.shape[0]))", [1, 2])


class Differences:
    """A weighted sum of a group's results, and its slopes by array-api-strict."""

    def __init__(self, group):
        self.group, self.arrays = group, list(group.arrays.values())
        rng = np.random.default_rng(0)
        self.weights = [rng.uniform(1, 2, y.shape) for y in group.expected()]
        self.directions = [rng.uniform(1, 2, x.shape) for x in self.arrays]

    def loss(self, step):
        moved = [x + step * v for x, v in zip(self.arrays, self.directions, strict=True)]
        return dot(self.group.expected(moved), self.weights)


def dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


@functools.cache
def smooth(name):
    """The group as an op of its floats alone, with its differences."""
    group = DIFFERENTIABLE[name].with_constant_integers()
    return define(f"smooth_{name}", group, group.expected()), Differences(group)


@GRAPH
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients(framework, name, graph):
    op, differences = smooth(name)
    given, weights = (tensors(framework, x) for x in (differences.arrays, differences.weights))
    (found,) = framework.harness.gradients(op, [given], [0], [weights], graph=graph)
    slope = (differences.loss(1e-6) - differences.loss(-1e-6)) / 2e-6
    assert dot(map(framework.array, found), differences.directions) == pytest.approx(slope, 1e-7)


@pytest.mark.parametrize("name", ["sums", "curves"])
def test_second_gradients(framework, name):
    op, differences = smooth(name)
    given, weights, directions = (
        tensors(framework, each)
        for each in (differences.arrays, differences.weights, differences.directions)
    )
    found, _ = framework.harness.second_gradients(op, [given], [0], [weights], [directions])
    curve = (differences.loss(1e-4) - 2 * differences.loss(0) + differences.loss(-1e-4)) / 1e-8
    assert dot(map(framework.array, found), differences.directions) == pytest.approx(curve, 1e-5)


@uo.op("xp::formula(Tensor x, str text) -> Tensor")
def formula(x):
    return x


@formula.reference
def _(xp, x, text):
    return eval(text, {"xp": xp, "x": x, "np": np})


uo.register(formula)

# By hand, at 0, 0, 1e-8 and 2. A tie shares the gradient, and a kink has none on its flat side.
EDGES = {
    "xp.abs(x) + xp.sign(x) + xp.round(x) + x // 3 + x**0": [0, 0, 1, 1],
    "xp.maximum(x, 0.0) + 4 * xp.minimum(2.0, x)": [4.5, 4.5, 5, 3],
    "xp.min(x) + 8 * xp.clip(x, 0, 1)": [10, 10, 8, 0],
    "xp.expm1(x) + xp.log1p(x) + x**2": [2, 2, 2 + 2e-8, np.e**2 + 1 / 3 + 4],
    "x % -2.0 + x / (x + 1)": [2, 2, 2 - 2e-8, 1 + 1 / 9],
}


@GRAPH
def test_gradients_at_ties_and_kinks(framework, graph):
    x, ones = (framework.tensor(each, "float64") for each in ([0, 0, 1e-8, 2], [1] * 4))
    for text, expected in EDGES.items():
        (found,) = framework.gradients(formula, (x, text), [0], [ones], graph=graph)
        np.testing.assert_allclose(found, expected, rtol=1e-12, err_msg=text)


# What the standard leaves open has one answer too. By hand, for 1, -2 and 3.
OPEN = {
    "xp.where(x > 0, 1, 0.5)": [1, 0.5, 1],
    "xp.astype(x, xp.int32) / 2 + (x > 0)": [1.5, -1, 2.5],
    "xp.astype(x, xp.int8) * 0.5": [0.5, -1, 1.5],
    "xp.astype(x > 0, xp.uint8) > -1": [1, 1, 1],
    "xp.astype(x, xp.int64) ** xp.asarray(-1)": [1, 0, 0],
    "xp.sum(x > 0) + xp.sqrt(xp.full(3, 4))": [4, 4, 4],
}


def test_what_the_standard_leaves_open(framework_or_numpy):
    framework = framework_or_numpy
    for text, expected in OPEN.items():
        (found,) = framework.call(formula, framework.tensor([1, -2, 3]), text)
        assert framework.array(found).tolist() == expected, text


@pytest.mark.parametrize(
    "text",
    [
        "xp.take(x, xp.asarray([0, 1, -4]))",
        "xp.take_along_axis(x, xp.asarray([0, 1, 3]))",
        "xp.scatter(x, xp.asarray([-4]), 0.0)",
    ],
)
def test_an_index_beyond_the_array_is_an_error(framework_or_numpy, text):
    framework = framework_or_numpy
    with pytest.raises(Exception, match=r"(?i)ind(ex|ices)"):
        framework.array(*framework.call(formula, framework.tensor([1, -2, 3]), text))


REFUSED = {
    "x + x[:2]": "the shapes (3,) and (2,) do not broadcast",
    "x[3]": "the index 3 is out of range",
    "x[x > 0]": "no mask as an index",
    "xp.sum(x, axis=1)": "the axis 1 is out of range",
    "xp.max(x[:0])": "has no max",
    "xp.reshape(x, (2, -1))": "cannot take the shape (2, -1)",
    "xp.astype(x, xp.int8) + 300": "300",
    "~x": "takes integers, got float32",
}


def test_bad_use_is_refused_by_name(framework_or_numpy):
    for text, message in REFUSED.items():
        with pytest.raises(uo.UnifiedOpsError, match=f"xp::formula: .*{re.escape(message)}"):
            framework_or_numpy.call(formula, framework_or_numpy.tensor([1, -2, 3]), text)


@GRAPH
def test_mindspore_refuses_a_remainder_that_it_cannot_get_right(graph):
    framework = Framework("mindspore")
    with pytest.raises(RuntimeError, match=r"xp::formula: .*no exact a % b"):
        (found,) = framework.call(formula, framework.tensor([1e30]), "x % 0.1", graph=graph)
        framework.array(found)


@pytest.mark.parametrize(
    ("name", "text"),
    [("numpy", "np.cumsum(x).round()"), ("torch", "__import__('torch').cumsum(x, 0).clone()")],
)
def test_a_reference_for_one_framework_may_use_its_own_functions(name, text):
    framework = Framework(name)
    (found,) = framework.call(formula, framework.tensor([1, -2, 3]), text)
    assert framework.array(found).tolist() == [1, -1, 2]


@uo.op("xp::in_backward(Tensor x, str name) -> Tensor")
def in_backward(x):
    return x


@in_backward.reference
def _(xp, x):
    return x


def in_backward_formula(xp, x, name):
    arguments = {"clip": (x, 0.5, 2.0), "maximum": (x, x), "minimum": (x, x), "pow": (x, x)}
    return xp.astype(getattr(xp, name)(*arguments.get(name, (x,))), x.dtype)


in_backward.backward(in_backward_formula)
uo.register(in_backward)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_backward_may_use_the_functions_in_half_precision(framework, dtype):
    """Unlike a reference, a backward gets its tensors as they are."""
    x = [0.25, 0.5, 2.75]
    tensor, ones = framework.tensor(x, dtype), framework.tensor([1, 1, 1], dtype)
    for name in subset.FUNCTIONS["Element-wise"]:
        if name != "where" and not name.startswith("logical"):
            (found,) = framework.gradients(in_backward, (tensor, name), [0], [ones])
            expected = as_numpy(in_backward_formula(STRICT, STRICT.asarray(x), name))
            np.testing.assert_allclose(found, expected, rtol=0.02, err_msg=name)


def test_every_function_is_covered():
    text = " ".join(each for group in GROUPS.values() for each in group.expressions)
    uncovered = set(subset.function_names()) - set(re.findall(r"xp\.(\w+)", text))
    assert uncovered == {"nonzero", "random_uniform"}  # tests/adapters/test_forms.py has those.


def test_what_the_oracle_adds_to_numpy():
    from unified_ops.adapters.numpy.xp import xp

    x = np.array([1.0, 3.0, 1.0, -2.0])
    np.testing.assert_allclose(xp.erf(x), special.erf(x))
    assert xp.argsort(x, descending=True).tolist() == [1, 0, 2, 3]
    assert xp.scatter(x, np.array([0, 0]), np.array([5, 6]), accumulate=True)[0] == 12
