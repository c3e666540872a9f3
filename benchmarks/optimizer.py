"""adamw_ against torch's fused AdamW: one step over a list of parameters, on the same tensors."""

import torch
from timing import Contender, race

import unified_ops.torch

_WIDTH, _KEYS, _HIDDEN = 576, 192, 1536
_LAYER = [(_WIDTH, _WIDTH), (_KEYS, _WIDTH)] * 2 + [(_HIDDEN, _WIDTH)] * 3 + [(_WIDTH,)] * 2
CASES = {
    "SmolLM2-135M, 272 tensors": [(49152, _WIDTH), *_LAYER * 30, (_WIDTH,)],
    "one of 4096 x 4096": [(4096, 4096)],
    "one of 512 x 512": [(512, 512)],
    "200 of 1024": [(1024,)] * 200,
}


def _contenders(shapes, dtype):
    params = [torch.empty(shape, dtype=dtype).normal_() for shape in shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = torch.optim.AdamW(params, 1e-3, fused=True)
    optimizer.step()  # Makes the moments, which both contenders then update.
    states = [optimizer.state[param] for param in params]
    step = torch.ones((), dtype=torch.int64)

    def ours():
        step.add_(1)
        for param, state in zip(params, states, strict=True):
            moments = state["exp_avg"], state["exp_avg_sq"]
            unified_ops.torch.adamw_(param, *moments, param.grad, step, 1e-3)

    return {"ours": Contender(ours), "torch": Contender(optimizer.step)}


def measure(options, threads):
    torch.set_num_threads(threads)
    for dtype in options.dtypes:
        for name, shapes in CASES.items():
            seconds = race(_contenders(shapes, getattr(torch, dtype)))
            yield {"case": name, "dtype": dtype, "seconds": seconds}
