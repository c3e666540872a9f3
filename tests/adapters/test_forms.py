"""Each form of definition gives what its own framework's ops would, in every framework."""

import numpy as np
import pytest
from support import FRAMEWORKS, forms
from support.frameworks import Framework, normal

import unified_ops as uo
from unified_ops.core.errors import UnifiedOpsWarning
from unified_ops.testing import check_op

forms.register()
X = np.float32([[1, -2, 3], [-4, 5, 6]])
MODES = pytest.mark.parametrize(
    ("name", "graph"),
    [("numpy", False), *((name, graph) for name in FRAMEWORKS for graph in (False, True))],
)


def arrays(framework, tensors):
    return [framework.array(each).tolist() for each in tensors]


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("op", forms.CONFORMING, ids=lambda op: op.name)
def test_the_kit_passes_it(op, name):
    check_op(op, frameworks=["numpy", name] if name == FRAMEWORKS[0] else [name])


@MODES
@pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["kernel", "reference"])
def test_sizes_and_numbers_that_depend_on_the_data(name, graph, dtype):
    f = Framework(name)
    found = f.call("forms::positives", f.tensor(X, dtype), graph=graph)
    assert arrays(f, found) == [[1, 3, 5, 6], [[0, 0, 1, 1], [0, 2, 1, 2]]]
    _, *numbers = f.call("forms::summary", f.tensor(X, dtype), graph=graph)
    assert numbers == [2, 4, 9.0, True]


@MODES
def test_a_number_stands_for_an_operand(name, graph):
    f = Framework(name)
    for op, values, dtype, expected in [
        ("mul", (f.tensor([1, 2]), 2), "float32", [2, 4]),
        ("add", (0.5, f.tensor([1, 2], "int32")), "float32", [1.5, 2.5]),
        ("mul", (f.tensor([1, 2], "int32"), 3), "int32", [3, 6]),
        # float16 cannot hold the number, though it holds the result.
        ("mul", (f.tensor([2**-10], "float16"), 2.0**20), "float16", [1024]),
        ("add_", (f.tensor([1, 2]), 1), "float32", [2, 3]),
    ]:
        (y,) = f.call(op, *values, graph=graph)
        assert (f.harness.dtype(y), f.array(y).tolist()) == (dtype, expected)


def test_a_number_that_cannot_be_an_operand_is_refused(framework_or_numpy):
    f = framework_or_numpy
    with pytest.raises(ValueError, match="mul: 'y' is 300, beyond the range of int8"):
        f.ops.mul(f.tensor([1], "int8"), 300)
    with pytest.raises(ValueError, match=r"add_: 'y' is 100000\.0, beyond the range of float16"):
        f.ops.add_(f.tensor([1], "float16"), 1e5)
    with pytest.raises(TypeError, match="mul: 'x' must be a tensor"):
        f.ops.mul(2, 3)
    with pytest.raises(TypeError, match="rms_norm: 'gamma' must be a tensor"):
        f.ops.rms_norm(f.tensor([1]), 2)


@MODES
def test_tensors_stand_for_lengths_and_a_rate(name, graph):
    f = Framework(name)
    given = f.tensor(X), f.tensor([1, 2], "int32"), f.tensor(2)
    assert arrays(f, f.call("forms::keep_first", *given, graph=graph)) == [[[2, 0, 0], [-8, 10, 0]]]


def test_a_tensor_that_cannot_stand_for_a_number_is_refused(framework_or_numpy):
    f = framework_or_numpy
    with pytest.raises(TypeError, match=r"keep_first: 'scale' must be float.*float32\[2\]"):
        f.ops.forms.keep_first(f.tensor(X), [1, 2], f.tensor([1, 2]))
    with pytest.raises(TypeError, match=r"keep_first: 'lengths' must be SymInt.*float32\[2\]"):
        f.ops.forms.keep_first(f.tensor(X), f.tensor([1, 2]))


@MODES
def test_a_dtype_stands_for_an_int(name, graph):
    f = Framework(name)
    (y,) = f.call("forms::cast", f.tensor(X), f.tensor([0], "int32").dtype, graph=graph)
    assert (f.harness.dtype(y), f.array(y).tolist()) == ("int32", X.tolist())


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_gradient_is_optional(framework, graph):
    f = framework
    for has_gradient, expected in ((True, 13), (False, 3)):

        @uo.op(f"forms::joined_{f.name}_{graph}_{has_gradient}(Tensor x) -> Tensor")
        def joined(x):
            return x

        @joined.reference
        def _(xp, x, has_gradient=has_gradient):
            y, total = xp.ops.with_total(x, has_gradient)
            return y + 5 * total

        uo.register(joined)
        (gradient,) = f.gradients(joined, [f.tensor([1, 2])], [0], [f.tensor([1, 1])], graph)
        assert gradient.tolist() == [expected, expected]


