"""Every op on DTensors, sharded along each of its dimensions in turn, against one process."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import forms, ops  # noqa: F401
from support.catalog import DETERMINED, constants_of, first_sample
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import unified_ops as uo
import unified_ops.torch as ours
from unified_ops.adapters.common import call_values, facade
from unified_ops.core.plugins.registry import definition_of

# By hand, for each op's first sample: a sharding of its tensors that needs no communication.
ROWS = {"rms_norm": [0, None], "add_rms_norm": [0, 0, None], "layer_norm": [0, None, None]}
ROWS |= {"attention": [1, 1, 1], "moe_permute": [1, None], "moe_unpermute": [1, None, None]}
ROWS |= {"rotary_embedding": [0, None, None], "scatter_kv_cache": [1, 1, 2, 2, None]}
ROWS |= {"moe_route": [0], "moe_group": [1, None], "top_k_top_p": [0, 0, 0]}
ROWS |= {"varlen_attention": [1, 1, 1], "swiglu_quant": [0], "add_rms_norm_quant": [0, 0, None]}
ROWS |= {"adamw_": [0, 0, 0, 0, None], "matmul": [0, None], "linear_cross_entropy": [0, None, 0]}
# These need none if every tensor is cut along its first dimension.
BY_FIRST = "abs add add_ cross_entropy dynamic_quant gated_activation gelu moe_gating_topk mul sign"
BY_FIRST += " silu softmax swiglu"


def evaluate(op, given, inputs, whole):
    constants = constants_of(op.name)
    varied = [x for place, x in enumerate(inputs) if place not in constants]
    leaves = [x.requires_grad_() for x in varied if x.is_floating_point()]
    has_gradient = any(each.differentiable for each in op.outputs)
    given = call_values.with_inputs(
        op, given, [(x if has_gradient else x.detach()).clone() for x in inputs]
    )
    with CommDebugMode() as communication:
        returned = call_values.call_with(facade.function_of("torch", op), op, given)
    outputs = call_values.flatten(call_values.as_outputs(op, given, returned))
    found = list(map(whole, outputs))
    if has_gradient:
        loss = sum(y.sin().sum() for y in found if y.requires_grad)
        found += map(whole, torch.autograd.grad(loss, leaves))
    return found, outputs[0], communication.get_total_counts()


def check(name, mesh, rows):
    op = definition_of(name)
    given = first_sample(name, lambda x: torch.tensor(x.array), rows=rows)
    inputs = call_values.inputs_of(op, given)
    expected = evaluate(op, given, [x.clone() for x in inputs], lambda y: y)[0]

    def run(dims):
        placements = [Replicate() if dim is None else Shard(dim) for dim in dims]
        sharded = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, placements, strict=True)]
        found, first, collectives = evaluate(op, given, sharded, lambda y: y.full_tensor())
        torch.testing.assert_close(found, expected, msg=lambda text: f"{name} on {dims}: {text}")
        return first.placements[0].is_shard() and not collectives

    for axis in range(max(x.ndim for x in inputs)):
        run([axis if axis < x.ndim else None for x in inputs])
    if name in (*BY_FIRST.split(), *ROWS) or name.startswith("demo::"):
        stays_sharded = run(ROWS.get(name, [0] * len(inputs)))
        assert stays_sharded == (name != "demo::cube_kernel"), name


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
for name in [*DETERMINED, "demo::cube", "demo::cube_kernel"]:
    check(name, mesh, rows=4)
for name in ("abs", "rms_norm", "softmax"):
    check(name, mesh, rows=5)
forms.register()
whole = torch.arange(8.0).reshape(4, 2)
x = distribute_tensor(whole, mesh, [Shard(0)])
torch.testing.assert_close(ours.mul(x, 2).full_tensor(), whole * 2)
torch.testing.assert_close(ours.forms.tripled(x).full_tensor(), whole * 3)
assert ours.forms.summary(x)[1:] == (2, 7, 28.0, False)
for function, problem in (
    (ours.dropout, "dropout: it draws random numbers"),
    (lambda x: ours.forms.log(x, "log", 0), "log: it has an effect"),
    (lambda x: ours.forms.plus_count(x, torch.ones(2)), "plus_count: 'lengths' stays on the host"),
):
    with pytest.raises(Exception, match=f"{problem}.*takes no DTensor"):
        function(x)
with pytest.raises(RuntimeError, match="masked_select"):  # DTensor's own error comes first.
    ours.masked_select(x, x > 1)
for group in dist.group.WORLD, mesh:
    with pytest.raises(ValueError, match=r"'group' has the backends '.*gloo', and so no HCCL"):
        uo.communicator_name(group)
Path(f"passed_{dist.get_rank()}").touch()
dist.destroy_process_group()
