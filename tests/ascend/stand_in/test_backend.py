"""How the ACLNN backend finds, calls and gives up on an operator."""

import ctypes

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import run_python
from support.frameworks import Framework, normal

import unified_ops as uo
from unified_ops.testing import check_op

ours = uo.torch


def on_npu(*values):
    return torch.tensor(values, dtype=torch.float32).npu()


def define(schema, kernel, reference=None):
    op = uo.op(f"backend::{schema}", ascend=kernel)(lambda x: x)
    if reference:
        op.reference(reference)
    return uo.register(op)


def test_nothing_synchronises_the_device(simulator):
    x, waits = on_npu(-1, 2), ("aclrtSynchronizeStream", "aclrtSynchronizeDevice", "aclrtMemcpy")
    before = list(map(simulator.count, waits))
    y = ours.add(ours.abs(x), x)
    assert list(map(simulator.count, waits)) == before
    assert not simulator.launches
    assert y.tolist() == [0, 4]


def test_a_launch_never_overtakes_the_ops_before_it():
    x = on_npu(-1, 2)
    for _ in range(20):
        x = -ours.abs(x.clone())
    assert ours.abs(x).tolist() == [1, 2]


def test_it_runs_on_the_current_stream(simulator):
    stream = torch.npu.Stream()
    with torch.npu.stream(stream):
        y = ours.abs(on_npu(-3))
        simulator._devices.synchronize()
        assert simulator.runtime.aclrtSynchronizeStream(None) == 0 and not simulator.launches
        assert simulator.runtime.aclrtSynchronizeStream(stream) == 0 and simulator.launches
        assert y.tolist() == [3]


def test_it_runs_on_its_tensors_device():
    y = ours.abs(torch.tensor([-3.0]).to("npu:1"))
    assert (str(y.device), y.tolist(), torch.npu.current_device()) == ("npu:1", [3], 0)


@pytest.mark.parametrize("name", ["torch", "paddle"])  # MindSpore has one device in a process.
def test_tensors_on_two_devices_are_refused_and_the_next_call_works(name):
    npu = Framework(name, "npu")
    x = npu.tensor([1])
    with pytest.raises(ValueError, match=r"add: 'x' is on .*npu.*'y' is on .*cpu"):
        npu.ops.add(x, x.cpu())
    assert npu.array(npu.ops.add(x, x)).tolist() == [2]


def test_a_strided_input_goes_without_a_copy_and_the_result_is_dense(launched):
    x = torch.tensor(normal(4, 6)).npu()
    y = ours.abs(x.t()[1:])
    given = launched()[-1].arguments["self"]
    assert (given.address, given.offset, tuple(given.strides)) == (x.data_ptr(), 1, (1, 6))
    assert y.is_contiguous()


def test_a_private_format_is_converted_for_a_kernel_that_does_not_take_it():
    x = torch.tensor(normal(20, 40))
    assert torch.equal(ours.abs(torch.npu.npu_format_cast(x.npu(), 29)).cpu(), x.abs())


STEPS = ["aclCreateTensor", "aclCreateScalar", "aclnnAddGetWorkspaceSize", "aclnnAdd"]


@pytest.mark.parametrize("function", STEPS)
def test_a_failure_is_explained_and_leaks_nothing(simulator, npu, function):
    x = npu.tensor([1, 2])
    simulator.fail(function, status=561103, message="EZ9999 it broke")
    status = ".*561103" * function.startswith("aclnn")
    with pytest.raises(Exception, match=f"(?=.*add).*{function}{status}.*EZ9999 it broke"):
        npu.array(npu.ops.add(x, x))
    assert npu.array(npu.ops.add(x, x)).tolist() == [2, 4]


