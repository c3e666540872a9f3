"""The matrix products, against torch's and ONNX Runtime's at the same types."""

import functools
import itertools

import onnx_peer
import probes
import torch
from timing import Contender, race

import unified_ops.torch as ops

INNER, COLUMNS, GROUP = 4096, 14336, 32
# Calls rotate through copies of a weight that total this many bytes, so that none stays in a CPU
# cache.
_BEYOND_CACHES = 100e6
EXPERTS, EXPERT_INNER, EXPERT_COLUMNS = 64, 1024, 512


def _in_floats(weight, dtype, threads):
    weight = weight.to(dtype)
    calls = {
        "ours": lambda x: ops.matmul(x, weight, None, True),
        "torch": lambda x: torch.nn.functional.linear(x, weight),
    }
    if dtype == torch.float32:
        calls["ONNX Runtime"] = onnx_peer.product("MatMul", {}, [weight.T], dtype, threads)
    return calls


def _in_int8(weight, dtype, threads):
    weight, scale = ops.quantize_weight(weight.to(dtype), 8, 0, True)
    calls = {
        "ours": lambda x: ops.weight_only_matmul(x, weight, scale, None, None, 0, True),
        "torch": lambda x: torch._weight_int8pack_mm(x, weight, scale),
    }
    # ONNX Runtime has no per-channel scale, so each block repeats the channel's scale.
    if dtype == torch.float32:
        blocks = (weight.view(torch.uint8) ^ 0x80).reshape(COLUMNS, -1, 128)
        scales = scale[:, None].expand(blocks.shape[:2])
        calls["ONNX Runtime"] = onnx_peer.low_bit_product(blocks, scales, 8, threads)
    return calls


def _in_int4(weight, dtype, threads):
    weight, scale = ops.quantize_weight(weight.to(dtype), 4, GROUP, True)
    unsigned = weight.view(torch.uint8) ^ 0x88
    values = torch.stack([unsigned & 15, unsigned >> 4], -1).reshape(COLUMNS, INNER)
    packed = torch._convert_weight_to_int4pack_for_cpu(values.int(), 2)
    scales_and_zeros = torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()
    calls = {
        "ours": lambda x: ops.weight_only_matmul(x, weight, scale, None, None, GROUP, True),
        "torch": lambda x: torch._weight_int4pack_mm_for_cpu(x, packed, GROUP, scales_and_zeros),
    }
    if dtype == torch.float32:
        blocks = unsigned.reshape(COLUMNS, -1, GROUP // 2)
        calls["ONNX Runtime"] = onnx_peer.low_bit_product(blocks, scale, 4, threads)
    return calls


def _all_in_int8(weight, dtype, threads):
    weight, scale = ops.quantize_weight(weight, 8, 0, True)
    ones = functools.cache(torch.ones)
    constants = [weight.T, torch.ones(1), scale]
    return {
        "ours": lambda x: ops.quant_matmul(
            x, weight, ones(len(x)), scale, torch.float32, None, True
        ),
        "torch": lambda x: torch._int_mm(x, weight.T) * scale,
        "ONNX Runtime": onnx_peer.product(
            "MatMulIntegerToFloat", onnx_peer.CONTRIB, constants, dtype, threads
        ),
    }


# The dtype of x, the weight's type, its bytes per value including scales, and the contenders.
_CASES = (
    (torch.float32, "float32", 4, _in_floats),
    (torch.bfloat16, "bfloat16", 2, _in_floats),
    (torch.float32, "int8", 1, _in_int8),
    (torch.bfloat16, "int8", 1, _in_int8),
    (torch.float32, "int4", 0.5 + 4 / GROUP, _in_int4),
    (torch.bfloat16, "int4", 0.5 + 2 / GROUP, _in_int4),
    (torch.int8, "int8", 1, _all_in_int8),
)


def _in_turn(calls, x):
    supply = itertools.cycle(calls)
    return Contender(lambda: next(supply)(x))


def _dense_products(threads):
    weight, memory = torch.randn(COLUMNS, INNER), probes.reading_memory(threads)
    for dtype, kind, size, make in _CASES:
        weight_bytes = size * INNER * COLUMNS
        copies = [
            make(weight, dtype, threads) for _ in range(1 + int(_BEYOND_CACHES // weight_bytes))
        ]
        for rows in (1, 16, 512):
            x = (torch.randn(rows, INNER) * 20).to(dtype)
            field = {name: _in_turn([each[name] for each in copies], x) for name in copies[0]}
            record = {"case": f"{str(dtype).removeprefix('torch.')} by {kind}", "rows": rows}
            record["seconds"] = race({**field, "memory": memory} if rows == 1 else field, rounds=4)
            if rows == 1:
                bandwidth = probes.READ_BYTES / record["seconds"].pop("memory")
                record["share"] = weight_bytes / record["seconds"]["ours"] / bandwidth
            yield record


def _grouped(rows, dtype, backward):
    routes = torch.randint(EXPERTS, (rows,), generator=torch.Generator().manual_seed(0))
    counts = routes.bincount(minlength=EXPERTS)
    offsets, sizes = counts.cumsum(0), counts.tolist()
    x = torch.randn(rows, EXPERT_INNER, dtype=dtype, requires_grad=backward)
    weight = torch.randn(EXPERTS, EXPERT_INNER, EXPERT_COLUMNS, dtype=dtype, requires_grad=backward)

    def loop():
        pairs = zip(x.split(sizes), weight.unbind(), strict=True)
        return torch.cat([part @ expert for part, expert in pairs if len(part)])

    calls = {"ours": lambda: ops.grouped_matmul(x, weight, offsets), "torch": loop}
    if not backward:
        return {name: Contender(call) for name, call in calls.items()}
    cotangent = torch.ones(rows, EXPERT_COLUMNS, dtype=dtype)
    return {
        name: Contender(lambda call=call: torch.autograd.grad(call(), (x, weight), cotangent))
        for name, call in calls.items()
    }


def measure(options, threads):
    torch.set_num_threads(threads)
    yield from _dense_products(threads)
    for name, rows, backward in itertools.product(options.dtypes, (64, 4096), (False, True)):
        case = f"grouped {name}" + ", with gradients" * backward
        field = _grouped(rows, getattr(torch, name), backward)
        yield {"case": case, "rows": rows, "seconds": race(field, rounds=4)}
