"""The cross-entropy losses against torch's, forward and backward, for a hidden width of 576."""

import functools
import subprocess
import sys
from pathlib import Path

import torch
from timing import Contender, race

import unified_ops.torch

WIDTH = 576
LARGE, SMOLLM2 = (4096, 131072), (2048, 49152)  # Rows and classes.
_native = functools.partial(torch.nn.functional.cross_entropy, reduction="sum")
_LINEAR = {
    "ours": lambda *given: unified_ops.torch.linear_cross_entropy(*given)[0].sum(),
    "torch": lambda x, weight, target: _native((x @ weight.T).float(), target),
}
_PLAIN = {
    "ours": lambda *given: unified_ops.torch.cross_entropy(*given)[0].sum(),
    "torch": lambda logits, target: _native(logits.float(), target),
}


def _head(rows, classes, dtype=torch.float32, frozen=False, ignored=0):
    x = torch.empty(rows, WIDTH, dtype=dtype).normal_().requires_grad_()
    weight = torch.empty(classes, WIDTH, dtype=dtype).normal_(0, 0.05).requires_grad_(not frozen)
    target = torch.randint(classes, (rows,))
    target[:ignored] = -100
    return x, weight, target


def _step(loss, operands):
    return torch.autograd.grad(loss(*operands), [each for each in operands if each.requires_grad])


def _timed(case, losses, operands):
    field = {
        name: Contender(functools.partial(_step, loss, operands)) for name, loss in losses.items()
    }
    dtype = str(operands[0].dtype).removeprefix("torch.")
    return {"case": case, "dtype": dtype, "seconds": race(field, rounds=1)}


def measure(options, threads):
    torch.set_num_threads(threads)
    rows, classes = SMOLLM2
    for dtype in (getattr(torch, name) for name in options.dtypes):
        logits = torch.empty(SMOLLM2, dtype=dtype).normal_().requires_grad_()
        target = torch.randint(classes, (rows,))
        yield _timed("cross_entropy, 2048 x 49152", _PLAIN, (logits, target))
    # These are in float32 only: without bfloat16 instructions, torch's products take minutes.
    yield _timed("linear, 2048 x 49152", _LINEAR, _head(*SMOLLM2))
    yield _timed("the same, frozen weight", _LINEAR, _head(*SMOLLM2, frozen=True))
    yield _timed("the same, half the rows ignored", _LINEAR, _head(*SMOLLM2, ignored=rows // 2))
    if threads == max(options.threads):
        yield _timed("linear, 4096 x 131072", _LINEAR, _head(*LARGE))
        for name in _LINEAR:
            # In a process of its own, so that nothing else has raised the high-water mark.
            extra = float(subprocess.check_output([sys.executable, __file__, name, str(threads)]))
            yield {"case": f"its memory, {name}", "dtype": "float32", "megabytes": extra}


def _extra_megabytes(loss):
    """The peak of a forward and a backward, beyond the inputs and their gradients."""

    def peak():
        # getrusage would start from the parent's peak, which could hide ours.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    _step(loss, _head(256, 256))
    operands = _head(*LARGE)
    before = peak()
    gradients = _step(loss, operands)
    return (peak() - before - sum(each.nbytes for each in gradients)) / 1e6


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    print(_extra_megabytes(_LINEAR[sys.argv[1]]))
