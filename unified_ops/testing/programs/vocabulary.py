"""The statements and inputs that programs are made of.

Each op stands beside its formula in native ops, which is written from the op's documentation.
A matrix is 4 by 4, a row has the shape (4,), and a column (4, 1).
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unified_ops.testing.programs.program import Backward, Form, Input

PLUGIN = "unified_ops.testing.programs.plugin"
_ANY = "matrix|row|column"


@dataclass(frozen=True)
class Vocabulary:
    """`inputs` are beside those of `random_inputs`. A script imports `modules` for the ops."""

    forms: tuple[Form, ...]
    inputs: tuple[Input, ...] = ()
    backwards: tuple[Backward, ...] = ("none", "first", "repeated", "second")
    modules: tuple[str, ...] = ()


def form(signature: str, native: str, **options: Any) -> Form:
    """`signature` is like "a b:row|column -> r". A name with no kind is a matrix."""
    takes, gives = (
        {name: kind or "matrix" for name, _, kind in (word.partition(":") for word in side.split())}
        for side in signature.split("->")
    )
    for key in ("saves", "writes", "constants"):
        options[key] = tuple(options.get(key, "").split())
    if "op" in options:
        options.setdefault("ours", f"{', '.join(gives)} = call" if gives else "call")
    kinds = {name: tuple(kind.split("|")) for name, kind in takes.items()}
    return Form(native, kinds, gives, **options)


def _op(name: str, arguments: Mapping[str, str], signature: str, native: str, **more: Any) -> Form:
    return form(signature, native, op=name, arguments=arguments, **more)


def random_inputs(rng: np.random.Generator) -> tuple[Input, ...]:
    def data(*shape: int) -> tuple[np.ndarray, ...]:
        return tuple(rng.uniform(-2, 2, (2, *shape)).round(3).astype(np.float32))

    return (
        Input("x", "matrix", "leaf", data(4, 4)),
        Input("y", "matrix", "leaf", data(4, 4)),
        Input("w", "row", "leaf", data(4)),
        Input("buffer", "matrix", "constant", data(4, 4)),
        Input("memory", "matrix", "state", data(4, 4)),
        Input("keys", "cache", "state", data(2, 2, 1, 4)),
        Input("values", "cache", "state", data(2, 2, 1, 4)),
    )


NATIVE = (
    form("a -> r", "r = a * 0.75", weight=2),
    form("a -> r", "r = tanh(a)", saves="r"),
    form("a -> r", "r = sin(a)", saves="a"),
    form("a -> r", "r = stop(a) * 0.5", constants="r"),
    form(f"a b:{_ANY} -> r", "r = a + b", weight=2),
    form(f"a b:{_ANY} -> r", "r = a * b", saves="a b"),
    form("a b -> r", "r = matmul(a, b) * 0.25", saves="a b"),
    form("a -> r:column", "r = row_mean(a)", weight=0.5),
    form("a -> r", "r = transposed(a)", alias="view", weight=1.5),
    form("a -> r", "r = a.reshape((2, 8)).reshape((4, 4))", alias="view", weight=0.5),
    form("a -> r:row", "r = a[1]", alias="view"),
    form("a -> r:row", "r = a[:, 2]", alias="view"),
    form("a b ->", "increase(a, b)", writes="a", weight=2),
    form("a b ->", "assign(a, b * 0.5)", writes="a"),
    form("a:row b:row ->", "increase(a, b)", writes="a"),
)

_RMS = "_s = 1 / sqrt(row_mean({x} * {x}) + 0.25); r = {x} * _s * g; s = stop(_s)"
_IN_FLOAT32 = {"dtype": "'float32'"}
_HEADS = "{}.reshape((1, 1, 4, 4))"
_TOKENS = "stop({})[:2].reshape((2, 1, 4))"
_AS_CACHE = "stop(a).reshape((2, 2, 1, 4))"
# The first token goes to slot 3, and the second to slot 0. `place` is that as a matrix.
_SCATTER = (
    "assign({0}, ({0}.reshape((4, 4)) * (1 - row_mean(place) * 4) + matmul(place, stop({1})))"
    ".reshape((2, 2, 1, 4)))"
)
# The losses of the logits {} for `labels`. The ignored row picks all classes, and so gives log(1).
_LOSS = "r = -log(row_mean(softmax({}) * picks) * 4)"

BUILT_IN = (
    _op("abs", {"x": "a"}, "a -> r", "r = absolute(a)", saves="a", weight=2),
    _op("sign", {"x": "a"}, "a -> r", "r = signum(a)", weight=0.5),
    _op("add", {"x": "a", "y": "b"}, f"a b:{_ANY} -> r", "r = a + b"),
    _op("add", {"x": "a", "y": "b", "alpha": "0.5"}, "a b -> r", "r = a + b * 0.5"),
    _op("mul", {"x": "a", "y": "b"}, f"a b:{_ANY} -> r", "r = a * b", saves="a b", weight=2),
    _op("silu", {"x": "a"}, "a -> r", "r = a * sigmoid(a)", saves="a", weight=2),
    _op(
        "gelu",
        {"x": "a", "approximate": "'tanh'"},
        "a -> r",
        "r = a * 0.5 * (1 + tanh((a + a * a * a * 0.044715) * 0.7978845608028654))",
        saves="a",
    ),
    _op("softmax", {"x": "a"}, "a -> r", "r = softmax(a)", saves="r"),
    _op(
        "swiglu",
        {"x": "beside(a, b)"},
        "a b -> r",
        "_a = a * 0.5; r = _a * sigmoid(_a * 2) * (b * 2)",
    ),
    _op(
        "gated_activation",
        {"gate": "a", "up": "b"},
        "a b -> r",
        "r = a * sigmoid(a) * b",
        saves="a b",
    ),
    _op(
        "rms_norm",
        {"x": "a", "gamma": "g", "eps": "0.25"},
        "a g:row -> r s:column",
        _RMS.format(x="a"),
        saves="a g",
        constants="s",
    ),
    _op(
        "add_rms_norm",
        {"x": "a", "residual": "b", "gamma": "g", "eps": "0.25"},
        "a b g:row -> r s:column t",
        "t = a + b; " + _RMS.format(x="t"),
        saves="a b g t",
        constants="s",
        weight=1.5,
    ),
    _op(
        "layer_norm",
        {"x": "a", "normalized_shape": "(4,)", "weight": "g", "eps": "0.25"},
        "a g:row -> r m:column s:column",
        "_m = row_mean(a); _d = a - _m; _s = 1 / sqrt(row_mean(_d * _d) + 0.25); "
        "r = (a * _s - _m * _s) * g; m = stop(_m); s = stop(_s)",
        saves="a g",
        constants="m s",
    ),
    _op(
        "rotary_embedding",
        {"x": "a", "cos": "b", "sin": "c"},
        "a b c -> r",
        "r = a * b + beside(-a[:, 2:], a[:, :2]) * c",
        saves="a b c",
        weight=0.5,
    ),
    _op(
        "rotary_embedding",
        {"x": "a", "cos": "b[:, :2] * 1.0", "sin": "b[:, 2:] * 1.0"},
        "a b -> r",
        "_t = a[:, :2] * b[:, :2] + beside(-a[:, 1:2], a[:, :1]) * b[:, 2:]; "
        "r = beside(_t, a[:, 2:])",
        saves="a b",
        weight=0.25,
    ),
    _op(
        "attention",
        {"q": _HEADS.format("a"), "k": _HEADS.format("b"), "v": _HEADS.format("c")},
        "a b c -> r",
        "r = matmul(softmax(matmul(a, transposed(b)) * 0.5), c)",
        ours="r = call[0].reshape((4, 4))",
        saves="a b c r",
        weight=0.5,
    ),
    _op(
        "attention",
        {
            "q": _HEADS.format("a"), "k": _HEADS.format("b"), "v": _HEADS.format("c"),
            "bias": "d",
        },
        "a b c d -> r",
        "r = matmul(softmax(matmul(a, transposed(b)) * 0.5 + d), c)",
        ours="r = call[0].reshape((4, 4))",
        saves="a b c d r",
        weight=0.25,
    ),
    _op(
        "varlen_attention",
        {
            "q": "a.reshape((4, 1, 4))", "k": "b.reshape((4, 1, 4))", "v": "c.reshape((4, 1, 4))",
            "cu_seqlens_q": "[0, 0, 4]", "cu_seqlens_k": "[0, 0, 4]",
        },
        "a b c -> r",
        "r = matmul(softmax(matmul(a, transposed(b)) * 0.5), c)",
        ours="r = call[0].reshape((4, 4))",
        saves="a b c r",
        weight=0.25,
    ),
    _op(
        "paged_attention",
        {
            "q": "a.reshape((4, 1, 4))", "key_cache": "k", "value_cache": "v",
            "block_table": "table", "cu_seqlens_q": "[0, 4]", "seqlens_k": "[4]", "causal": "False",
        },
        "a k:cache v:cache -> r",
        "_s = matmul(a, transposed(k.reshape((4, 4)))) * 0.5; "
        "r = stop(matmul(softmax(_s), v.reshape((4, 4))))",
        ours="r = call[0].reshape((4, 4))",
        constants="r",
    ),
    _op(
        "merge_attention",
        {"out_a": "a", "lse_a": "g", "out_b": "b", "lse_b": "h"},
        "a g:row b h:row -> r",
        "r = b + (a - b) * sigmoid(g - h).reshape((4, 1))",
        ours="r, _lse = call",
        saves="a g b h",
        weight=0.5,
    ),
    _op(
        "moe_gating_topk",
        {"logits": "a", "k": "1"},
        "a -> r:column",
        "r = row_max(softmax(a))",
        ours="r, _experts = call",
        saves="a r",
        weight=0.5,
    ),
    _op(
        "moe_permute",
        {"tokens": "a", "experts": "experts"},
        "a -> r",
        "r = matmul(order, a)",
        ours="r, _rows = call",
        weight=0.5,
    ),
    _op(
        "moe_route",
        {"logits": "a", "k": "1", "renormalize": "False", "scale": "2.0"},
        "a -> r:column",
        "r = row_max(softmax(a)) * 2",
        ours="r, _experts = call",
        saves="a r",
        weight=0.5,
    ),
    _op(
        "moe_group",
        {"tokens": "a", "experts": "experts", "num_experts": "3"},
        "a -> r",
        "r = matmul(order, a)",
        ours="r, _rows, _offsets = call",
        weight=0.25,
    ),
    _op(
        "moe_group",
        {"tokens": "a", "experts": "experts", "num_experts": "3", "first": "0", "count": "2"},
        "a -> r",
        "r = matmul(order, a * (1 - place[3].reshape((4, 1))))",
        ours="r, _rows, _offsets = call",
        weight=0.25,
    ),
    _op(
        "top_k_top_p",
        {"logits": "a", "k": "rows"},
        "a -> r:column",
        "r = stop(row_max(a))",
        ours="r = row_max(call)",
        constants="r",
        weight=0.25,
    ),
    _op(
        "swiglu_quant",
        {"x": "a"},
        "a -> r:column",
        "r = stop(row_max(absolute(a[:, :2] * sigmoid(a[:, :2]) * a[:, 2:])))",
        ours="r = call[1].reshape((4, 1)) * 127",
        constants="r",
        weight=0.25,
    ),
    _op(
        "add_rms_norm_quant",
        {"x": "a", "residual": "b", "gamma": "g", "eps": "0.25"},
        "a b g:row -> r:column t",
        "t = stop(a + b); r = stop(row_max(absolute(t * g)) / sqrt(row_mean(t * t) + 0.25))",
        ours="_y, _scale, t = call; r = _scale.reshape((4, 1)) * 127",
        constants="r t",
        weight=0.25,
    ),
    _op(
        "moe_unpermute",
        {"permuted": "a", "rows": "rows", "weights": "b"},
        "a b:column -> r",
        "r = matmul(transposed(order), a) * b",
        saves="a b",
    ),
    _op(
        "dynamic_quant",
        {"x": "a"},
        "a -> r:column",
        "r = stop(row_max(absolute(a)))",
        ours="r = call[1].reshape((4, 1)) * 127",
        constants="r",
        weight=0.5,
    ),
    _op(
        "matmul",
        {"x": "a", "weight": "b", "bias": "g", "transpose": "True"},
        "a b g:row -> r",
        "r = (matmul(a, transposed(b)) + g) * 0.25",
        ours="r = call * 0.25",
        saves="a b",
    ),
    _op(
        "quantize_weight",
        {"weight": "a", "transpose": "True"},
        "a -> r:column",
        "r = stop(row_max(absolute(a)))",
        ours="r = call[1].reshape((4, 1)) * 127",
        constants="r",
        weight=0.25,
    ),
    _op(
        "weight_only_matmul",
        {"x": "a", "weight": "codes", "scale": "gains", "bias": "g"},
        "a g:row -> r",
        "r = matmul(a, widened) + g",
        weight=0.5,
    ),
    _op(
        "quant_matmul",
        {"x": "codes", "weight": "codes", "x_scale": "g", "weight_scale": "gains", **_IN_FLOAT32},
        "g:row -> r",
        "r = stop(squared * g.reshape((4, 1)))",
        constants="r",
        weight=0.25,
    ),
    _op(
        "grouped_matmul",
        {"x": "a", "weight": "beside(b, c).reshape((2, 4, 4))", "offsets": "ends"},
        "a b c -> r",
        "_w = beside(b, c).reshape((2, 4, 4)); "
        "r = (matmul(a, _w[0]) * first_group + matmul(a, _w[1]) * second_group) * 0.25",
        ours="r = call * 0.25",
        saves="a",
        weight=0.5,
    ),
    _op(
        "quant_grouped_matmul",
        {
            "x": "codes", "weight": "codes_twice", "offsets": "ends",
            "x_scale": "g", "weight_scale": "gains_twice", **_IN_FLOAT32,
        },
        "g:row -> r",
        "r = stop(squared * g.reshape((4, 1)) * (first_group + second_group))",
        constants="r",
        weight=0.25,
    ),
    _op(
        "cross_entropy",
        {"logits": "a", "target": "labels"},
        "a -> r:column",
        _LOSS.format("a"),
        ours="r = call[0].reshape((4, 1)) * 1.0",
        saves="a",
        weight=0.5,
    ),
    _op(
        "linear_cross_entropy",
        {"x": "a", "weight": "b", "target": "labels", "softcap": "2.0"},
        "a b -> r:column",
        _LOSS.format("tanh(matmul(a, transposed(b)) * 0.5) * 2"),
        ours="r = call[0].reshape((4, 1)) * 1.0",
        saves="a b",
        weight=0.5,
    ),
    # Native ops cannot repeat our draws, so nothing is dropped. The op still draws.
    _op("dropout", {"x": "a", "p": "0.0"}, "a -> r", "r = a * 1.0", ours="r, _mask = call",
        weight=0.5),
    _op(
        "masked_select",
        {"x": "a", "mask": "third_column"},
        "a -> r:row",
        "r = a[:, 2] * 1.0",
        ours="r = call.reshape((4,)) * 1.0",
        weight=0.5,
    ),
    _op("add_", {"x": "a", "y": "b"}, f"a b:{_ANY} ->", "increase(a, b)", writes="a", weight=4),
    _op("add_", {"x": "a", "y": "b"}, "a:row b:row ->", "increase(a, b)", writes="a", weight=2),
    _op(
        "add_",
        {"x": "a", "y": "b", "alpha": "-0.5"},
        "a b -> r",
        "increase(a, b * -0.5); r = a",
        writes="a",
        alias="same",
        weight=2,
    ),
    _op(
        "scatter_kv_cache",
        {
            "key": _TOKENS.format("a"), "value": _TOKENS.format("b"),
            "key_cache": "k", "value_cache": "v", "slots": "slots",
        },
        "a b k:cache v:cache ->",
        f"{_SCATTER.format('k', 'a')}; {_SCATTER.format('v', 'b')}",
        writes="k v",
        constants="k v",
        weight=2,
    ),
    # With beta2 = 0 the second moment is the square of the gradient, whatever it held before. The
    # first step corrects the first moment by 1 / (1 - beta1), which is 2.
    _op(
        "adamw_",
        {
            "param": "k", "exp_avg": "v", "step": "first_step",
            "exp_avg_sq": f"absolute({_AS_CACHE}) + 1", "grad": _AS_CACHE,
            "lr": "0.25", "beta1": "0.5", "beta2": "0.0", "eps": "1.0", "weight_decay": "0.5",
        },
        "a k:cache v:cache ->",
        f"_g = {_AS_CACHE}; assign(v, (v + _g) * 0.5); "
        "assign(k, k * 0.875 - v * 0.5 / (absolute(_g) + 1))",
        writes="k v",
        constants="k v",
    ),
    _op("abs", {"x": "a"}, "a:cache -> r", "r = absolute(a).reshape((4, 4)) * 0.5",
        ours="r = call.reshape((4, 4)) * 0.5"),
)  # fmt: skip

_PLUGINS = (
    _op("programs::soft", {"x": "a", "gain": "0.5"}, "a -> r", "r = tanh(a * 0.5) + a", saves="a"),
    _op("programs::wave", {"x": "a"}, "a -> r", "r = a * sin(a)", saves="a"),
    _op(
        "programs::centre",
        {"x": "a"},
        "a -> m:column r t",
        "_m = row_mean(a); m = stop(_m); r = a - _m; t = a * 2",
        constants="m",
    ),
    _op(
        "programs::unit",
        {"x": "a"},
        "a -> r",
        "r = a * (1 / sqrt(row_mean(a * a) + 0.25))",
        saves="a",
    ),
    _op(
        "programs::fan",
        {"xs": "[a, b]"},
        "a b -> r t",
        "r = a * 0.5 * 2; t = b - a * 0.5",
        saves="a b",
        weight=0.5,
    ),
    _op(
        "programs::fan",
        {"xs": "[a, b]", "bias": "c"},
        "a b c:row -> r t",
        "r = a + c; t = b - a * 0.5",
        saves="a b c",
        weight=0.5,
    ),
    _op(
        "programs::blend",
        {"average": "a", "x": "b"},
        "a b ->",
        "increase(a, (b - a) * 0.5)",
        saves="b",
        writes="a",
        weight=2,
    ),
    _op("programs::sin_", {"x": "a"}, "a ->", "increase(a, sin(a * 0.5 * 2) - a)", writes="a"),
    _op(
        "programs::swap",
        {"x": "a", "y": "b"},
        "a b ->",
        "_d = b - a; increase(a, _d); increase(b, -_d)",
        writes="a b",
    ),
)

_CODES = np.array([[1, -2, 0, 1], [2, 1, -1, 0], [0, 1, 1, -2], [-1, 0, 2, 1]], np.int8)
_GAINS = np.array([0.25, 0.125, -0.125, 0.1875], np.float32)
# Tensors that any form may name.
FIXED: dict[str, np.ndarray] = {
    "slots": np.array([3, 0], np.int64),
    "table": np.array([[1, 0]], np.int32),
    "place": np.array([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]], np.float32),
    "experts": np.array([[2], [0], [1], [0]], np.int32),
    "rows": np.array([3, 0, 2, 1], np.int32),
    "order": np.array([[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0], [1, 0, 0, 0]], np.float32),
    "codes": _CODES,
    "codes_twice": np.stack([_CODES] * 2),
    "gains": _GAINS,
    "gains_twice": np.stack([_GAINS] * 2),
    "widened": _CODES * _GAINS,
    "squared": _CODES @ _CODES * _GAINS,
    "ends": np.array([1, 3], np.int64),
    "first_group": np.array([[1], [0], [0], [0]], np.float32),
    "second_group": np.array([[0], [1], [1], [0]], np.float32),
    "third_column": np.array([[False, False, True, False]] * 4),
    "labels": np.array([2, -100, 0, 3], np.int64),
    "picks": np.array([[0, 0, 1, 0], [1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1]], np.float32),
    "first_step": np.array([1], np.int64),
    "two": np.array(2, np.int32),
}


def everything() -> Vocabulary:
    importlib.import_module(PLUGIN)
    return Vocabulary((*NATIVE, *BUILT_IN, *_PLUGINS), modules=(PLUGIN,))