def test_a_vendors_package_is_found_though_it_is_set_up_after_the_import(simulator, npu):
    name = f"aclnnVendorScale{npu.name.title()}"
    op = define(f"scale_in_{npu.name}(Tensor x, float gain, int shift) -> Tensor", uo.Aclnn(name))

    @simulator.operator(name, "const aclTensor* x, double gain, int64_t shift, aclTensor* out")
    def _(x, gain, shift, out):
        out[...] = x * gain + shift

    assert npu.array(npu.call(op.name, npu.tensor([1, 2]), 0.5, 10)[0]).tolist() == [10.5, 11]


def test_every_kind_of_parameter_arrives(simulator):
    seen = []
    declared = (
        "const aclTensor* x, const aclTensor* biasOptional, const aclScalar* fill, "
        "const aclIntArray* dims, const aclFloatArray* gains, const aclBoolArray* flags, "
        "char* mode, aclDataType dtype, float single, int32_t narrow, "
        "const aclTensor* packed, aclTensor* unused, aclTensor* out"
    )

    @simulator.operator("aclnnEveryKind", declared)
    def _(x, *others):
        seen.extend(others[:-2])
        others[-2][...], others[-1][...] = 0, x

    def parameters(x, bias, fill, dims, gains, mode, dtype, packed, out):
        typed, four_bits = uo.Aclnn.typed, uo.Aclnn.relabel(packed, "int4")
        numbers = typed(0.5, "float"), typed(x.shape[0], "int32_t")
        unused = uo.Aclnn.scratch((3,), "float32")
        return (
            x,
            bias,
            fill,
            dims,
            gains,
            [True, False],
            mode,
            dtype,
            *numbers,
            four_bits,
            unused,
            out,
        )

    define(
        "every_kind(Tensor x, Tensor? bias, Scalar fill, int[] dims, float[] gains, str mode, "
        "ScalarType dtype, Tensor packed) -> Tensor",
        uo.Aclnn("aclnnEveryKind", parameters),
    )
    packed = torch.tensor([0x0F21], dtype=torch.int32).npu()
    y = ours.backend.every_kind(on_npu(1, 2), None, 7, [3, -1], [0.25], "é", torch.int8, packed)
    assert y.tolist() == [1, 2]
    assert seen[:-1] == [None, 7, [3, -1], [0.25], [True, False], "é", "int8", 0.5, 2]
    assert seen[-1].tolist() == [1, 2, -1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "kernel", "reason"),
    [
        ("old", uo.Aclnn("aclnnNeg", cann="9.0"), "needs CANN 9.0 or later, and this is 8.5.0"),
        ("dtype", uo.Aclnn("aclnnNeg", dtypes=["float16"]), "takes float16, not float32"),
        ("soc", uo.Aclnn("aclnnNeg", when=lambda device: "310" in device.soc), "when= is false"),
        ("missing", uo.Aclnn("aclnnNowhere"), "neither in CANN's libraries"),
    ],
)
def test_a_kernel_that_declines_leaves_the_reference_to_run_with_one_warning(name, kernel, reason):
    define(f"{name}(Tensor x) -> Tensor", kernel, lambda xp, x: -x)
    with pytest.warns(UserWarning, match=f"backend::{name}: .*{reason}") as caught:
        results = [getattr(ours.backend, name)(on_npu(*[1] * size)) for size in (1, 2)]
    assert len(caught) == 1
    assert [(y.device.type, y.tolist()) for y in results] == [("npu", [-1]), ("npu", [-1, -1])]


def test_the_first_kernel_that_accepts_a_call_gets_it(launched):
    define("second(Tensor x) -> Tensor", [uo.Aclnn("aclnnNowhere"), uo.Aclnn("aclnnNeg")])
    assert ours.backend.second(on_npu(1)).tolist() == [-1]
    assert [each.name for each in launched()] == ["aclnnNeg"]


def test_an_empty_call_reaches_the_function_unless_the_kernel_skips_it(launched):
    define("calls(Tensor x) -> Tensor", uo.Aclnn("aclnnNeg"))
    define("skips(Tensor x) -> Tensor", uo.Aclnn("aclnnAbs", empty="skip"))
    assert ours.backend.calls(on_npu()).shape == ours.backend.skips(on_npu()).shape == (0,)
    assert [each.name for each in launched()] == ["aclnnNeg"]


