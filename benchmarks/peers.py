"""Each op as a user would write it in a framework's own ops. Statistics are left out."""

import unified_ops.mindspore  # noqa: F401  # First: it lets MindSpore load beside Paddle.

# isort: split
import mindspore
import paddle
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from workloads import HEAD, WIDTH

from unified_ops.adapters.torch.tensors import TENSORS
from unified_ops.core.plugins import extensions, registry

# `mindspore.runtime.synchronize` does nothing on the CPU.
wait_for_mindspore = mindspore.ops.primitive._pynative_executor.sync


def _composed(concat, argsort, take, silu, softmax, rms_norm, row_max, cast, int8):
    """Peers that are written the same way in every framework, from the functions given."""

    def add_rms_norm(x, residual, gamma):
        total = x + residual
        return rms_norm(total, gamma), total

    def rotary_embedding(x, cos, sin):
        return x * cos + concat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin

    def dynamic_quant(x):
        scale = row_max(x.abs()) / 127
        return cast((x / scale).round(), int8), scale

    def moe_permute(tokens, experts):
        order = argsort(experts.reshape((-1,)))
        return take(tokens, order // experts.shape[1]), argsort(order)

    def moe_unpermute(permuted, rows, weights):
        return (take(permuted, rows).reshape((*weights.shape, WIDTH)) * weights.unsqueeze(2)).sum(1)

    return {
        "abs": lambda x: x.abs(),
        "sign": lambda x: x.sign(),
        "add": lambda x, y: x + y,
        "add_": lambda x, y: x.add_(y),
        "mul": lambda x, y: x * y,
        "silu": lambda x: silu(x),
        "softmax": lambda x: softmax(x, -1),
        "swiglu": lambda x: silu(x[:, : WIDTH // 2]) * x[:, WIDTH // 2 :],
        "gated_activation": lambda gate, up: silu(gate) * up,
        "moe_gating_topk": lambda x, k: tuple(softmax(x, -1).topk(k)),
        "rms_norm": rms_norm,
        "add_rms_norm": add_rms_norm,
        "rotary_embedding": rotary_embedding,
        "dynamic_quant": dynamic_quant,
        "moe_permute": moe_permute,
        "moe_unpermute": moe_unpermute,
    }


def _scatter(put):
    def scatter_kv_cache(key, value, key_cache, value_cache, slots):
        put(key_cache.reshape((-1, *key.shape[1:])), slots, key)
        put(value_cache.reshape((-1, *key.shape[1:])), slots, value)

    return scatter_kv_cache


def _by_hand(x, gamma):
    return x * ((x * x).mean(-1).unsqueeze(-1) + 1e-6).rsqrt() * gamma


def traced_reference(name, given, attributes):
    """For an op with no peer in this file: its reference, traced into a graph of torch's ops."""
    op, harness = registry.get(name), extensions.load_adapter("torch").harness("cpu")

    def reference(*tensors):
        supply = iter(tensors)
        values = op.bind([next(supply) if torch.is_tensor(x) else x for x in given], attributes)
        return tuple(harness.reference(op, values, op.infer(TENSORS.specs(op, values))))

    graph = make_fx(reference)(*filter(torch.is_tensor, given))
    return lambda *args, **_: graph(*[x for x in args if isinstance(x, torch.Tensor)])


def _for_serving(basic):
    """Peers of the serving ops. Only torch has every function that they need."""

    def add_rms_norm_quant(x, residual, gamma):
        y, total = basic["add_rms_norm"](x, residual, gamma)
        return *basic["dynamic_quant"](y), total

    def moe_route(logits, k):
        weights, experts = logits.softmax(-1).topk(k)
        return weights / weights.sum(-1, keepdim=True), experts

    def moe_group(tokens, experts, num_experts):
        counts = (experts.reshape(-1, 1) == torch.arange(num_experts)).sum(0)
        return *basic["moe_permute"](tokens, experts), counts.cumsum(0)

    def merge_attention(out_a, lse_a, out_b, lse_b):
        share = torch.sigmoid(lse_b - lse_a).unsqueeze(-1).to(out_a.dtype)
        return torch.lerp(out_a, out_b, share), torch.logaddexp(lse_a, lse_b)

    def top_k_top_p(logits, k, p):
        """This peer knows that no row keeps more than 50 logits, so it needs no full sort."""
        top, places = logits.topk(50)
        chances = top.softmax(-1)
        top = top.masked_fill(chances.cumsum(-1) - chances >= p[:, None], -torch.inf)
        return torch.full_like(logits, -torch.inf).scatter_(1, places, top)

    return {
        "swiglu_quant": lambda x: basic["dynamic_quant"](basic["swiglu"](x)),
        **{
            f.__name__: f
            for f in (add_rms_norm_quant, moe_route, moe_group, merge_attention, top_k_top_p)
        },
    }


def torch_ops():
    functional = torch.nn.functional
    basic = _composed(
        torch.cat,
        lambda x: torch.argsort(x, stable=True),
        lambda x, rows: x.index_select(0, rows),
        functional.silu,
        torch.softmax,
        lambda x, gamma: functional.rms_norm(x, (WIDTH,), gamma, 1e-6),
        lambda x: x.amax(-1, keepdim=True),
        torch.Tensor.to,
        torch.int8,
    )
    return {
        **basic,
        **_for_serving(basic),
        "dropout": lambda x, p: functional.dropout(x, p),
        "masked_select": lambda x, mask: torch.masked_select(x, mask),
        "gelu": lambda x: functional.gelu(x),
        "layer_norm": lambda x, shape, weight, bias: functional.layer_norm(x, shape, weight, bias),
        "scatter_kv_cache": _scatter(lambda cache, slots, rows: cache.index_copy_(0, slots, rows)),
    }


def mindspore_ops():
    ops = mindspore.ops
    layer_norm = ops.LayerNorm(1, 1, 1e-5)
    return {
        **_composed(
            ops.cat,
            ops.argsort,
            lambda x, rows: ops.gather(x, rows, 0),
            ops.silu,
            ops.softmax,
            _by_hand,
            lambda x: x.amax(-1, True),
            ops.cast,
            mindspore.int8,
        ),
        "gelu": ops.gelu,
        "layer_norm": lambda x, shape, weight, bias: layer_norm(x, weight, bias)[0],
    }


def paddle_ops():
    functional = paddle.nn.functional
    return {
        **_composed(
            paddle.concat,
            lambda x: paddle.argsort(x, stable=True),
            paddle.index_select,
            functional.silu,
            functional.softmax,
            _by_hand,
            lambda x: x.max(-1, keepdim=True),
            paddle.cast,
            paddle.int8,
        ),
        "gelu": functional.gelu,
        "swiglu": paddle.incubate.nn.functional.swiglu,
        "layer_norm": functional.layer_norm,
        "scatter_kv_cache": _scatter(paddle.scatter_),
    }
