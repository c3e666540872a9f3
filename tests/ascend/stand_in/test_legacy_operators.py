"""`uo.AclOp`: what reaches CANN, what is refused, and the doubles of legacy operators."""

import itertools
import math

import numpy as np
import pytest
import torch
from support import run_python
from support.legacy import OnEveryStack, define, host

import unified_ops as uo

ours = uo.torch
numbers = itertools.count()
HANDLES = [
    ("aclCreateTensorDesc", "aclDestroyTensorDesc"),
    ("aclCreateDataBuffer", "aclDestroyDataBuffer"),
    ("aclopCreateAttr", "aclopDestroyAttr"),
]


class TestOnTheStandIns(OnEveryStack):
    pass


def declared(kernel, arguments="Tensor x", infer=lambda x: x, **options):
    name = f"case{next(numbers)}"
    define(f"{name}({arguments}) -> Tensor", kernel, infer, **options)
    return getattr(ours.legacy, name)


def on_npu(*values):
    return torch.tensor(values).npu()


def alive(simulator):
    simulator.synchronize()
    return [simulator.count(made) - simulator.count(freed) for made, freed in HANDLES]


def test_every_kind_of_attribute_arrives_as_that_kind(simulator, launched):
    simulator.aclop(
        "Attributes",
        "const aclTensor* x, aclTensor* y, bool flag, int64_t count, float rate, float big, "
        "char* mode, aclDataType to, aclBoolArray* mask, aclIntArray* sizes, aclIntArray* none, "
        "aclFloatArray* means, aclIntArray* pads, float number, int64_t absent",
        defaults={"absent": 7},
    )(lambda *given: None)
    attributes = {
        "flag": True,
        "count": -(2**40),
        "rate": 0.25,
        "big": math.inf,
        "mode": 'a "b"\n',
        "mask": [True, False],
        "sizes": (3, 4),
        "none": [],
        "means": [1, 0.5],
        "pads": [[1, 2], [], [3]],
    }

    def node(x, to, number, out):
        return {"x": x}, {**attributes, "to": to, "number": number, "absent": None}, {"y": out}

    call = declared(uo.AclOp("Attributes", node), "Tensor x, ScalarType to, Scalar number")
    call(on_npu(1.0), torch.int8, 3)
    found = {k: v for k, v in launched()[-1].arguments.items() if k not in ("x", "y")}
    assert found == {**attributes, "sizes": [3, 4], "to": "int8", "number": 3.0, "absent": 7}


def test_inputs_come_from_numbers_host_tensors_constants_and_a_generator(simulator, launched):
    seen = []
    inputs = "".join(f"const aclTensor* {name}, " for name in ("rows", "given", "table", "seed"))
    simulator.aclop("Sources", f"{inputs}aclTensor* y")(
        lambda *given: seen.extend(each.tolist() for each in given[:4])
    )

    def node(lengths, generator, out):
        rows, table = host([[1, 2.5], [3, 4]], "float16"), uo.AclOp.constant(np.int8([7, 8]))
        seed = host([generator.seed], "int64")
        return {"rows": rows, "given": lengths, "table": table, "seed": seed}, {}, {"y": out}

    schema = "Tensor x, Tensor lengths, Generator? generator=None"
    call = declared(uo.AclOp("Sources", node), schema, host="lengths")
    lengths = torch.tensor([5.0, 0.0, 6.0])
    call(on_npu(1.0), lengths[::2])
    lengths.zero_()  # The launch is still in the queue.
    given = launched()[-1].arguments
    assert seen[:3] == [[[1, 2.5], [3, 4]], [5, 6], [7, 8]]
    assert [given[name].placement for name in ("rows", "given", "table", "seed")] == [1, 1, 0, 1]
    assert (given["rows"].dtype, given["seed"].shape) == ("float16", (1,))


def test_aclnn_is_taken_where_it_can_be(launched):
    call = declared([uo.Aclnn("aclnnAbs", dtypes=["float16"]), uo.AclOp("Mish")])
    call(on_npu(1.0).half()), call(on_npu(1.0))
    assert [each.name for each in launched()] == ["aclnnAbs", "Mish"]


def test_a_call_that_dtypes_or_when_excludes_goes_to_the_reference(launched):
    with pytest.warns(UserWarning, match="AclOp..Mish.. declined: it takes float32, not float64"):
        assert ours.legacy.mish(on_npu(0.0).double()).tolist() == [0]
    with pytest.raises(NotImplementedError, match="its when= is false"):
        declared(uo.AclOp("Mish", when=lambda x: x.ndim == 2))(on_npu(1.0))
    assert launched() == []


def test_a_sequence_runs_several_operators():
    def calls(x, out):
        middle = uo.AclOp.scratch(x.shape, x.dtype)
        yield "Affine", ({"x": x, "gain": x}, {"shift": 1.0}, {"y": middle})
        yield "Affine", ({"x": middle, "gain": None, "bias": x}, {"shift": 0.0}, {"y": out})

    assert declared(uo.AclOp.sequence(["Affine"], calls))(on_npu(2.0, 3.0)).tolist() == [7, 13]


