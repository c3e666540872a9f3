"""A declaration's constant tensor is copied to each device once."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import unified_ops as uo

_serials = itertools.count(100)


@pytest.fixture
def shift():
    """An op that adds [1, n], with an `n` that no other test's constant has."""
    n = next(_serials)

    def parameters(x, out):
        return x, uo.Aclnn.constant(np.array([1, n], ">f4")), uo.Aclnn.scalar(1), out

    kernel = uo.Aclnn("aclnnAdd", parameters)
    op = uo.register(uo.op(f"constants::shift{n}(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))
    return op.name, getattr(uo.torch.constants, f"shift{n}"), [1, n]


def addresses(launches):
    return [each.arguments["other"].address for each in launches if each.name == "aclnnAdd"]


def test_all_plans_of_a_declaration_share_one_copy(npu, launched, shift):
    name, _, expected = shift
    for rows, graph in (1, False), (2, False), (3, True):
        (y,) = npu.call(name, npu.tensor(np.zeros((rows, 2))), graph=graph)
        assert npu.array(y).tolist() == [expected] * rows
    assert len(set(addresses(launched()))) == 1


def test_only_the_first_call_copies_and_none_waits_for_a_stream(simulator, shift):
    _, op, _ = shift
    x, watched = torch.zeros(2).npu(), ("aclrtSynchronizeStream", "aclrtSynchronizeDevice")
    waits, copies = list(map(simulator.count, watched)), simulator.count("aclrtMemcpy")
    for _ in range(3):
        op(x)
    assert simulator.count("aclrtMemcpy") == copies + 1
    assert list(map(simulator.count, watched)) == waits


def test_a_stream_needs_no_wait_for_the_one_that_used_it_first(shift):
    _, op, expected = shift
    with torch.npu.stream(torch.npu.Stream()):
        unfinished = op(torch.zeros(2).npu())
    assert op(torch.zeros(2).npu()).tolist() == expected
    torch.npu.synchronize()
    assert unfinished.tolist() == expected


def test_each_device_has_its_own_and_threads_that_race_make_no_more(simulator, launched, shift):
    _, op, expected = shift
    inputs = [torch.zeros(2).to(f"npu:{index % 2}") for index in range(6)]
    simulator.synchronize()
    start, copies = threading.Barrier(len(inputs)), simulator.count("aclrtMemcpy")

    def call(x):
        start.wait()
        return op(x)

    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(call, inputs))
    assert simulator.count("aclrtMemcpy") == copies + 2
    assert [y.tolist() for y in results] == [expected] * len(inputs)
    assert len(set(addresses(launched()))) == 2


def test_a_failed_copy_is_explained_keeps_no_memory_and_is_tried_again(simulator, shift):
    name, op, expected = shift
    x = torch.zeros(2).npu()
    simulator.synchronize()
    before = simulator.memory_in_use
    simulator.fail("aclrtMemcpy", status=507899, message="the link is down")
    with pytest.raises(RuntimeError, match=f"{name}: aclrtMemcpy .*507899.*the link is down"):
        op(x)
    simulator.synchronize()
    assert simulator.memory_in_use == before
    assert op(x).tolist() == expected


def test_an_array_that_aclnn_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="'object' is not a dtype"):
        uo.Aclnn.constant(np.array([None]))
