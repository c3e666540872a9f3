"""Ops whose kernels are legacy operators, their doubles, and tests that hold on every stack.

Import it once the simulator has started. The first two are torch_npu's ops of the same names.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unified_ops as uo
from support.frameworks import normal

simulator = uo.testing.simulate_ascend()
host = uo.AclOp.host


def define(schema, kernel, infer, **options):
    defined = uo.op(f"legacy::{schema}", ascend=kernel, **options)(infer)
    uo.register(defined)
    return defined


@uo.op("legacy::mish(Tensor x) -> Tensor", ascend=uo.AclOp("Mish", dtypes=["float32"]))
def mish(x):
    return x


@mish.reference
def _(xp, x):
    return x * xp.tanh(xp.log(xp.exp(x) + 1))


uo.register(mish)


@simulator.aclop("Mish", "const aclTensor* x, aclTensor* y")
def _(x, y):
    y[...] = x * np.tanh(np.logaddexp(x, 0))


define(
    "slice(Tensor x, SymInt[] offsets, int[] size) -> Tensor",
    uo.AclOp(
        "Slice",
        lambda x, offsets, size, out: (
            {"x": x, "offsets": host(offsets, "int64"), "size": host(size, "int64")},
            {},
            {"y": out},
        ),
    ),
    lambda x, size: uo.TensorSpec(size, x.dtype),
)


@simulator.aclop(
    "Slice", "const aclTensor* x, const aclTensor* offsets, const aclTensor* size, aclTensor* y"
)
def _(x, offsets, size, y):
    y[...] = x[tuple(map(slice, offsets, offsets + size))]


def one_hot_node(x, axis, depth, on, off, out):
    values = {"on_value": host(on, "float32"), "off_value": host(off, "float32")}
    return (
        {"x": x, "depth": host(depth, "int32", static=True), **values},
        {"axis": axis},
        {"y": out},
    )


define(
    "one_hot(Tensor x, int axis, int depth, Scalar on, Scalar off) -> Tensor",
    uo.AclOp("OneHot", one_hot_node),
    lambda x, depth: uo.TensorSpec((*x.shape, depth), "float32"),
)


@simulator.aclop(
    "OneHot",
    "const aclTensor* x, const aclTensor* depth, const aclTensor* on_value, "
    "const aclTensor* off_value, aclTensor* y, int64_t axis",
)
def _(x, depth, on_value, off_value, y, axis):
    y[...] = np.where(x[..., None] == np.arange(depth), on_value, off_value)


define(
    "affine(Tensor x, Tensor? gain, Tensor? bias, float shift=0.0) -> Tensor",
    [
        uo.Aclnn("aclnnNotInThisCann"),
        uo.AclOp("Affine", formats={"x": "FRACTAL_NZ"}, empty="skip"),
    ],
    lambda x: x,
)


@simulator.aclop(
    "Affine",
    "const aclTensor* x, const aclTensor* gainOptional, const aclTensor* biasOptional, "
    "aclTensor* y, float shift",
    formats={"x": "FRACTAL_NZ"},
)
def _(x, gain, bias, y, shift):
    y[...] = x * (1 if gain is None else gain) + (0 if bias is None else bias) + shift


define(
    "accumulate_(Tensor(a!) total, Tensor[] terms) -> Tensor(a!)",
    uo.AclOp(
        "Accumulate",
        lambda total, terms: (
            {"var": total, "x": terms},
            {"N": len(terms)},
            {"var": total, "spare": uo.AclOp.scratch((1,), "int32")},
        ),
    ),
    lambda total: total,
)


@simulator.aclop(
    "Accumulate",
    "aclTensor* var, const aclTensorList* x, aclTensor* spare, int64_t N",
    inplace=("var",),
)
def _(var, x, spare, count):
    var += sum(x[:count])


define(
    "tiled(Tensor x) -> Tensor",
    uo.AclOp("Identity"),
    lambda x: uo.TensorSpec(x.shape, x.dtype, format="FRACTAL_NZ"),
)


class OnEveryStack:
    """A subclass gives the fixture `npu`, a `Framework`."""

    @pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
    def test_inputs_on_the_host_and_attributes_arrive(self, npu, graph):
        indices = npu.tensor([2, 0], "int32")
        (y,) = npu.call("legacy::one_hot", indices, -1, 3, 5, 0.5, graph=graph)
        assert_array_equal(npu.array(y), [[0.5, 0.5, 5], [5, 0.5, 0.5]])

    @pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
    def test_it_stands_in_for_a_missing_aclnn_function_with_an_absent_input(self, npu, graph):
        x, bias = npu.tensor([1, 2]), npu.tensor([10, 20])
        (y,) = npu.call("legacy::affine", x, None, bias, 0.5, graph=graph)
        assert_array_equal(npu.array(y), [11.5, 22.5])

    def test_it_keeps_its_place_among_other_ops_and_reads_each_calls_numbers(self, npu):
        x, ops = normal(4, 6), npu.ops
        given = npu.tensor(x)
        parts = [ops.abs(ops.legacy.slice(ops.mul(given, given), [i, 1], [1, 4])) for i in range(4)]
        assert_allclose(np.concatenate([npu.array(each) for each in parts]), (x * x)[:, 1:5])

    def test_a_strided_input_is_made_dense(self, npu):
        x = normal(3, 5)
        y = npu.ops.legacy.affine(npu.permuted(npu.tensor(x), (1, 0)), None, None, 1.0)
        assert_allclose(npu.array(y), x.T + 1)

    @pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
    def test_a_list_is_added_to_a_tensor_in_place(self, npu, graph):
        total, terms = npu.tensor([1, 2]), [npu.tensor([10, 20]), npu.tensor([100, 200])]
        (y,) = npu.call("legacy::accumulate_", total, terms, graph=graph)
        assert_array_equal(npu.array(y), [111, 222])
        if not graph:
            assert_array_equal(npu.array(total), [111, 222])

    def test_a_result_and_an_input_may_be_tiled(self, npu):
        x = normal(2, 20)
        y = npu.ops.legacy.affine(npu.ops.legacy.tiled(npu.tensor(x)), None, None, 1.0)
        assert_allclose(npu.array(y), x + 1)
        simulator.synchronize()
        given = next(each for each in simulator.launches if each.name == "Affine").arguments["x"]
        assert (given.origin_format, given.format, given.storage_shape) == (2, 29, (2, 1, 16, 16))

    def test_the_gradient_is_the_references(self, npu):
        x = np.array([-1.0, 0.5])
        (found,) = npu.gradients("legacy::mish", [npu.tensor(x)], [0], [npu.tensor([1, 1])])
        step = [(x + h) * np.tanh(np.logaddexp(x + h, 0)) for h in (1e-6, -1e-6)]
        assert_allclose(found, (step[0] - step[1]) / 2e-6, rtol=1e-4)
