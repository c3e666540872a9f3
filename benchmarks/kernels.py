"""Time each row-wise op against its peers, in a process with a fixed number of threads."""

import functools
from statistics import median_low

import numpy as np
import peers
import torch
from peers import mindspore, paddle, wait_for_mindspore
from timing import Contender, race
from workloads import Exact, workloads

import unified_ops.torch


def _floating(returned, is_floating):
    """The results for which `is_floating` is true, as a list."""
    items = returned if isinstance(returned, tuple) else (returned,)
    return [each for each in items if each is not None and is_floating(each)]


def _tensors(workload, convert):
    return [convert(each) if isinstance(each, np.ndarray) else each for each in workload.arrays]


def _learned(workload, tensors):
    pairs = zip(workload.arrays[: workload.learned], tensors, strict=False)
    return [tensor for array, tensor in pairs if getattr(array, "dtype", None) == np.float32]


def _torch_tensors(workload, dtype):
    def convert(array):
        tensor = torch.from_numpy(array)
        return tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() else tensor

    return [
        torch.from_numpy(x.array) if isinstance(x, Exact) else x
        for x in _tensors(workload, convert)
    ]


def _in_torch(function, workload, dtype, backward):
    tensors = _torch_tensors(workload, dtype)
    call = functools.partial(function, *tensors, **workload.attributes)
    if not backward:
        return Contender(call)
    leaves = [each.requires_grad_() for each in _learned(workload, tensors)]
    first = call()
    first = first if isinstance(first, tuple) else (first,)
    used = [index for index, y in enumerate(first) if y.requires_grad]
    cotangents = [torch.ones_like(first[index]) for index in used]

    def both():
        ys = call()
        ys = [ys[index] for index in used] if isinstance(ys, tuple) else [ys]
        return torch.autograd.grad(ys, leaves, cotangents)

    return Contender(both)


def _in_paddle(function, workload, dtype, backward):
    def convert(array):
        tensor = paddle.to_tensor(array)
        return tensor.astype(dtype) if tensor.is_floating_point() else tensor

    tensors = _tensors(workload, convert)
    call = functools.partial(function, *tensors, **workload.attributes)
    if not backward:
        return Contender(call)
    leaves = _learned(workload, tensors)
    for leaf in leaves:
        leaf.stop_gradient = False
    cotangents = [paddle.ones_like(y) for y in _floating(call(), paddle.is_floating_point)]
    return Contender(
        lambda: paddle.grad(_floating(call(), paddle.is_floating_point), leaves, cotangents)
    )


def _in_mindspore(function, workload, dtype, backward):
    def convert(array):
        tensor = mindspore.Tensor(array)
        return tensor.astype(getattr(mindspore, dtype)) if array.dtype == np.float32 else tensor

    tensors = _tensors(workload, convert)
    bound = functools.partial(function, **workload.attributes)
    if backward:
        leaves = {id(each) for each in _learned(workload, tensors)}
        positions = tuple(index for index, each in enumerate(tensors) if id(each) in leaves)
        forward = bound
        bound = mindspore.grad(lambda *inputs: forward(*inputs), positions)
    return Contender(lambda: bound(*tensors), wait_for_mindspore)


def _copy(name, workload, dtype):
    """A copy into warm memory that reads and writes as many bytes as the op does."""
    width = torch.finfo(getattr(torch, dtype)).bits // 8
    arrays = [each for each in workload.arrays if getattr(each, "dtype", None) == np.float32]
    if name == "scatter_kv_cache":
        moved = 4 * arrays[0].size * width
    else:
        returned = _in_torch(getattr(unified_ops.torch, name), workload, dtype, False).call()
        written = _floating(returned, lambda _: True)
        moved = sum(each.size * width for each in arrays) + sum(each.nbytes for each in written)
    target, source = torch.ones(2, moved // 8)
    return Contender(functools.partial(target.copy_, source))


def _peers(name, workload, dtype, backward, threads, chosen):
    makers = {
        "torch": (_in_torch, peers.torch_ops),
        "torch.compile": (_in_torch, peers.torch_ops),
        "MindSpore": (_in_mindspore, peers.mindspore_ops),
        "Paddle": (_in_paddle, peers.paddle_ops),
    }
    for peer, (make, table) in makers.items():
        function = table().get(name)
        if function is None and make is _in_torch and peer in chosen:
            tensors = _torch_tensors(workload, dtype)
            function = peers.traced_reference(name, tensors, workload.attributes)
        if function is None or peer not in chosen:
            continue
        if peer == "torch.compile":
            torch.compiler.reset()
            function = torch.compile(function, fullgraph=True, dynamic=False)
        try:
            contender = make(function, workload, dtype, backward)
            contender.call()
            contender.finish()
        except (RuntimeError, TypeError, ValueError):
            if make is _in_torch:
                raise
            # The CPU builds of MindSpore and Paddle lack many kernels, especially for bfloat16.
            continue
        yield peer, contender
    if "ONNX Runtime" in chosen and dtype == "float32" and not backward:
        from onnx_peer import onnx_call  # Only this peer needs the `bench` extra.

        call = onnx_call(name, workload.arrays, threads)
        if call is not None:
            yield "ONNX Runtime", Contender(call)


def measure(options, threads):
    """Yield one record for each cell."""
    torch.set_num_threads(threads)
    mindspore.device_context.cpu.op_tuning.threads_num(threads)
    for rows in options.rows:
        for name, make in workloads(rows).items():
            if options.ops and name not in options.ops:
                continue
            workload = make()
            for dtype in options.dtypes:
                # The backward is timed only at the middle size.
                learns = workload.learned and options.backward and rows == median_low(options.rows)
                for backward in (False, True)[: 1 + bool(learns)]:
                    ours = _in_torch(getattr(unified_ops.torch, name), workload, dtype, backward)
                    field = {"ours": ours}
                    field.update(_peers(name, workload, dtype, backward, threads, options.peers))
                    if not backward:
                        field["copy"] = _copy(name, workload, dtype)
                    cell = {"op": name, "dtype": dtype, "rows": rows, "backward": backward}
                    yield {**cell, "seconds": race(field)}
