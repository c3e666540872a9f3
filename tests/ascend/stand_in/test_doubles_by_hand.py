"""The doubles that torch_npu does not reach, the doubles' limits, and how they are found."""

import numpy as np
import pytest

from unified_ops.testing.simulator import Descriptor, calls, operators
from unified_ops.testing.simulator.declaration import RefusalError, ViolationError

DOUBLES = {each.name: each for each in operators.libraries("single", ())["libopapi.so"]}


def f(*values):
    return np.float32(values)


def i(*values):
    return np.int64(values)


def describe(value):
    if isinstance(value, list):
        return [describe(each) for each in value]
    if not isinstance(value, np.ndarray):
        return value
    strides = tuple(each // value.itemsize for each in value.strides)
    return Descriptor(
        value.shape, strides, 0, value.dtype.name, 2, (value.size,), value.ctypes.data, True
    )


def call(name, *values):
    double = DOUBLES[f"aclnn{name}"]
    arguments = {p.name: describe(v) for p, v in zip(double.parameters, values, strict=True)}
    calls.check(double, arguments)
    calls.run(double, arguments)


X = f([1, 2, 3], [4, 5, 6])
A, B = [f(1, 2), f(3)], [f(2, 4), f(1)]
# The name, the inputs, and the result.
RESULTS = [
    ("Expand", (f([1], [2]), [-1, 2]), f([1, 1], [2, 2])),
    ("Permute", (X, [1, 0]), f([1, 4], [2, 5], [3, 6])),
    ("Slice", (X, 1, 0, 9, 2), f([1, 3], [4, 6])),
    ("SliceV2", (X, [1, 1], [3, 2], [1, 0], [1, 1]), f([5, 6])),
    ("StridedSlice", (X, [1, 0], [2, 0], [1, -1], 2, 2, 0, 0, 1), f(6, 5, 4)),
    ("StridedSlice", (X, [0, 0, 2], [0, 0, 3], [1, 1, 1], 0, 0, 1, 2, 0), f([[3]], [[6]])),
    ("SplitWithSize", (X, [1, 2], 1), [f([1], [4]), f([2, 3], [5, 6])]),
    ("SplitTensor", (X, 2, -1), [f([1, 2], [4, 5]), f([3], [6])]),
    ("GatherV2", (X, 1, i([2], [0])), f([[3], [1]], [[6], [4]])),
    ("GatherNd", (X, i([1, 0], [0, -1]), True), f(4, 3)),
    ("ScatterNd", (X, i([1, 0]), f(9)), f([1, 2, 3], [9, 5, 6])),
    ("MaxV2", (X, [0], True, True), f([4, 5, 6])),
    ("MaxV2", (X, [], False, True), X),
    ("MeanV2", (X, [], True, False), f([3.5])),
    ("Norm", (f([3, -4]), 2.0, [1], False), f(5)),
    ("Sum", ([X, f(1, 0, -1)],), f([2, 2, 2], [5, 5, 5])),
    ("Cumprod", (X, 1, "float32"), f([1, 2, 6], [4, 20, 120])),
    ("CumsumV2", (X, 1, True, True), f([5, 3, 0], [11, 6, 0])),
    ("CumsumV2", (X, 0, False, False), f([1, 2, 3], [5, 7, 9])),
    ("Argsort", (f(2, 7, 2), 0, True), i(1, 0, 2)),
    ("Square", (i(-3, 2),), i(9, 4)),
    ("IsInf", (f(-np.inf, np.nan),), np.array([True, False])),
    ("ForeachAddList", (A, B, f(2)), [f(5, 10), f(5)]),
    ("ForeachSubScalar", (A, f(2)), [f(-1, 0), f(1)]),
    ("ForeachAddcmulScalarList", (A, B, B, f(1, 2)), [f(5, 18), f(5)]),
    ("ForeachAddcdivScalarList", (A, A, B, f(2, 1)), [f(2, 3), f(6)]),
]


@pytest.mark.parametrize(("name", "inputs", "expected"), RESULTS, ids=[r[0] for r in RESULTS])
def test_a_result(name, inputs, expected):
    is_list = isinstance(expected, list)
    found = [np.zeros_like(each) for each in expected] if is_list else np.zeros_like(expected)
    call(name, *inputs, found)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", ["Normal", "Uniform", "Random"])
def test_a_captured_draw_is_the_one_at_the_sum_of_its_offsets(name):
    eager, captured, later = np.zeros((3, 16), np.float32)
    call(f"Inplace{name}", eager, 1, 9, 7, 12)
    call(f"Inplace{name}Tensor", captured, 1, 9, i(7), i(8), 4)
    call(f"Inplace{name}Tensor", later, 1, 9, i(7), i(12), 4)
    assert eager.tolist() == captured.tolist() != later.tolist()


REFUSALS = [
    ("Sub", (X, f(1, 2), 1, X + 0), "do not broadcast"),
    ("InplaceSub", (f(1, 2, 3), X, 1), r"selfRef has shape \(3,\), but must have \(2, 3\)"),
    ("Add", (i(1), i(1), 0.5, i(0)), "alpha is 0.5, which does not cast to int64"),
    ("Sqrt", (i(4), i(0)), "out is int64, but must be float32"),
    ("Cat", ([X, X], 0, X + 0), r"must have \(4, 3\)"),
    ("Amax", (X, [2], False, f(0, 0)), "dim 2 is out of range"),
    ("Mm", (X, X, X + 0, 0), "have no product"),
    ("Topk", (X, 4, 1, True, True, X + 0, i(0)), "k is 4"),
    ("ForeachSqrt", (A, B[:1]), "out has 1 members, and not 2"),
    ("Embedding", (X, i(2), f([0, 0, 0])), "an index is out of range"),
]


@pytest.mark.parametrize(("name", "values", "reason"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_a_refusal(name, values, reason):
    with pytest.raises(RefusalError, match=reason):
        call(name, *values)


def test_an_output_may_be_its_input_only_where_cann_allows_it():
    x = f(1, 4, 9)
    call("Sqrt", x, x)
    assert x.tolist() == [1, 2, 3]
    for name, *values in [("Sqrt", x[:2], x[1:]), ("Flip", x, [0], x)]:
        with pytest.raises(ViolationError, match="the output out overlaps self"):
            call(name, *values)


def test_a_fused_operator_asks_for_as_much_workspace_as_in_cann():
    assert DOUBLES["aclnnRmsNorm"].workspace >= 16 << 20


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    monkeypatch.setattr(operators, "__path__", [*operators.__path__, str(tmp_path)])

    def add(module, name):
        (tmp_path / f"{module}.py").write_text(
            f"from ._rules import builtin\nLIBRARY = 'libopapi_cv.so'\n"
            f"table = [builtin({name!r}, 'T out!')(print)]\n"
        )

    return add


def test_a_new_module_is_found_and_names_its_library(add_module):
    add_module("pictures", "aclnnBlur")
    assert [each.name for each in operators.libraries("split", ())["libopapi_cv.so"]] == [
        "aclnnBlur"
    ]


def test_a_name_declared_twice_is_refused(add_module):
    add_module("again", "aclnnAbs")
    with pytest.raises(ValueError, match=r"aclnnAbs is declared twice, in \S+again and \S+unary"):
        operators.libraries("single", ())
