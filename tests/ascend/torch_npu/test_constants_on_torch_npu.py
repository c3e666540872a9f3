"""A declaration's constant tensor under torch_npu's graph capture, threads and devices."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import unified_ops as uo

GLOBAL_MODE = 0


def adding(name, *values):
    """An op that adds `values`. Each test has its own, so that it is the first to use them."""

    def parameters(x, out):
        return x, uo.Aclnn.constant(np.array(values, "float32")), uo.Aclnn.scalar(1), out

    kernel = uo.Aclnn("aclnnAdd", parameters)
    uo.register(uo.op(f"constants::{name}(Tensor x) -> Tensor", ascend=kernel)(lambda x: x))
    return getattr(uo.torch.constants, name)


def test_the_first_use_may_be_captured_and_outlives_the_graph():
    op, x, graph = adding("captured", 10, 20), torch.zeros(2).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = op(x)
    # The graph has not run yet, so the copy to the device was no part of it.
    assert op(x).tolist() == [10, 20]
    x.copy_(torch.tensor([1.0, 2.0]))
    graph.replay()
    assert y.tolist() == [11, 22]
    del graph, y
    torch.npu.empty_cache()
    assert op(x).tolist() == [11, 22]


def test_the_thread_gets_its_capture_mode_back(simulator):
    adding("restoring", 30, 40)(torch.zeros(2).npu())
    mode = ctypes.c_int(GLOBAL_MODE)
    assert simulator.runtime.aclmdlRICaptureThreadExchangeMode(ctypes.byref(mode)) == 0
    assert mode.value == GLOBAL_MODE


@pytest.mark.parametrize("index", [0, 1])
def test_the_first_use_may_be_a_new_threads_first_call(index):
    op, x = adding(f"threaded{index}", 50, index), torch.zeros(2).to(f"npu:{index}")
    with ThreadPoolExecutor(1) as pool:
        y = pool.submit(op, x).result()
    assert (y.device.index, y.tolist(), torch.npu.current_device()) == (index, [50, index], 0)