CHAINED = """
#include <unified_ops/aclnn.h>

void chained(uo::Context& ctx, uo::Tensor x, uo::Tensor out) {
  const uo::aclnn::View magnitude = uo::aclnn::scratch(ctx, x.shape(), x.dtype());
  UO_ACLNN(ctx, aclnnAbs, x, magnitude);
  UO_ACLNN(ctx, aclnnLog, magnitude, out);
}
UO_KERNEL(chained, uo::kStrided);
"""


def test_a_cpp_kernel_chains_calls(npu, tmp_path_factory):
    source = tmp_path_factory.getbasetemp() / "chained.cpp"
    source.write_text(CHAINED)
    op = define(f"chained_in_{npu.name}(Tensor x) -> Tensor", uo.Cpp(source))
    assert_allclose(npu.array(npu.call(op.name, npu.tensor([-np.e, 1]))[0]), [1, 0], atol=1e-6)


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_paddles_mixed_precision(level, graph):
    """Paddle has none on the CPU."""
    import paddle

    npu = Framework("paddle", "npu")

    def model(low, high):
        return uo.paddle.add(low, high)

    low, high = npu.tensor([1, 2], "float16"), npu.tensor([0.0001, 4096])
    with paddle.amp.auto_cast(level=level):
        y = (paddle.jit.to_static(model, full_graph=True) if graph else model)(low, high)
    assert_allclose(npu.array(y), [1.0001, 4098], rtol=1e-6)


def test_determinism_reaches_cann_where_torch_npu_exports_no_way_to_apply_it(simulator):
    level = ctypes.c_int64()
    torch.use_deterministic_algorithms(True)
    try:
        ours.abs(on_npu(1))
    finally:
        torch.use_deterministic_algorithms(False)
    simulator.runtime.aclrtGetSysParamOpt(0, ctypes.byref(level))
    assert level.value == 1


def test_torchs_autocast():
    with torch.autocast("npu", torch.float16):
        y = ours.add(on_npu(1, 2).half(), on_npu(0.0001, 4096))
    assert_allclose(y.tolist(), [1.0001, 4098], rtol=1e-6)


def test_the_split_layout_of_newer_canns_and_an_exit_with_work_queued():
    run_python("""
        import unified_ops as uo
        uo.testing.simulate_ascend(layout="split")
        import torch
        x = torch.tensor([-1.0]).npu()
        assert uo.torch.abs(x).item() == 1
        queued = [uo.torch.abs(x) for _ in range(100)]
    """)


def test_two_swapped_arguments_show_as_a_wrong_answer():
    kernel = uo.Aclnn("aclnnAdd", lambda x, y, out: (y, x, uo.Aclnn.scalar(2), out))
    op = define("swapped(Tensor x, Tensor y) -> Tensor", kernel, lambda xp, x, y: x + 2 * y)
    with pytest.raises(AssertionError, match="values: 'out'"):
        check_op(op, frameworks=["torch"], device="npu")


@pytest.mark.parametrize(
    ("name", "parameters", "problem"),
    [
        ("a_double", lambda x, out: (x, x, 1.0, out), "parameter 3 of aclnnAdd is 'aclScalar"),
        ("too_few", lambda x, out: (x, x, out), "aclnnAdd takes 4 parameters"),
    ],
)
def test_a_declaration_that_the_header_contradicts_is_refused(simulator, name, parameters, problem):
    define(f"{name}(Tensor x) -> Tensor", uo.Aclnn("aclnnAdd", parameters))
    before = simulator.count("aclnnAddGetWorkspaceSize")
    with pytest.raises(TypeError, match=f"backend::{name}: {problem}"):
        getattr(ours.backend, name)(on_npu(1))
    assert simulator.count("aclnnAddGetWorkspaceSize") == before
