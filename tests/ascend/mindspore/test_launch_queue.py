"""Eager calls among MindSpore's own, while its backend thread runs ahead of its launches."""

import contextlib
import os
import time
from pathlib import Path

import mindspore
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import unified_ops as uo
import unified_ops.mindspore as ops

KERNELS = Path(__file__).with_name("kernels.cpp")
SIZE = 3 << 10  # No other test has tensors of this many elements.


@uo.op("queue::gate(Tensor x, int pipe) -> Tensor", ascend=uo.Cpp(KERNELS))
def gate(x, pipe):
    return x


@uo.op("queue::twice(Tensor x) -> Tensor", ascend=uo.Aclnn("aclnnQueueTwice"))
def twice(x):
    return x


uo.register([gate, twice])


def on_device(array):
    return mindspore.mint.neg(mindspore.Tensor(-np.asarray(array, "float32")))


@contextlib.contextmanager
def launches_held_up(simulator):
    """On leaving, the backend thread has done all its work, and only then do the launches start."""
    marker, (out, into) = on_device([1]), os.pipe()
    mindspore.runtime.synchronize()
    planned, launched = simulator.count("aclnnSignGetWorkspaceSize"), simulator.count("aclnnNeg")
    try:
        ops.queue.gate(marker, out)
        yield
        # No shape comes twice, so MindSpore has no executor for this call, and must plan it.
        mindspore.mint.sign(marker.broadcast_to((1000 + planned,)))
        deadline = time.monotonic() + 120
        while simulator.count("aclnnSignGetWorkspaceSize") == planned:
            assert time.monotonic() < deadline, "the backend thread waits for the launch queue"
            time.sleep(0.001)
        assert simulator.count("aclnnNeg") == launched
    finally:
        os.close(into)
        mindspore.runtime.synchronize()
        os.close(out)


def test_a_workspace_spares_a_tensor_that_is_freed_but_still_to_be_read(simulator):
    @simulator.operator("aclnnQueueTwice", "const aclTensor* x, aclTensor* out", workspace=4 * SIZE)
    def _(x, out):
        out[...] = 2 * x

    data = np.arange(SIZE, dtype="float32")
    x = on_device(data)
    ops.queue.twice(x)
    with launches_held_up(simulator):
        # Those that stay keep the freed ones apart, so that the workspace fits one exactly.
        pairs = [(mindspore.mint.neg(x), mindspore.mint.neg(x)) for _ in range(8)]
        doubled = ops.queue.twice(x)
        restored = [mindspore.mint.neg(freed) for freed, _ in pairs]
        kept = [each for _, each in pairs]
        del pairs
    assert_array_equal(doubled.asnumpy(), 2 * data)
    assert_array_equal([each.asnumpy() for each in restored], [data] * 8)
    assert_array_equal([each.asnumpy() for each in kept], [-data] * 8)


def test_a_call_takes_its_turn_among_launches_that_are_still_queued(simulator):
    x, one = on_device([-1, 2]), on_device([1])
    with launches_held_up(simulator):
        for _ in range(20):
            x = mindspore.mint.neg(ops.add_(ops.abs(x), one, 2))
    assert x.tolist() == [-41, -42]


@pytest.mark.parametrize("function", ["aclCreateTensor", "aclnnAddGetWorkspaceSize", "aclnnAdd"])
def test_a_failure_in_either_phase_names_the_op_and_leaks_nothing(simulator, function):
    x = on_device([1, 2])
    mindspore.runtime.synchronize()
    simulator.fail(function, status=561103, message="EZ9999 it broke")
    with pytest.raises(RuntimeError, match=f"add: .*{function}.*EZ9999 it broke"):
        ops.add(x, x).asnumpy()
    assert ops.add(x, x).tolist() == [2, 4]


def test_a_call_runs_on_the_current_stream(simulator):
    x, side = on_device([-3]), mindspore.runtime.Stream()
    mindspore.runtime.synchronize()
    simulator.launches.clear()
    with mindspore.runtime.StreamCtx(side):
        y = ops.abs(x)
    mindspore.runtime.default_stream().synchronize()
    assert not simulator.launches
    side.synchronize()
    assert [each.name for each in simulator.launches] == ["aclnnAbs"]
    assert y.tolist() == [3]


def test_a_write_reaches_a_view_and_a_tensor_that_was_on_the_host():
    x = mindspore.Tensor([[1.0, 2.0], [3.0, 4.0]])
    ops.add_(x, mindspore.Tensor([1.0]))
    ops.add_(x[1], mindspore.Tensor([10.0, 20.0]))
    ops.add_(x.transpose(1, 0), mindspore.Tensor([100.0, 200.0]))
    assert x.tolist() == [[102, 103], [214, 225]]
