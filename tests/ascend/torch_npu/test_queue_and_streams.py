"""Our launches among torch_npu's own: in its task queue, on its streams, and with its settings."""

import ctypes
import sys
import threading

import pytest
import torch
import torch_npu
from support import ROOT, run
from torch.testing import assert_close

import unified_ops as uo

ours = uo.torch
needs_determinism_off = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="before torch_npu 2.13, our ops only turn determinism on"
)


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 2])
def test_all_this_holds_at_the_other_levels_of_the_queue(level):
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not other_levels"]
    run([*command, "-p", "no:cacheprovider"], env={"TASK_QUEUE_ENABLE": level}, cwd=ROOT)


def test_our_ops_and_torch_npus_keep_their_order():
    expected = torch.randn(64)
    x = expected.npu()
    for _ in range(100):
        x = ours.abs(torch.neg(ours.add(x, x * x, -0.01)))
        expected = (expected - 0.01 * expected * expected).abs()
    assert_close(x.cpu(), expected)


def test_a_workspace_never_lands_on_a_tensor_that_is_still_needed():
    on_cpu = [torch.randn(2, 4, 9, 16) for _ in range(3)]
    expected = torch.nn.functional.scaled_dot_product_attention(*on_cpu, is_causal=True)
    q, k, v = (each.npu() for each in on_cpu)
    found = [ours.attention(q * 1, k * 1, v * 1, causal=True)[0] + 0 for _ in range(10)]
    for each in found:
        assert_close(each.cpu(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("waits", [True, False])
def test_a_side_stream_needs_its_wait(waits):
    x, side = torch.tensor([-1.0, 2.0]).npu(), torch.npu.Stream()
    torch.npu.synchronize()
    x *= 3
    if waits:
        side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert ours.abs(x).tolist() == ([3, 6] if waits else [1, 2])


def test_a_backward_runs_on_the_stream_of_its_forward():
    x, side = torch.tensor([-1.0, 2.0]).npu().requires_grad_(), torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        y = ours.mul(x, x)
    torch.npu.current_stream().wait_stream(side)
    (y * 3).sum().backward()
    assert x.grad.tolist() == [-6, 12]


def test_a_device_that_is_not_the_current_one():
    x = torch.randn(100, requires_grad=True)
    given = x.detach().to("npu:1").requires_grad_()
    y, expected = ours.silu(given), torch.nn.functional.silu(x)
    y.sum().backward()
    expected.sum().backward()
    assert (y.device.index, torch.npu.current_device()) == (1, 0)
    assert_close((y.cpu(), given.grad.cpu()), (expected, x.grad))


def test_a_new_thread():
    x, found = torch.tensor([-1.0]).npu(), []
    thread = threading.Thread(target=lambda: found.append(ours.abs(x)))
    thread.start()
    thread.join()
    assert found[0].tolist() == [1]


def test_every_host_arena_is_given_back(simulator):
    def held():
        simulator.synchronize()
        return simulator.count("InitHugeMemThreadLocal") - simulator.count("ReleaseHugeMem")

    x = torch.ones(2).npu()
    before, taken = held(), simulator.count("InitHugeMemThreadLocal")
    ours.abs(x)
    for function in ("aclCreateTensor", "aclnnAbsGetWorkspaceSize"):
        simulator.fail(function)
        with pytest.raises(RuntimeError, match=f"abs.*{function}"):
            ours.abs(x)
    assert (held(), simulator.count("InitHugeMemThreadLocal")) == (before, taken + 3)


@pytest.fixture(scope="module")
def probe():
    """Calls an op, and gives the deterministic level and the cube cores that its phase 1 saw."""
    simulator, seen = uo.testing.simulate_ascend(), []

    @simulator.operator("aclnnProbe", "const aclTensor* x, aclTensor* out")
    def double(x, out):
        out[...] = x

    @double.limits
    def _(x, out):
        level, cores = ctypes.c_int64(), ctypes.c_uint32()
        simulator.runtime.aclrtGetSysParamOpt(0, ctypes.byref(level))
        simulator.runtime.aclrtGetResInCurrentThread(0, ctypes.byref(cores))
        seen.append((level.value, cores.value))

    uo.register(
        uo.op("queue::probe(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnProbe"))(lambda x: x)
    )
    x = torch.ones(2).npu()
    return lambda: (ours.queue.probe(x), seen[-1])[1]


@needs_determinism_off
def test_the_deterministic_setting_reaches_cann_with_no_native_op_between(probe):
    assert probe()[0] == 0
    torch.use_deterministic_algorithms(True)
    try:
        assert probe()[0] == 1
    finally:
        torch.use_deterministic_algorithms(False)
    assert probe()[0] == 0


@needs_determinism_off
def test_our_call_does_not_make_torch_npu_miss_a_change_of_that_setting(simulator, probe):
    x, level = torch.ones(2).npu(), ctypes.c_int64()
    try:
        for wanted, call in ((True, x.neg), (False, probe), (True, x.neg)):
            torch.use_deterministic_algorithms(wanted)
            call()
            simulator.synchronize()
            simulator.runtime.aclrtGetSysParamOpt(0, ctypes.byref(level))
            assert level.value == wanted
    finally:
        torch.use_deterministic_algorithms(False)


def test_determinism_is_turned_on_again_after_a_native_op_turned_it_off(simulator, probe):
    for size in (3, 4):  # With a new shape, torch_npu's op misses its cache of executors.
        torch.use_deterministic_algorithms(True)
        try:
            assert probe()[0] == 1
            torch.ones(size).npu().neg()
        finally:
            torch.use_deterministic_algorithms(False)
        torch.ones(size).npu().neg()
        simulator.synchronize()
        assert probe()[0] == 0


def test_a_streams_core_limit_reaches_cann_with_no_native_op_between(probe):
    limited, all_cores = torch.npu.Stream(), probe()[1]
    torch_npu.npu.set_stream_limit(limited, cube_num=4, vector_num=8)
    with torch.npu.stream(limited):
        assert probe()[1] == 4
    assert probe()[1] == all_cores > 4
    torch_npu.npu.reset_stream_limit(limited)
