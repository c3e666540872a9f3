"""The ops that write and read a paged cache, of 3 blocks with 4 slots each."""

from data import Case, floats, given, integers

from .rows import rms_norm, turned

SLOTS = [9, 2, -1, 7]


def stored(cache, rows, piece=None):
    """The cache afterwards, by the address of each element. With `piece`, it is PA_NZ."""
    flat, width = cache.values.flatten().astype(float), rows[0].size
    piece = piece or width
    for slot, row in zip(SLOTS, rows, strict=True):
        for column, value in enumerate(row.flat if slot >= 0 else ()):
            pieces_before = slot // 4 * width // piece + column // piece
            flat[(pieces_before * 4 + slot % 4) * piece + column % piece] = value
    return flat.reshape(cache.values.shape)


def cases():
    for form, make, shape, layout, options in [
        ("Norm", floats, (3, 4, 2, 32), {}, {"cache_mode": "Norm"}),
        (
            "Norm, strided caches",
            floats,
            (3, 4, 2, 32),
            {"swapped": (0, 1)},
            {"cache_mode": "Norm"},
        ),
        ("PA_NZ", floats, (3, 4, 4, 16), {}, {}),
        ("PA_NZ, int8", integers, (3, 2, 1, 4, 32), {}, {}),
    ]:
        rows = {name: make(4, 2, 32) for name in ("key", "value")}
        caches = {f"{name}_cache": make(*shape).but(**layout) for name in rows}
        piece = None if options else shape[-1]
        after = [stored(caches[f"{name}_cache"], rows[name].values, piece) for name in rows]
        arguments = {**rows, **caches, "slot_mapping": given(SLOTS), **options}
        yield form, Case("npu_scatter_pa_kv_cache", arguments, after, tuple(caches), tolerance=0)

    caches = {"key_cache": floats(3, 4, 1, 32), "value_cache": floats(3, 4, 1, 16)}
    slots = [8, 9, 10, 11, 0, 4, 5]  # Five from blocks 2 and 0, and two from block 1.
    arguments = {
        "block_tables": given([[2, 0], [0, 1]]),
        "seq_lens": given([5, 2]),
        **caches,
        "key": floats(7, 1, 32),
        "value": floats(7, 1, 16),
        "seq_offset": given([0, 4]),
    }
    found = [cache.values.reshape(12, 1, -1)[slots] for cache in caches.values()]
    yield "offsets", Case("npu_gather_pa_kv_cache", arguments, found, ("key", "value"), tolerance=0)

    kv, gamma, cos, sin = floats(4, 1, 1, 96), floats(64), floats(4, 1, 1, 32), floats(4, 1, 1, 32)
    normed, _ = rms_norm(kv.values[..., :64], gamma.values, 0.25)
    rotated = turned(kv.values[..., 64:], cos.values, sin.values, True, False)
    caches = {"k_cache": floats(3, 4, 1, 32), "ckv_cache": floats(3, 4, 1, 64)}
    common = {"kv": kv, "gamma": gamma, "cos": cos, "sin": sin, "index": given(SLOTS, "int64")}
    for mode, piece, returns in [("PA", None, False), ("PA", None, True), ("PA_NZ", 16, True)]:
        after = [
            stored(caches["k_cache"], rotated, piece),
            stored(caches["ckv_cache"], normed, piece),
        ]
        options = {"epsilon": 0.25, "cache_mode": mode, "is_output_kv": returns}
        yield (
            f"{mode}, is_output_kv={returns}",
            Case(
                "npu_kv_rmsnorm_rope_cache",
                {**common, **caches, **options},
                [*after, *([rotated, normed] if returns else [None, None]), *after],
                tuple(caches),
            ),
        )