def test_an_empty_call_can_be_skipped_or_zeroed(launched):
    assert ours.legacy.affine(torch.ones(0, 2).npu(), None, None).shape == (0, 2)
    call = declared(uo.AclOp("Mish", empty="zero"), infer=lambda x: uo.TensorSpec((2,), x.dtype))
    assert call(torch.ones(0).npu()).tolist() == [0, 0]
    assert [each.name for each in launched()] == ["aclnnInplaceFillScalar"]


def test_views_at_odd_addresses_are_read_and_written():
    whole = torch.arange(8.0).npu()
    ours.legacy.accumulate_(whole[1:3], [whole[5:7]])
    assert whole.tolist() == [0, 6, 8, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        (lambda x, out: (x, out), TypeError, "must return three dicts"),
        (lambda x, out: [{"x": x}, {}, {"y": out}], TypeError, "must return three dicts"),
        (lambda x, out: ({"a b": x}, {}, {"y": out}), ValueError, "'a b' cannot name"),
        (lambda x, out: ({"x": [1, 2]}, {}, {"y": out}), TypeError, "'x' takes tensors.*host"),
        (lambda x, out: ({"x": x}, {"a": x}, {"y": out}), TypeError, "attribute 'a' must be"),
        (lambda x, out: ({"x": x}, {"a": ["b"]}, {"y": out}), TypeError, "attribute 'a' must be"),
        (lambda x, out: ({"x": x}, {}, {"y": out, "z": None}), TypeError, "'z' is None.*scratch"),
        (lambda x: ({"x": x}, {}, {"y": x}), ValueError, "'out' is not among the outputs"),
        (lambda out: ({"x": host([[1], []], "int32")}, {}, {"y": out}), ValueError, "differ"),
        (lambda out: ({"x": host(300, "int8")}, {}, {"y": out}), ValueError, "'x' of Mish: 300"),
        (lambda out: ({"x": host([0.5], "int32")}, {}, {"y": out}), ValueError, "0.5 does not fit"),
        (
            lambda x, out: ({"x": uo.AclOp.view(x, (2,), (0,))}, {}, {"y": out}),
            ValueError,
            "'x' has strides",
        ),
    ],
)
def test_a_wrong_declaration_is_refused_by_name(simulator, node, error, message):
    before = alive(simulator)
    with pytest.raises(error, match=rf"legacy::case\d+: .*{message}"):
        declared(uo.AclOp("Mish", node))(on_npu(1.0, 2.0))
    assert alive(simulator) == before


@pytest.mark.parametrize("name", ["aclnnAbs", "Two words", "", None])
def test_a_name_must_be_a_legacy_operators(name):
    with pytest.raises(ValueError, match=r"uo\.AclOp takes a name such as 'FastGelu'"):
        uo.AclOp(name)


def test_a_size_that_depends_on_the_data_is_declined():
    call = declared(uo.AclOp("Mish"), infer=lambda x: uo.TensorSpec((uo.at_most(2),), x.dtype))
    with pytest.raises(NotImplementedError, match="cannot report a result's size"):
        call(on_npu(1.0, 2.0))


@pytest.mark.parametrize(
    "function",
    ["aclCreateDataBuffer", "aclopSetAttrFloat", "aclopCompileAndExecute"],
)
def test_a_failure_names_the_op_and_leaks_nothing(simulator, function):
    x = on_npu(1.0)
    before = alive(simulator)
    simulator.fail(function)
    with pytest.raises(RuntimeError, match="Affine") as caught:
        ours.legacy.affine(x, x, None).tolist()
    assert "legacy::affine" in str(caught.value)
    before[1] += function == "aclCreateDataBuffer"  # The call that failed is counted too.
    assert alive(simulator) == before
    assert ours.legacy.affine(x, x, x).tolist() == [2]


@pytest.mark.parametrize(
    ("inputs", "attributes", "message", "is_violation"),
    [
        (["x", "bias"], {"shift": 1.0}, "bias stands in the place of gain", True),
        (["x"], {"shfit": 1.0}, "it has no attribute shfit", True),
        (["x"], {"shift": 1}, "shift is set as Int, not as Float", False),
        (["x"], {}, "the attribute shift is missing", False),
        (["x", "gain", "bias", "more"], {"shift": 1.0}, "1 too many", False),
    ],
)
def test_a_double_holds_a_call_to_its_prototype(
    simulator, inputs, attributes, message, is_violation
):
    kernel = uo.AclOp("Affine", lambda x, out: (dict.fromkeys(inputs, x), attributes, {"y": out}))
    with pytest.raises(RuntimeError, match=message):
        declared(kernel)(on_npu(1.0)).tolist()
    assert bool(simulator.take_violations()) == is_violation


def test_an_operator_with_no_double_fails_by_name():
    with pytest.raises(RuntimeError, match=r"Unheard is not simulated.*legacy::case"):
        declared(uo.AclOp("Unheard"))(on_npu(1.0)).tolist()


def test_it_is_declined_with_no_cann_and_on_the_950():
    finished = run_python(
        """
        import unified_ops as uo

        print(uo.AclOp("Mish").status(None))
        uo.testing.simulate_ascend(soc="Ascend950PR_9599")
        print(uo.AclOp("Mish").status(None))
        """,
        env={"ASCEND_HOME_PATH": ""},
    )
    without, on_950 = finished.stdout.splitlines()
    assert "libacl_op_compiler.so, which was not found" in without
    assert on_950 == "the Ascend950PR_9599 has no legacy operators"
