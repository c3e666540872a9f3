"""A user can see what ran: in a trace, a warning, an error and a traceback."""

import itertools
import re
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import unified_ops as uo
from unified_ops.core.definition.kernel import Declined
from unified_ops.kernels.runtime.native import native

_serial = itertools.count()


class Picky(uo.Prebuilt):
    """The kernel of `abs`, which declines some shapes as a kernel on a device may."""

    def prepare(self, request):
        (x,) = request.values
        if x.ndim > 1:
            raise Declined("it takes only vectors", expected=False)
        if x.shape[0] > 4:
            raise Declined(f"{x.shape[0]} elements are too many", expected=False)
        return super().prepare(request)


def define(framework, **options):
    name = f"magnitude_{next(_serial)}"
    op = uo.op(f"seen::{name}(Tensor x) -> Tensor", **options)(lambda x: x)
    op.reference(lambda xp, x: xp.abs(x))
    uo.register(op)
    return op.name, getattr(framework.ops.seen, name)


def summary(calls):
    return [(each.op, each.kernel, each.reason) for each in calls]


def test_a_trace_has_one_record_for_each_call(framework_or_numpy):
    framework = framework_or_numpy
    x, ops = framework.tensor([1, -2]), framework.ops
    ops.silu(x)  # From here on its plan is cached.
    with uo.trace() as calls:
        ops.silu(x), ops.silu(x), ops.add_(x, x), ops.mul(x, 2)
        ops.masked_select(x, x > 0), ops.dropout(x)
    ops.silu(x)
    assert [each.op for each in calls] == [
        "silu",
        "silu",
        "add_",
        "mul",
        "masked_select",
        "dropout",
    ]
    assert {(each.framework, each.device, each.reason) for each in calls} == {
        (framework.name, "cpu", None)
    }
    assert calls[0].kernel == "Prebuilt('silu')" and all(each.kernel for each in calls)


def test_a_trace_sees_the_backward(framework):
    x = framework.tensor([[1, -2]])
    with uo.trace() as calls:
        framework.gradients("silu", (x,), [0], [x])
    assert [each.op for each in calls] == ["silu", "silu_backward"]


def test_a_trace_says_why_the_reference_ran(framework_or_numpy):
    framework, x = framework_or_numpy, framework_or_numpy.tensor([1, -2])
    kernels = {
        "the op has no kernel for cpu": None,
        "Prebuilt('abs') declined: its when= is false": uo.Prebuilt("abs", when=lambda: False),
        "Python(<lambda>) serves only other": uo.Python(lambda x: x, framework="other"),
    }
    for reason, kernel in kernels.items():
        name, function = define(framework, cpu=kernel)
        with uo.trace() as calls:
            function(x), function(x)
        assert summary(calls) == [(name, None, reason)] * 2


def test_a_trace_sees_the_reference_behind_a_forward_mode_gradient():
    with uo.trace() as calls:
        torch.func.jvp(uo.torch.silu, (torch.ones(2),), (torch.ones(2),))
    assert calls[0].kernel is None and "forward-mode" in calls[0].reason


def test_a_trace_names_a_kernel_in_python(framework):
    def magnitude(x):
        return x.abs()

    kernels = [uo.Python(magnitude, framework=framework.name), uo.Prebuilt("abs")]
    name, function = define(framework, cpu=kernels)
    with uo.trace() as calls:
        function(framework.tensor([1, -2]))
    assert summary(calls) == [(name, "Python(magnitude)", None)]


def test_traces_nest_see_other_threads_and_end_with_an_error(framework_or_numpy):
    ops, x = framework_or_numpy.ops, framework_or_numpy.tensor([1, -2])
    with pytest.raises(ValueError, match="stop"), uo.trace() as outer:
        ops.abs(x)
        with uo.trace() as inner, ThreadPoolExecutor(1) as pool:
            pool.submit(ops.sign, x).result()
        framework_or_numpy.array(ops.silu(x))  # This waits for MindSpore's queued calls.
        raise ValueError("stop")
    native.forget_plans()
    framework_or_numpy.array(ops.gelu(x))
    assert [each.op for each in outer] == ["abs", "sign", "silu"]
    assert [each.op for each in inner] == ["sign"]
    assert native.cached_plans() == 1, "once no trace is open, calls use the cache again"


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_strict_mode_refuses_a_fallback_with_its_reason(framework, graph, monkeypatch):
    name, _ = define(framework, cpu=uo.Prebuilt("abs", when=lambda x: x.shape[0] < 3))
    only_maths, _ = define(framework)
    short, long = framework.tensor([1, -2]), framework.tensor([1, -2, 3])
    if not graph:
        framework.call(name, long)  # Its plan is now cached.
    monkeypatch.setenv("UNIFIED_OPS_STRICT", "1")
    with pytest.raises(Exception, match=f"{name}: .*when= is false.*UNIFIED_OPS_STRICT"):
        framework.array(framework.call(name, long, graph=graph)[0])
    for each in name, only_maths:
        assert framework.array(framework.call(each, short, graph=graph)[0]).tolist() == [1, 2]


def test_a_fallback_warns_once_for_each_reason_at_the_users_line(framework_or_numpy):
    framework = framework_or_numpy
    _, function = define(framework, cpu=Picky("abs"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for values in [1], [1] * 5, [1] * 6, [[1]], [[1, 2]], [1] * 7:
            function(framework.tensor(values))
    caught = [each for each in caught if "seen::" in str(each.message)]
    reasons = [str(each.message).split("declined: ")[1].split(".")[0] for each in caught]
    assert reasons == ["5 elements are too many", "it takes only vectors"]
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize("module", ["core", "kernels.custom", "ops"])
def test_a_users_module_may_be_named_like_one_of_ours(framework_or_numpy, module):
    _, function = define(framework_or_numpy, cpu=Picky("abs"))
    scope = {"__name__": module, "function": function, "x": framework_or_numpy.tensor([[1]])}
    with pytest.warns(UserWarning, match="only vectors") as caught:
        exec(compile("function(x)", "users_file.py", "exec"), scope)
    assert [each.filename for each in caught if "seen::" in str(each.message)] == ["users_file.py"]


@pytest.mark.parametrize(
    ("dtypes", "message"),
    [
        (("float32", "float16"), "'gamma' has dtype float16, but must be float32 like 'x'."),
        (("float16", "float64"), "but must be float16 like 'x', or else float32."),
        (("float8_e4m3fn",) * 2, "but must be float16, bfloat16, float32 or float64."),
    ],
)
def test_an_error_lists_the_dtypes_that_would_do(dtypes, message):
    rms_norm = uo.numpy.rms_norm
    with pytest.raises(TypeError, match=re.escape(message)):
        rms_norm(*(np.ones(2, dtype) for dtype in dtypes))


def test_numpy_takes_a_scalar_class_for_a_dtype():
    ones, scale = np.ones((1, 1), np.int8), np.ones(1, np.float32)
    assert uo.numpy.quant_matmul(ones, ones, scale, scale, np.float16).dtype == np.float16
    with pytest.raises(TypeError, match="quant_matmul: 'dtype' must be a dtype, got int 99"):
        uo.numpy.quant_matmul(ones, ones, scale, scale, 99)


def test_a_traceback_names_the_generated_function(framework_or_numpy):
    with pytest.raises(TypeError) as caught:
        framework_or_numpy.ops.rms_norm(framework_or_numpy.tensor([1]), "gamma")
    frame = traceback.extract_tb(caught.tb)[1]
    assert f"generated rms_norm for {framework_or_numpy.name}" in frame.filename and frame.line
