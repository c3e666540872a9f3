"""Attention for two sequences, with 4 query heads and 2 key heads. Blocks hold 16 keys."""

import numpy as np
from data import Case, Data, floats, given, integers, scales, zeros

FIRST, SECOND = "npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2"
BOTH = ("a2", "950")
SCALE, KEYS, TABLE = 0.125, [20, 7], [[3, 1], [0, 2]]
MASK = Data(np.triu(np.ones((2048, 2048), "int8"), 1), "int8")


def attend(q, k, v, queries, visible=lambda behind: True, sinks=(-np.inf,) * 4):
    """One query and head at a time. `behind` is how far a key lies before the query's own."""
    out, lse = np.zeros((*q.shape[:2], v.shape[2])), np.zeros((*q.shape[:2], 1))
    for token, head in np.ndindex(q.shape[:2]):
        sequence = int(token >= queries[0])
        start, end = sum(KEYS[:sequence]), sum(KEYS[: sequence + 1])
        own = end - (sum(queries[: sequence + 1]) - token)
        seen = [key for key in range(start, end) if visible(own - key)]
        weights = np.exp(k[seen, head // 2] @ q[token, head] * SCALE)
        total = weights.sum() + np.exp(sinks[head])
        out[token, head], lse[token, head] = weights @ v[seen, head // 2] / total, np.log(total)
    return out, lse


def causal(behind):
    return behind >= 0


def window(behind):
    return 0 <= behind <= 5


def paged(tokens, layout):
    """A cache that holds [tokens, heads, width] in the blocks of `TABLE`."""
    cache = np.full((4, 16, *tokens.values.shape[1:]), 3.0)
    cache[3], cache[1, :4], cache[0, :7] = np.split(tokens.values, [16, 20])
    in_pieces = cache.reshape(4, 16, 2, -1, 32 if tokens.dtype == "int8" else 16)
    layouts = {
        "BSND": cache,
        "BSH": cache.reshape(4, 16, -1),
        "BNSD": cache.swapaxes(1, 2),
        "NZ": np.moveaxis(in_pieces, 1, 3),
    }
    return tokens.but(values=layouts[layout])


def reshaped(data, *shape):
    return data.but(values=data.values.reshape(shape))


Q, K, V = floats(5, 4, 32), floats(27, 2, 32), floats(27, 2, 32)
Q_ROPE, K_ROPE = floats(5, 4, 16), floats(27, 2, 16)
STEP, STEP_ROPE = (each.but(values=each.values[:2]) for each in (Q, Q_ROPE))
PAGES = {"block_table": given(TABLE), "block_size": 16}
NO_LSE = np.zeros(0)


def cases():
    yield from _first_version()
    yield from _second_version()
    packed = {"query": Q, "key": K, "value": V, "head_num": 4, "input_layout": "TND"}
    packed.update(scale=SCALE, actual_seq_qlen=(3, 5), actual_seq_kvlen=(20, 27))
    masked = {"atten_mask": MASK.but(dtype="bool"), "sparse_mode": 3, "next_tockens": 0}
    for form, options, visible in [("full", {}, lambda _: True), ("causal", masked, causal)]:
        out, lse = attend(Q.values, K.values, V.values, [3, 2], visible)
        by_head = np.concatenate([part.swapaxes(0, 1).ravel() for part in (lse[:3], lse[3:])])
        yield (
            form,
            Case(
                "npu_fusion_attention",
                {**packed, **options},
                [out, by_head, np.zeros(0), 0, 0, 4 * (3 * 20 + 2 * 7)],
                decode=lambda y, top, total, *rest: (
                    y,
                    (top + np.log(total))[..., 0].ravel(),
                    *rest,
                ),
                chips=BOTH,
            ),
        )

    arguments = {
        "query": STEP,
        "key_cache": paged(K, "BSND"),
        "value_cache": paged(V, "BSND"),
        "num_kv_heads": 2,
        "num_heads": 4,
        "scale_value": SCALE,
        "block_table": given(TABLE),
        "context_lens": given(KEYS).but(on_host=True),
        "out": zeros(2, 4, 32),
    }
    out, _ = attend(STEP.values, K.values, V.values, [1, 1])
    yield "decode", Case("_npu_paged_attention", arguments, [out], ("out",), chips=BOTH)


def _first_version():
    heads = {"num_heads": 4, "num_key_value_heads": 2, "scale": SCALE}
    ragged = {"query": Q, "input_layout": "TND", "actual_seq_lengths": (3, 5), **heads}
    plain = {"key": K, "value": V, "actual_seq_lengths_kv": (20, 27), **ragged}
    cached = {"key": paged(K, "BSH"), "value": paged(V, "BSH"), **PAGES, **ragged}
    cached.update(actual_seq_lengths_kv=tuple(KEYS), atten_mask=MASK)

    out, lse = attend(Q.values, K.values, V.values, [3, 2])
    yield "encoder", Case(FIRST, {**plain, "softmax_lse_flag": True}, [out, lse], chips=BOTH)
    out, _ = attend(Q.values, K.values, V.values, [3, 2], causal)
    yield "paged", Case(FIRST, {**cached, "sparse_mode": 3}, [out, NO_LSE])
    given_out = {"attention_out": zeros(5, 4, 32), "softmax_lse": zeros(1)}
    arguments = {**cached, "sparse_mode": 3, **given_out, "workspace": zeros(4096)}
    yield "paged, out", Case(FIRST, arguments, [out, None, out], ("attention_out",), chips=BOTH)
    out, _ = attend(Q.values, K.values, V.values, [3, 2], window)
    arguments = {**cached, "sparse_mode": 4, "pre_tokens": 5, "next_tokens": 0}
    yield "paged, window", Case(FIRST, arguments, [out, NO_LSE])

    q, k = np.dstack([Q.values, Q_ROPE.values]), np.dstack([K.values, K_ROPE.values])
    arguments = {**plain, "query_rope": Q_ROPE, "key_rope": K_ROPE, "softmax_lse_flag": True}
    arguments.update(atten_mask=MASK, sparse_mode=3)
    yield "latent prefill", Case(FIRST, arguments, [*attend(q, k, V.values, [3, 2], causal)])

    arguments = {**cached, "query": reshaped(STEP, 2, 1, 4, 32), "input_layout": "BSND"}
    arguments.update(atten_mask=None, actual_seq_lengths=None, softmax_lse_flag=True)
    out, lse = attend(STEP.values, K.values, V.values, [1, 1])
    yield "context parallel", Case(FIRST, arguments, [out[:, None], lse[..., None]])

    k, v = integers(27, 2, 32), integers(27, 2, 32)
    k_scale, v_scale = (scales(2, 1, 32, dtype="float16") for _ in "kv")
    arguments = {
        "query": reshaped(STEP, 2, 4, 1, 32),
        "key": paged(k, "NZ"),
        "value": paged(v, "NZ"),
        "key_antiquant_scale": k_scale,
        "value_antiquant_scale": v_scale,
        "inner_precise": 1,
        "actual_seq_lengths_kv": tuple(KEYS),
        "input_layout": "BNSD",
        **PAGES,
        **heads,
    }
    k, v = k.values * k_scale.values[:, 0], v.values * v_scale.values[:, 0]
    out, _ = attend(STEP.values, k, v, [1, 1])
    yield "int8 cache", Case(FIRST, arguments, [out[:, :, None], NO_LSE])


def _second_version():
    common = {"num_query_heads": 4, "num_key_value_heads": 2, "softmax_scale": SCALE}
    common.update(actual_seq_kvlen=tuple(KEYS), **PAGES)
    sinks = floats(4, low=1, high=4)
    arguments = {
        "query": Q,
        "key": paged(K, "BSH"),
        "value": paged(V, "BSH"),
        "input_layout": "TND",
        "actual_seq_qlen": (3, 5),
        "atten_mask": MASK,
        "sparse_mode": 4,
        "pre_tokens": 5,
        "next_tokens": 0,
        "learnable_sink": sinks,
        **common,
    }
    out, _ = attend(Q.values, K.values, V.values, [3, 2], window, sinks.values)
    yield "sinks", Case(SECOND, arguments, [out, NO_LSE], chips=BOTH)

    def latent(cache_layout):
        cache = paged(K, cache_layout)
        return {"key": cache, "value": cache, "key_rope": paged(K_ROPE, cache_layout), **common}

    q, k = np.dstack([Q.values, Q_ROPE.values]), np.dstack([K.values, K_ROPE.values])
    out = attend(q[:2], k, K.values, [1, 1])[0].swapaxes(0, 1)[:, :, None]
    for layout, rows, cache_layout in [("BNSD", (2, 4, 1), "BNSD"), ("BSND", (2, 1, 4), "NZ")]:
        arguments = {"query": reshaped(STEP, *rows, 32), "input_layout": f"{layout}_NBSD"}
        arguments.update(query_rope=reshaped(STEP_ROPE, *rows, 16), **latent(cache_layout))
        yield f"latent decode, {layout}", Case(SECOND, arguments, [out, NO_LSE])
    out = attend(q, k, K.values, [3, 2], causal)[0].swapaxes(0, 1)
    arguments = {
        "query": Q,
        "query_rope": Q_ROPE,
        "input_layout": "TND_NTD",
        **latent("BNSD"),
        "actual_seq_qlen": (3, 5),
        "atten_mask": MASK,
        "sparse_mode": 3,
        "attention_out": zeros(4, 5, 32),
        "softmax_lse": zeros(5),
        "workspace": zeros(4096),
    }
    yield "speculative, out", Case(SECOND, arguments, [out, None, out], ("attention_out",))
