"""A mixture-of-experts layer whose experts are spread over the ranks.

    torchrun --standalone --nproc-per-node 2 examples/expert_parallel/expert_parallel.py

Each rank checks its results and gradients against the same layer in one process.
"""

import torch
import torch.distributed as dist
from torch.distributed.nn.functional import all_to_all_single
from torch.nn import functional

import unified_ops.torch as ops

EXPERTS, CHOSEN, WIDTH, HIDDEN = 8, 2, 16, 12


def exchange(rows, sent, received):
    """Send `sent[r]` of the rows to rank r. The gradient travels back the same way."""
    return all_to_all_single(rows.new_empty(sum(received), rows.shape[1]), rows, received, sent)


def moe(x, router, gate_up, down):
    """`gate_up` and `down` hold only this rank's experts. Every rank must call it."""
    ranks, owned = dist.get_world_size(), len(down)
    weights, experts = ops.moe_route(x @ router, CHOSEN)
    # The copies are sorted by expert, so those for each rank are next to each other.
    permuted, rows, ends = ops.moe_group(x, experts, ranks * owned)

    counts = ends.diff(prepend=ends.new_zeros(1))
    arriving = torch.empty_like(counts)
    dist.all_to_all_single(arriving, counts)
    sent, received = (each.view(ranks, owned).sum(1).tolist() for each in (counts, arriving))
    arrived = exchange(permuted, sent, received)

    # The rows arrive sorted by the rank that sent them. Sort them by this rank's experts.
    owners = torch.arange(owned).repeat(ranks).repeat_interleave(arriving)
    grouped, places, offsets = ops.moe_group(arrived, owners[:, None], owned)
    hidden = ops.swiglu(ops.grouped_matmul(grouped, gate_up, offsets))
    results = ops.grouped_matmul(hidden, down, offsets)
    answers = ops.moe_unpermute(results, places, x.new_ones(len(places), 1))

    return ops.moe_unpermute(exchange(answers, received, sent), rows, weights)


def in_one_process(x, router, gate_up, down):
    """The same layer in torch's own ops, with every expert."""
    top, experts = (x @ router).topk(CHOSEN)
    weights = top.softmax(-1)
    gate, up = torch.einsum("tw,tkwh->tkh", x, gate_up[experts]).chunk(2, -1)
    return torch.einsum("tkh,tkhw,tk->tw", functional.silu(gate) * up, down[experts], weights)


def check(name, tokens, unwanted=()):
    """Each rank r brings `tokens[r]` tokens, none of which chooses an expert in `unwanted`."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    x, router = torch.rand(sum(tokens), WIDTH) + 0.1, torch.randn(WIDTH, EXPERTS) / 4
    router[:, list(unwanted)] = -10
    whole = [
        x,
        router,
        torch.randn(EXPERTS, WIDTH, 2 * HIDDEN),
        torch.randn(EXPERTS, HIDDEN, WIDTH),
    ]

    def share(x, router, gate_up, down):
        return [x.split(tokens)[rank], router, gate_up.chunk(ranks)[rank], down.chunk(ranks)[rank]]

    local = [each.clone().requires_grad_() for each in share(*whole)]
    y = moe(*local)
    y.square().sum().backward()
    dist.all_reduce(local[1].grad)

    expected = in_one_process(*(each.requires_grad_() for each in whole))
    gradients = torch.autograd.grad(expected.square().sum(), whole)
    torch.testing.assert_close(y, expected.split(tokens)[rank], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close([p.grad for p in local], share(*gradients), rtol=1e-3, atol=1e-2)
    print(f"rank {rank}: matches one process with {name}\n", end="", flush=True)


def main():
    dist.init_process_group("gloo")
    ranks = dist.get_world_size()
    check("every expert in use", [24] * ranks)
    check("an expert that gets no tokens", [24] * ranks, unwanted=[1])
    if ranks > 1:
        check("a rank that gets no tokens", [24] * ranks, unwanted=range(EXPERTS // ranks))
        check("a rank that brings no tokens", [0] + [24] * (ranks - 1))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
