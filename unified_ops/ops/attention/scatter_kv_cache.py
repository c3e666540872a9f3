"""Write new keys and values into the slots of a paged cache."""

from collections.abc import Generator, Sized

import unified_ops as uo
from unified_ops.typing import (
    Array,
    Calls,
    Case,
    Cuts,
    GeNode,
    Namespace,
    Operand,
    Parameters,
    Sampler,
    Samples,
    TensorSpec,
)

from .._ascend import a2_or_later
from .._checks import check_floating, check_same_dtype
from .._layout import check_indices, check_rank, check_shape

# ACLNN may compute on integers in float32.
_EXACT_INTEGERS = 2**24


def _check_tokens(slots: Operand, key_cache: Operand) -> None:
    uo.Aclnn.require(
        slots.numel <= key_cache.shape[0] * key_cache.shape[1],
        "ACLNN takes no more tokens, padding included, than the cache has slots",
    )


def _steps(cache: Operand) -> tuple[int, int] | None:
    """The strides of blocks and of tokens, in rows of one token. None if those are not whole."""
    blocks, block_size, heads, width = cache.shape
    row = heads * width
    block, token, head, item = cache.given_strides or (block_size * row, row, width, 1)
    token = token if block_size > 1 else row
    block = block if blocks > 1 else block_size * token
    has_dense_rows = (heads == 1 or head == width) and (width == 1 or item == 1)
    if not has_dense_rows or block % row or token % row or not 0 < block_size * token <= block:
        return None
    return (block // row, token // row) if blocks * block // row <= _EXACT_INTEGERS else None


def _rows_of(
    slots: Operand, block_size: int, block: int, token: int
) -> Generator[tuple[str, Parameters], None, Operand]:
    """For `yield from`: each slot's row in memory, given those strides. Padding stays negative."""
    number = uo.Aclnn.scalar
    kept, blocks, spread, rows = (uo.Aclnn.scratch(slots.shape, slots.dtype) for _ in range(4))
    yield "aclnnClampMin", (slots, number(-1), kept)
    yield "aclnnFloorDivides", (kept, number(block_size), blocks)
    if token > 1:
        yield "aclnnMuls", (kept, number(token), spread)
    gap = block - block_size * token
    yield "aclnnAdd", (spread if token > 1 else kept, blocks, number(gap), rows)
    return rows


def _as_blocks_of_one_row(cache: Operand) -> Operand:
    memory, (heads, width) = uo.Aclnn.span(cache), cache.shape[2:]
    return uo.Aclnn.view(memory, (memory.numel // (heads * width), 1, heads, width))


def _aclnn_calls(
    key: Operand, value: Operand, key_cache: Operand, value_cache: Operand, slots: Operand
) -> Calls:
    _check_tokens(slots, key_cache)
    # Older releases of CANN ignore the strides of a cache. The newest reads only the stride of a
    # block on A2 and A3, which is too little for `views=`. So a strided cache is passed as a dense
    # one that includes its gaps, and the slots are renumbered to skip the gaps.
    steps = _steps(key_cache)
    if (
        key_cache.given_strides
        and value_cache.given_strides
        and steps
        and steps == _steps(value_cache)
    ):
        slots = yield from _rows_of(slots, key_cache.shape[1], *steps)
        key_cache, value_cache = map(_as_blocks_of_one_row, (key_cache, value_cache))
    plain_cache = None, None, None, "Norm", "None", (1, 1), (0, 0)
    yield "aclnnScatterPaKvCache", (key, key_cache, slots, value, value_cache, *plain_cache)


def _ge_node(
    key: Operand, value: Operand, key_cache: Operand, value_cache: Operand, slots: Operand
) -> GeNode:
    _check_tokens(slots, key_cache)
    inputs = {"key": key, "key_cache": key_cache, "slot_mapping": slots}
    inputs |= {"value": value, "value_cache": value_cache}
    return "ScatterPaKvCache", inputs, {}, {"key_cache": key_cache, "value_cache": value_cache}


@uo.op(
    "scatter_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    "Tensor slots) -> ()",
    cpu=uo.Prebuilt("scatter_kv_cache"),
    ascend=uo.Aclnn.sequence(
        ("aclnnScatterPaKvCache", "aclnnClampMin", "aclnnFloorDivides", "aclnnMuls", "aclnnAdd"),
        _aclnn_calls,
        dtypes=("float16", "bfloat16", "int8"),
        when=a2_or_later,
        cann="8.3.RC1",  # Its previews export the same name with 9 parameters.
        # The strides and offsets above are those of dense rows.
        dense=("key", "value"),
        empty="skip",
        ge=_ge_node,
    ),
    nondifferentiable=("key_cache", "value_cache"),
)
def scatter_kv_cache(
    key: TensorSpec,
    value: TensorSpec,
    key_cache: TensorSpec,
    value_cache: TensorSpec,
    slots: TensorSpec,
) -> None:
    """Write the keys and values of new tokens into a paged cache, in place.

    Formula:
        key_cache[slots[t] // block_size, slots[t] % block_size] = key[t]
        value_cache[slots[t] // block_size, slots[t] % block_size] = value[t]

    A negative slot is padding, and is skipped. The other slots should all differ. If two are equal,
    the later token wins on the CPU. There is no gradient.

    Args:
        key: `[tokens, heads, width]`, floating-point or int8.
        value: `[tokens, heads, value_width]`, the dtype of `key`.
        key_cache: `[blocks, block_size, heads, width]`, the dtype of `key`. It is written.
        value_cache: `[blocks, block_size, heads, value_width]`, the dtype of `key`. It is written.
        slots: `[tokens]`, int32 or int64. Where each token goes.

    Raises:
        IndexError: On the CPU, if a slot is beyond the caches. Nothing is written then.

    Example:
        >>> keys, values = np.zeros((2, 2, 2, 1, 1), np.float32)
        >>> new = np.array([5, 7], np.float32).reshape(2, 1, 1)
        >>> uo.numpy.scatter_kv_cache(new, new, keys, values, np.array([3, -1]))
        >>> keys.ravel()
        array([0., 0., 0., 5.], dtype=float32)
    """
    for name, tensor in (("key", key), ("value", value)):
        check_rank(name, tensor, "tokens", "heads", "width")
    check_rank("key_cache", key_cache, "blocks", "block_size", "heads", "width")
    if key.dtype != "int8":
        check_floating(key=key)
    check_same_dtype(key=key, value=value, key_cache=key_cache, value_cache=value_cache)
    check_indices(slots=slots)
    pages = key_cache.shape[:2]
    check_shape("value", value, (*key.shape[:2], value.shape[2]), "with the tokens of 'key'")
    check_shape("key_cache", key_cache, (*pages, *key.shape[1:]), "to hold the rows of 'key'")
    check_shape(
        "value_cache", value_cache, (*pages, *value.shape[1:]), "to hold the rows of 'value'"
    )
    check_shape("slots", slots, key.shape[:1], "with one slot for each token in 'key'")


def _scattered(xp: Namespace, cache: Array, rows: Array, slots: Array) -> Array:
    # Padding lands in an extra first row, so that a slot past the end stays out of range.
    flat = xp.reshape(cache, (cache.shape[0] * cache.shape[1], cache.shape[2], cache.shape[3]))
    spare = xp.zeros((1, cache.shape[2], cache.shape[3]), dtype=cache.dtype)
    targets = xp.where(slots < 0, xp.zeros_like(slots), slots + 1)
    return xp.reshape(xp.scatter(xp.concat([spare, flat]), targets, rows)[1:, ...], cache.shape)


@scatter_kv_cache.reference
def _(
    xp: Namespace, key: Array, value: Array, key_cache: Array, value_cache: Array, slots: Array
) -> tuple[Array, Array]:
    return _scattered(xp, key_cache, key, slots), _scattered(xp, value_cache, value, slots)


@scatter_kv_cache.independent
def _() -> Cuts:
    return [{"key": 1, "value": 1, "key_cache": 2, "value_cache": 2}]


@scatter_kv_cache.samples
def _(s: Sampler) -> Samples:
    rows, width = s.sizes(rows=3, width=8)

    def call(slots: Sized, dtype: str, heads: int, key_width: int, value_width: int) -> Case:
        blocks = len(slots) // 4 + 1
        return s.call(
            s.tensor(len(slots), heads, key_width),
            s.tensor(len(slots), heads, value_width),
            s.tensor(blocks, 4, heads, key_width),
            s.tensor(blocks, 4, heads, value_width),
            s.array(slots, dtype=dtype),
        )

    yield call(s.rng.permutation(rows + 1)[:rows], "int64", 1, width, width)
    yield call([5, -1, 0, -7, 2], "int32", 2, width, width + 3)
    yield call([0, 4], "int64", 2, 8, 8).fails("slots", in_kernel=True)
    key, slots = s.tensor(2, 2, 8), s.array([0, 1], dtype="int32")
    caches = s.tensor(1, 4, 2, 8), s.tensor(1, 4, 2, 8)
    yield s.call(key, key, *caches, s.tensor(2)).fails("slots")
    yield s.call(key, key, *caches, s.array([0], dtype="int32")).fails("slots")
    yield s.call(key, key, s.tensor(1, 4, 2, 7), caches[1], slots).fails("key_cache")
    yield s.call(key, key, caches[0], s.tensor(2, 4, 2, 8), slots).fails("value_cache")
