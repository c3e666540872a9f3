"""What a call costs: `abs` on 8 elements, against each framework's own."""

import functools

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


def _cache_write(make, compile_graph, scatter, pages):
    """A graph that writes one token into two caches. Each cache has `pages` pages of 64 KB."""

    def step(token, keys, values, slots):
        scatter(token, token, keys, values, slots)
        return token + 1

    caches = [np.ones((pages, 16, 8, 128), np.float32) for _ in range(2)]
    given = list(map(make, [np.ones((1, 8, 128), np.float32), *caches, np.array([3])]))
    graph = compile_graph(step)
    return lambda: graph(*given).numpy()


_GRAPHS = {
    "mindspore": mindspore.jit,
    "paddle": functools.partial(paddle.jit.to_static, full_graph=True, backend=None),
}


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
        if name in _GRAPHS:
            scatter = getattr(uo, name).scatter_kv_cache
            writes = (_cache_write(make, _GRAPHS[name], scatter, pages) for pages in (4096, 1))
            cases.append(("a graph's write to 256 MB caches, against 64 KB ones", *writes))
        for case, *calls in cases:
            yield {"framework": name, "case": case, "seconds": _race(finish, *calls)}
        for case, count in (("import and first call", 0), ("the same with 2000 more ops", 2000)):
            seconds = min(first_call(name, more_ops=count) for _ in range(3))
            yield {"framework": name, "case": case, "seconds": {"ours": seconds}}
