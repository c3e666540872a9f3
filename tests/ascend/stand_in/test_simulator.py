"""The simulator catches a caller's mistakes. Here the caller is ctypes, and none of our backend."""

import ctypes
from ctypes import byref, c_int64, c_uint64, c_void_p

import numpy as np
import pytest
import torch
from support import run_python

from unified_ops.testing.simulator import SimulatorError

TO_DEVICE, TO_HOST, FLOAT, ND, GLOBAL_MODE = 1, 2, 0, 2, 0


class Caller:
    """One call of aclnnAbs on two numbers, a step at a time."""

    def __init__(self, simulator):
        self.acl, self.api = simulator.runtime, ctypes.CDLL("libopapi.so")
        assert self.acl.aclrtSetDevice(0) == 0
        self.x, self.out = self.allocate(8), self.allocate(8)
        self.acl.aclrtMemcpy(self.x, 8, np.float32([-1, 2]).tobytes(), 8, TO_DEVICE)

    def allocate(self, size):
        block = c_void_p()
        assert self.acl.aclrtMalloc(byref(block), size, 0) == 0
        return block

    def plan(self, address=None):
        two, one = (c_int64 * 1)(2), (c_int64 * 1)(1)
        self.tensors = [
            c_void_p(self.acl.aclCreateTensor(two, 1, FLOAT, one, 0, ND, two, 1, each))
            for each in (address or self.x, self.out)
        ]
        self.size, self.executor = c_uint64(), c_void_p()
        assert (
            self.api.aclnnAbsGetWorkspaceSize(*self.tensors, byref(self.size), byref(self.executor))
            == 0
        )

    def launch(self, stream=None):
        self.workspace = self.allocate(self.size.value) if self.size.value else None
        return self.api.aclnnAbs(self.workspace, self.size, self.executor, stream)

    def destroy(self):
        for each in self.tensors:
            self.acl.aclDestroyTensor(each)

    def run(self, address=None, stream=None):
        self.plan(address)
        assert self.launch(stream) == 0
        self.destroy()

    def create(self, kind):
        handle = c_void_p()
        assert getattr(self.acl, f"aclrtCreate{kind}")(byref(handle)) == 0
        return handle

    def put(self, address, *values, stream):
        data = np.float32(values).tobytes()
        return self.acl.aclrtMemcpyAsync(address, 8, data, 8, TO_DEVICE, stream)

    def read(self):
        result = np.zeros(2, np.float32)
        self.acl.aclrtMemcpy(result.ctypes.data, 8, self.out, 8, TO_HOST)
        return result.tolist()


@pytest.fixture
def caller(simulator):
    return Caller(simulator)


def test_work_waits_for_a_synchronisation(simulator, caller):
    caller.run()
    assert simulator.pending == 1 and not simulator.launches
    simulator.synchronize()
    assert caller.read() == [1, 2]


def test_freeing_an_input_early_is_caught(simulator, caller):
    caller.run()
    caller.acl.aclrtFree(caller.x)
    with pytest.raises(SimulatorError, match="free"):
        simulator.synchronize()


def test_skipping_the_drain_of_torchs_queue_gives_a_wrong_answer(simulator, caller):
    source = torch.tensor([-5.0, 6.0]).npu()
    for drains in (True, False):
        x = torch.zeros(2).npu()
        x.copy_(source)
        if drains:
            simulator._devices.synchronize()
        caller.run(x.data_ptr())
        simulator.synchronize()
        assert (caller.read() == [5, 6]) == drains


@pytest.mark.parametrize("waits", [True, False])
def test_only_an_event_orders_two_streams(caller, waits):
    acl, first, second, event = caller.acl, *map(caller.create, ("Stream", "Stream", "Event"))
    caller.put(caller.x, -5, 6, stream=first)
    acl.aclrtRecordEvent(event, first)
    caller.put(caller.x, -7, 8, stream=first)
    if waits:
        acl.aclrtStreamWaitEvent(second, event)
    caller.run(stream=second)
    assert acl.aclrtSynchronizeStream(second) == 0
    assert caller.read() == ([5, 6] if waits else [1, 2])


def test_a_capture_runs_nothing_and_a_replay_reads_what_is_there_then(simulator, caller):
    acl, stream, graph = caller.acl, caller.create("Stream"), c_void_p()
    assert acl.aclmdlRICaptureBegin(stream, GLOBAL_MODE) == 0
    caller.run(stream=stream)
    assert acl.aclmdlRICaptureEnd(stream, byref(graph)) == 0
    assert simulator.pending == 0
    for value in (3, 4):
        caller.put(caller.x, -value, 0, stream=None)
        assert acl.aclmdlRIExecuteAsync(graph, None) == 0
        simulator.synchronize()
        assert caller.read() == [value, 0]
    assert acl.aclmdlRIDestroy(graph) == 0


@pytest.mark.parametrize(
    "forbidden",
    [
        lambda caller, stream: caller.acl.aclrtSynchronizeStream(stream),
        lambda caller, stream: caller.acl.aclrtMemcpy(caller.x, 8, bytes(8), 8, TO_DEVICE),
        lambda caller, stream: caller.put(caller.x, 0, 0, stream=stream),
    ],
    ids=["a synchronisation", "a synchronous copy", "a copy of memory that is not pinned"],
)
def test_what_a_capture_forbids_spoils_it(caller, forbidden):
    stream = caller.create("Stream")
    caller.acl.aclmdlRICaptureBegin(stream, GLOBAL_MODE)
    assert forbidden(caller, stream) != 0
    assert caller.acl.aclmdlRICaptureEnd(stream, byref(c_void_p())) == 507903


def test_a_plan_under_another_functions_cache_key_is_caught(simulator, caller):
    caller.acl.CanUsePTACache(b"aclnnNeg")
    caller.acl.SetPTAHashKey(7)
    with pytest.raises(AssertionError):
        caller.plan()
    caller.acl.UnInitPTACacheThreadLocal()
    caller.destroy()
    with pytest.raises(SimulatorError, match="key that this thread still has for aclnnNeg"):
        simulator.verify()


def test_a_large_allocation_is_poisoned_throughout(caller):
    size, found = (40 << 20) + 4, np.zeros(1, np.float32)
    block = caller.allocate(size)
    for offset in (0, 16 << 20, size - 4):
        caller.acl.aclrtMemcpy(found.ctypes.data, 4, block.value + offset, 4, TO_HOST)
        assert np.isnan(found[0])
    assert caller.acl.aclrtFree(block) == 0


def test_a_leaked_descriptor_is_caught(simulator, caller):
    caller.plan()
    caller.launch()
    with pytest.raises(SimulatorError, match="aclTensor"):
        simulator.verify()


def test_an_executor_that_is_used_twice_is_caught(simulator, caller):
    caller.run()
    assert caller.launch() != 0
    with pytest.raises(SimulatorError, match="executor"):
        simulator.verify()


def test_a_violation_that_nobody_asked_about_fails_the_process():
    script = """
        import unified_ops.testing
        unified_ops.testing.simulate_ascend().runtime.aclCreateIntArray(bytes(8), 1)
    """
    finished = run_python(script, check=False)
    assert finished.returncode != 0 and "aclIntArray" in finished.stderr


def test_it_must_start_before_a_framework():
    script = "import sys, unified_ops.testing as t; sys.modules['torch'] = sys; t.simulate_ascend()"
    assert "before torch is imported" in run_python(script, check=False).stderr
