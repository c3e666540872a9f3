"""attention against torch's scaled_dot_product_attention: 32 and 8 heads, of width 128."""

import functools
import subprocess
import sys
from pathlib import Path

import torch
from timing import Contender, race

import unified_ops.torch


def _operands(queries, keys, dtype, heads=(32, 8, 8)):
    lengths = zip(heads, (queries, keys, keys), strict=True)
    return [torch.empty(1, count, length, 128, dtype=dtype).normal_() for count, length in lengths]


def _contenders(queries, keys, dtype, backward):
    operands, causal = _operands(queries, keys, dtype), queries > 1
    native = torch.nn.functional.scaled_dot_product_attention
    calls = {
        "ours": lambda: unified_ops.torch.attention(*operands, causal=causal)[0],
        "torch": lambda: native(*operands, is_causal=causal, enable_gqa=True),
    }
    if backward:
        cotangent = torch.randn_like(operands[0])
        for each in operands:
            each.requires_grad_()
        grad = functools.partial(
            torch.autograd.grad, inputs=operands, grad_outputs=cotangent, retain_graph=True
        )
        calls = {name: functools.partial(grad, call()) for name, call in calls.items()}
    return {name: Contender(call) for name, call in calls.items()}


def measure(options, threads):
    torch.set_num_threads(threads)
    cases = {"prefill 1024": (1024, 1024, False), "backward 1024": (1024, 1024, True)}
    cases["decode 4096"] = 1, 4096, False
    for dtype in options.dtypes:
        for name, (queries, keys, backward) in cases.items():
            field = _contenders(queries, keys, getattr(torch, dtype), backward)
            yield {"case": name, "dtype": dtype, "seconds": race(field, rounds=3)}
    if threads == max(options.threads):
        # In a process of its own, so that nothing else has raised the high-water mark.
        extra = float(subprocess.check_output([sys.executable, __file__, str(threads)]))
        yield {"case": "memory at 16384 tokens", "dtype": "float32", "megabytes": extra}


def _extra_megabytes():
    def peak():
        # getrusage would start from the parent's peak, which could hide ours.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    unified_ops.torch.attention(*_operands(256, 256, torch.float32), causal=True)
    operands = _operands(16384, 16384, torch.float32)
    before = peak()
    results = unified_ops.torch.attention(*operands, causal=True)
    return (peak() - before - sum(each.nbytes for each in results)) / 1e6


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(_extra_megabytes())
