"""What a call costs: `abs` on 8 elements, against each framework's own."""

import subprocess
import sys

import numpy as np
from peers import mindspore, paddle, torch, wait_for_mindspore
from timing import Contender, race

import unified_ops as uo

_STARTUP = """
import time, numpy, {0}
x = {1}(numpy.ones(8, "float32"))
x.abs().numpy()
start = time.perf_counter()
import unified_ops.{0}
unified_ops.{0}.abs(x).numpy()
print(time.perf_counter() - start)
"""


def _cases(ours, native, tensor, differentiate):
    x, other = tensor(), tensor()
    yield "no gradient", lambda: ours(x), lambda: native(x)
    yield "beside native ops", lambda: (ours(x), native(other)), lambda: (native(x), native(other))
    yield "on a native op's result", lambda: ours(native(x)), lambda: native(native(x))
    yield "forward and backward", differentiate(ours, tensor()), differentiate(native, tensor())


def _torch_gradient(function, x):
    cotangent = torch.ones_like(x)
    x.requires_grad_()
    return lambda: torch.autograd.grad(function(x), x, cotangent)


def _paddle_gradient(function, x):
    cotangent, x.stop_gradient = paddle.ones_like(x), False
    return lambda: function(x).backward(cotangent)


def _mindspore_gradient(function, x):
    gradient = mindspore.grad(lambda x: function(x))
    return lambda: gradient(x)


def measure(options, threads):
    if threads != min(options.threads):
        return
    data = np.linspace(-1, 1, 8, dtype=np.float32)
    frameworks = {
        "torch": (uo.torch.abs, torch.abs, torch.tensor, _torch_gradient),
        "mindspore": (uo.mindspore.abs, mindspore.ops.abs, mindspore.Tensor, _mindspore_gradient),
        "paddle": (uo.paddle.abs, paddle.abs, paddle.to_tensor, _paddle_gradient),
    }
    for name, (ours, native, make, differentiate) in frameworks.items():
        finish = wait_for_mindspore if name == "mindspore" else lambda: None
        cases = list(_cases(ours, native, lambda make=make: make(data), differentiate))
        if name == "mindspore":
            x = mindspore.Tensor(data)
            cases.append(("Abs()(x)", lambda x=x: uo.mindspore.Abs()(x), cases[0][2]))
        for case, *calls in cases:
            field = dict(
                zip(("ours", "native"), (Contender(c, finish) for c in calls), strict=True)
            )
            yield {"framework": name, "case": case, "seconds": race(field, rounds=15)}
        script = _STARTUP.format(name, f"{name}.{make.__name__}")
        runs = [
            subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
            for _ in range(3)
        ]
        yield {
            "framework": name,
            "case": "import and first call",
            "seconds": {"ours": min(map(float, runs))},
        }
