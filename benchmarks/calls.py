"""What a call costs: `abs` on 8 elements, against each framework's own."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
from peers import mindspore, paddle, torch, wait_for_mindspore
from startup import first_call
from timing import Contender, race

import unified_ops as uo

_DATA = np.linspace(-1, 1, 8, dtype=np.float32)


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


def _race(finish, ours, native):
    return race({"ours": Contender(ours, finish), "native": Contender(native, finish)}, rounds=15)


def measure(options, threads):
    if threads != min(options.threads):
        return
    frameworks = {
        "torch": (uo.torch.abs, torch.abs, torch.tensor, _torch_gradient),
        "mindspore": (uo.mindspore.abs, mindspore.ops.abs, mindspore.Tensor, _mindspore_gradient),
        "paddle": (uo.paddle.abs, paddle.abs, paddle.to_tensor, _paddle_gradient),
    }
    for name, (ours, native, make, differentiate) in frameworks.items():
        finish = wait_for_mindspore if name == "mindspore" else lambda: None
        cases = list(_cases(ours, native, lambda make=make: make(_DATA), differentiate))
        if name == "mindspore":
            x = mindspore.Tensor(_DATA)
            cases.append(("Abs()(x)", lambda x=x: uo.mindspore.Abs()(x), cases[0][2]))
        for case, *calls in cases:
            yield {"framework": name, "case": case, "seconds": _race(finish, *calls)}
        seconds = min(first_call(name) for _ in range(3))
        yield {"framework": name, "case": "import and first call", "seconds": {"ours": seconds}}
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "UNIFIED_OPS_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, __file__], env=environment)
    case = "no gradient, before `unified-ops build`"
    yield {"framework": "mindspore", "case": case, "seconds": json.loads(printed)}


if __name__ == "__main__":
    x = mindspore.Tensor(_DATA)
    print(
        json.dumps(
            _race(wait_for_mindspore, lambda: uo.mindspore.abs(x), lambda: mindspore.ops.abs(x))
        )
    )
