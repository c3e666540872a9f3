"""The call that each op is timed on, for `rows` rows of 4096 elements."""

from typing import NamedTuple

import numpy as np

WIDTH, HEAD, TOP_K = 4096, 128, 8


class Workload(NamedTuple):
    """`arrays` are the leading arguments, and the first `learned` of them get gradients."""

    arrays: list
    learned: int
    attributes: dict


def workloads(rows):
    """For each op, a function that makes its workload."""
    rng = np.random.default_rng(0)

    def data(*shape):
        return rng.standard_normal(shape, np.float32)

    def matrices(count, *more, learned=None, **attributes):
        def make():
            arrays = [data(rows, WIDTH) for _ in range(count)] + [data(*shape) for shape in more]
            return Workload(arrays, len(arrays) if learned is None else learned, attributes)

        return make

    def layer_norm():
        return Workload([data(rows, WIDTH), (WIDTH,), data(WIDTH), data(WIDTH)], 4, {})

    def rotary_embedding():
        tables = [np.tile(data(rows, 1, HEAD // 2), 2) for _ in range(2)]
        return Workload([data(rows, WIDTH // HEAD, HEAD), *tables], 1, {})

    def scatter_kv_cache():
        heads, blocks = WIDTH // HEAD // 2, rows // 16 + 1
        caches = [np.zeros((blocks, 16, heads, HEAD), np.float32) for _ in range(2)]
        tokens = [data(rows, heads, HEAD) for _ in range(2)]
        return Workload([*tokens, *caches, rng.permutation(blocks * 16)[:rows]], 0, {})

    def moe_permute():
        return Workload([data(rows, WIDTH), rng.integers(0, 8, (rows, 2), np.int32)], 1, {})

    def moe_unpermute():
        order = rng.permutation(2 * rows).astype(np.int32)
        return Workload([data(2 * rows, WIDTH), order, data(rows, 2)], 3, {})

    return {
        "abs": matrices(1),
        "sign": matrices(1),
        "add": matrices(2),
        "add_": matrices(2, learned=0),
        "mul": matrices(2),
        "rms_norm": matrices(1, (WIDTH,)),
        "add_rms_norm": matrices(2, (WIDTH,)),
        "layer_norm": layer_norm,
        "silu": matrices(1),
        "gelu": matrices(1),
        "swiglu": matrices(1),
        "softmax": matrices(1),
        "rotary_embedding": rotary_embedding,
        "scatter_kv_cache": scatter_kv_cache,
        "dynamic_quant": matrices(1, learned=0),
        "moe_gating_topk": matrices(1, k=TOP_K),
        "moe_permute": moe_permute,
        "moe_unpermute": moe_unpermute,
    }
