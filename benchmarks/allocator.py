"""How much our reuse of large result buffers gains over torch, with malloc's default settings."""

import torch
from timing import Contender, race

import unified_ops.torch as ops

ROWS, WIDTH = 8192, 4096


def measure(options, threads):
    torch.set_num_threads(threads)
    functional = torch.nn.functional
    x, gamma = torch.randn(ROWS, WIDTH), torch.randn(WIDTH)
    y = x.clone()
    for name, (ours, native) in {
        "add": (lambda: ops.add(x, y), lambda: x + y),
        "silu": (lambda: ops.silu(x), lambda: functional.silu(x)),
        "softmax": (lambda: ops.softmax(x), lambda: x.softmax(-1)),
        "rms_norm": (
            lambda: ops.rms_norm(x, gamma),
            lambda: functional.rms_norm(x, (WIDTH,), gamma, 1e-6),
        ),
    }.items():
        seconds = race({"ours": Contender(ours), "torch": Contender(native)}, rounds=3)
        yield {"op": name, "dtype": "float32", "rows": ROWS, "seconds": seconds}
