"""attention against torch's scaled_dot_product_attention: 32 and 8 heads, of width 128.

It also times a window against full causal attention, and packed documents against a batch.
"""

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
    return {name: _contender(call, operands, backward) for name, call in calls.items()}


def _contender(call, operands, backward):
    if not backward:
        return Contender(call)
    for each in operands:
        each.requires_grad_()
    out = call()
    cotangent = torch.randn_like(out)
    return Contender(lambda: torch.autograd.grad(out, operands, cotangent, retain_graph=True))


def _window(dtype, backward):
    """A window of 256 over 4096 tokens, with 8 and 2 heads."""
    operands = _operands(4096, 4096, dtype, heads=(8, 2, 2))
    attend = functools.partial(unified_ops.torch.attention, *operands, causal=True)
    calls = {"ours": lambda: attend(window=(255, -1))[0], "full causal": lambda: attend()[0]}
    return {name: _contender(call, operands, backward) for name, call in calls.items()}


def _packed(dtype, backward):
    """16 documents of 256 tokens, with 8 and 2 heads."""
    batch = [torch.randn(16, heads, 256, 128).to(dtype) for heads in (8, 2, 2)]
    tokens = [each.transpose(1, 2).flatten(0, 1).contiguous() for each in batch]
    totals, ops = list(range(0, 4097, 256)), unified_ops.torch
    return {
        "ours": _contender(
            lambda: ops.varlen_attention(*tokens, totals, totals, causal=True)[0], tokens, backward
        ),
        "as a batch": _contender(lambda: ops.attention(*batch, causal=True)[0], batch, backward),
    }


def measure(options, threads):
    torch.set_num_threads(threads)
    cases = {"prefill 1024": (1024, 1024, False), "backward 1024": (1024, 1024, True)}
    cases["decode 4096"] = 1, 4096, False
    for dtype in options.dtypes:
        for name, (queries, keys, backward) in cases.items():
            field = _contenders(queries, keys, getattr(torch, dtype), backward)
            yield {"case": name, "dtype": dtype, "seconds": race(field, rounds=3)}
        for name, contenders in {"window 256 of 4096": _window, "16 documents": _packed}.items():
            for backward in (False, True):
                seconds = race(contenders(getattr(torch, dtype), backward), rounds=3)
                yield {"case": name + ", backward" * backward, "dtype": dtype, "seconds": seconds}
    for case in _MEMORY if threads == max(options.threads) else ():
        # In a process of its own, so that nothing else has raised the high-water mark.
        extra = float(subprocess.check_output([sys.executable, __file__, str(threads), case]))
        yield {"case": case, "dtype": "float32", "megabytes": extra}


def _peak():
    # getrusage would start from the parent's peak, which could hide ours.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _megabytes_with_options(tokens):
    """Forward and backward with every option, beyond the results and the gradients."""

    def inputs(length):
        leaves = [*_operands(length, length, torch.float32, (2, 2, 2))]
        leaves += [torch.randn(2, 1, length), torch.randn(2)]
        cotangents = torch.ones_like(leaves[0]), torch.ones(1, 2, length)
        return [x.requires_grad_() for x in leaves], torch.rand(length) < 0.9, cotangents

    def step(leaves, mask, cotangents):
        *operands, bias, sinks = leaves
        options = {"window": (4095, 0), "softcap": 30.0, "dropout": 0.1, "lse_gradient": True}
        results = unified_ops.torch.attention(*operands, mask, bias=bias, sinks=sinks, **options)
        return *results, *torch.autograd.grad(results, leaves, cotangents)

    step(*inputs(256))
    given = inputs(tokens)
    before = _peak()
    results = step(*given)
    return (_peak() - before - sum(each.nbytes for each in results)) / 1e6


def _extra_megabytes():
    unified_ops.torch.attention(*_operands(256, 256, torch.float32), causal=True)
    operands = _operands(16384, 16384, torch.float32)
    before = _peak()
    results = unified_ops.torch.attention(*operands, causal=True)
    return (_peak() - before - sum(each.nbytes for each in results)) / 1e6


_MEMORY = {
    "memory at 16384 tokens": _extra_megabytes,
    "memory with every option, both directions, 8192 tokens": lambda: _megabytes_with_options(8192),
    "the same at 16384 tokens": lambda: _megabytes_with_options(16384),
}

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(_MEMORY[sys.argv[2]]())