def test_a_kernel_in_python_gets_its_own_frameworks_tensors_unwidened(framework_or_numpy):
    f = framework_or_numpy
    x = f.tensor([1, 2], "float16")
    forms.PYTHON_CALLS.clear()
    assert f.array(f.ops.forms.tripled(x)).tolist() == [3, 6]
    assert [(f.name, x.dtype)] == forms.PYTHON_CALLS


def test_other_frameworks_go_on_to_the_next_kernel():
    kernels = [uo.Python(lambda x: -x, framework="paddle"), uo.Prebuilt("abs")]
    uo.register(uo.op("forms::by_framework(Tensor x) -> Tensor", cpu=kernels)(lambda x: x))
    uo.register(uo.op("forms::only_paddle(Tensor x) -> Tensor", cpu=kernels[0])(lambda x: x))
    for name in ("numpy", *FRAMEWORKS):
        f = Framework(name)
        y = f.ops.forms.by_framework(f.tensor([1, -2]))
        assert f.array(y).tolist() == ([-1, 2] if name == "paddle" else [1, 2])
        if name != "paddle":
            with pytest.raises(NotImplementedError, match=r"only_paddle: .* serves only paddle"):
                f.ops.forms.only_paddle(f.tensor([1]))


def test_a_wrong_result_of_a_kernel_in_python_is_refused():
    kernel = uo.Python(lambda x: x[:1], framework="numpy")
    uo.register(uo.op("forms::too_short(Tensor x) -> Tensor", cpu=kernel)(lambda x: x))
    with pytest.raises(RuntimeError, match=r"too_short: .* gave float32\[1, 3\] for 'out'"):
        uo.numpy.forms.too_short(X)


def test_a_kernel_for_a_shorter_schema_serves_the_calls_that_it_can():
    assert uo.numpy.forms.grown(X[0]).tolist() == [1002, 996, 1006]
    with pytest.warns(UnifiedOpsWarning, match="it was made before the op had 'shift'"):
        assert uo.numpy.forms.grown(X[0], shift=1.0).tolist() == [3, -3, 7]
    assert uo.numpy.forms.grown(X[0], 1.0, 0.0).tolist() == [1001, 998, 1003]


def test_the_reference_never_stands_in_for_a_kernel_with_an_effect():
    op = uo.op("forms::together(Tensor x) -> Tensor", cpu=uo.Prebuilt("silu"), effect=True)(
        lambda x: x
    )
    op.reference(lambda xp, x: x)
    uo.register(op)
    with pytest.raises(NotImplementedError, match=r"together: .*not int32.*has an effect"):
        uo.numpy.forms.together(X.astype("int32"))


def test_a_generator_that_is_handed_on_twice_gives_other_numbers(framework_or_numpy):
    f = framework_or_numpy
    a, b = (f.array(y) != 0 for y in f.ops.forms.twice_dropped(f.tensor(np.ones(4000))))
    assert abs((a == b).mean() - 0.5) < 0.05


def test_a_reference_cannot_draw_without_the_ops_generator(framework_or_numpy):
    f = framework_or_numpy
    op = uo.op(f"forms::hidden_draw_{f.name}(Tensor x) -> Tensor")(lambda x: x)
    op.reference(lambda xp, x: xp.ops.dropout(x)[0])
    uo.register(op)
    with pytest.raises(TypeError, match=r"hidden_draw.*the op's own Generator argument, got None"):
        f.call(op, f.tensor(X))


def test_short_names_lead_to_the_plugins_own_ops(framework_or_numpy):
    f = framework_or_numpy

    def define(name, reference):
        op = uo.op(f"own_{f.name}::{name}(Tensor x) -> Tensor")(lambda x: x)
        op.reference(reference)
        return uo.register(op)

    define("helper", lambda xp, x: x + 10)
    define("masked_select", lambda xp, x: x + 100)  # A built-in of this name came later.
    define("abs", lambda xp, x: x * 0)  # Released plugins mean the built-in by this name.
    outer = define("outer", lambda xp, x: xp.ops.masked_select(xp.ops.helper(xp.ops.abs(x))))
    assert arrays(f, f.call(outer, f.tensor([-1]))) == [[111]]


@pytest.mark.parametrize("symbol", ["forgets_to_shrink", "grows"])
def test_a_kernel_that_gives_no_fitting_size_is_refused(symbol):
    @uo.op(f"forms::{symbol}(Tensor x) -> Tensor", cpu=forms.kernel(symbol))
    def op(x):
        return uo.TensorSpec((uo.at_most(x.numel),), x.dtype)

    uo.register(op)
    with pytest.raises(RuntimeError, match=rf"{symbol}: the kernel (did not give|gave .* 7, but)"):
        getattr(uo.numpy.forms, symbol)(normal(6))
