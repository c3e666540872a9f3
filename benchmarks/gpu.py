"""Time the example plugin's softplus against torch's own on a GPU, side by side.

Install examples/acme_ops first. A ratio below 1 means that ours is faster.
"""

import statistics
import time
from collections.abc import Callable

import torch

import unified_ops.torch as ours

Call = Callable[[], object]


def microseconds(call: Call, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count * 1e6


def compare(name: str, calls: tuple[Call, Call], count: int) -> None:
    """The two take turns, and the first round is a warm-up."""
    rounds = [[microseconds(call, count) for call in calls] for _ in range(10)][1:]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {name} | {mine:.1f} | {theirs:.1f} | {mine / theirs:.2f} |")


def forward(x: torch.Tensor) -> tuple[Call, Call]:
    return lambda: ours.acme.softplus(x), lambda: torch.nn.functional.softplus(x)


def with_backward(x: torch.Tensor) -> tuple[Call, Call]:
    x, grad = x.detach().requires_grad_(), torch.ones_like(x)
    mine, theirs = forward(x)
    return (
        lambda: torch.autograd.grad(mine(), x, grad),
        lambda: torch.autograd.grad(theirs(), x, grad),
    )


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Call | Ours (us) | torch (us) | Ratio |\n|---|---|---|---|")
    for dtype in "float32", "bfloat16":
        x = torch.randn(8192, 8192, dtype=getattr(torch, dtype), device="cuda")
        compare(f"{dtype}, 8192 x 8192", forward(x), 50)
        compare(f"{dtype}, with the backward", with_backward(x), 50)
        compare(f"{dtype}, half of each row", forward(x[:, :4096]), 50)
        compare(f"{dtype}, every other column", forward(x[:, ::2]), 50)
        compare(f"{dtype}, transposed", forward(x.T), 20)
        compare(f"{dtype}, 1 x 4096", forward(x[:1, :4096]), 2000)


if __name__ == "__main__":
    main()
