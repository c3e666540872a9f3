"""The values that a node of a static graph takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle

from unified_ops.adapters.paddle.tensors import TENSORS

_MARK = "unified_ops_mark"


def kept_alive(value: Any, *, for_backward: bool) -> Any:
    """What a node should take for `value`, which Paddle's control flow might free too early."""
    open_nodes = [each.id() for each in enclosing_nodes()]
    for loop in value.all_used_ops():
        if loop.name() == "pd_op.while" and loop.id() not in open_nodes:
            _start_from_a_copy(loop, value)
    if not open_nodes:
        return value
    # A node takes its inputs as one list. A branch does not save an outer member of a list for its
    # backward, and no block keeps the members of a list that was merged with one outside it.
    if for_backward and not is_in_this_block(value):
        value = copy_of(value)
    alias = mark_as_written(value)
    return value if for_backward else alias


def mark_as_written(value: Any) -> Any:
    """Paddle then merges nothing with the op that gave `value`, nor with what takes the result.

    `detach` moves no data, but counts as an op that writes in place.
    """
    alias = value.detach()
    alias.get_defining_op().set_bool_attr(_MARK, True)
    return alias


def is_mark(node: Any) -> bool:
    return node.has_attr(_MARK)


def _start_from_a_copy(loop: Any, value: Any) -> None:
    """A loop frees the first value of each of its variables, even one that is read later."""
    variables = loop.as_while_op().block_arguments()
    for operand, variable in zip(loop.operands()[1:], variables, strict=True):
        is_written = any(
            each.name().endswith("_") and not is_mark(each) for each in variable.all_used_ops()
        )
        if operand.source().is_same(value) and not is_written:
            with inserting(paddle.pir.set_insertion_point, loop):
                operand.set_source(copy_of(value))


@contextlib.contextmanager
def inserting(move: Any, node: Any) -> Iterator[None]:
    """New ops go where `move(node)` says, and afterwards where they went before."""
    before = paddle.pir.get_current_insertion_point()
    move(node)
    try:
        yield
    finally:
        paddle.pir.set_insertion_point(before)


def _this_block() -> Any:
    return paddle.pir.get_current_insertion_point().block()


def enclosing_nodes() -> Iterator[Any]:
    """The branches and loops that are being built, from the innermost outwards."""
    block, top = _this_block(), paddle.static.default_main_program().global_block()
    while block != top:
        yield block.parent_op
        block = block.parent_block


def is_in_this_block(value: Any) -> bool:
    return value.block == _this_block()


def copy_of(value: Any) -> Any:
    """`assign` fails on a device that has no kernel for it. A bias of -0 keeps every sign."""
    dtype = TENSORS.our_dtypes[value.dtype]
    is_number = dtype.is_floating or dtype in ("int32", "int64")
    with paddle.amp.auto_cast(enable=False):
        copy = paddle.scale(value, 1.0, -0.0) if is_number else paddle.assign(value)
    copy.stop_gradient = value.stop_gradient
    return copy
