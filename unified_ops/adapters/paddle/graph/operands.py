"""Prepare the values that a node of a static graph takes, so that Paddle keeps them intact."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import paddle

from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.internals import (
    FROM_OUTSIDE,
    LIST,
    LOOP,
    PARAMETER,
    Node,
    Value,
    is_in_place,
)

MARK, FOLLOW = "unified_ops_mark", "unified_ops_follow"
_serials = itertools.count()


def for_node(values: Sequence[Value], *, has_gradient: bool) -> list[Value]:
    """The operands for a node that reads `values`. Paddle will not free or reuse them too early.

    A node takes its inputs as one list. If two lists have the same members, Paddle merges them, and
    then misses that the later node also reads the members. So no two lists may be equal.
    """
    open_nodes = [each.id() for each in enclosing_nodes()]
    for value in values:
        for loop in value.all_used_ops():
            if loop.name() == LOOP and loop.id() not in open_nodes:
                _start_from_a_copy(loop, value)
    taken = list(values)
    if any(_is_list_of(each, values) for each in values[0].all_used_ops()):
        # Outside a branch or a loop, Paddle never frees or reuses the graph's inputs and
        # parameters.
        at_risk = [i for i, x in enumerate(values) if open_nodes or maker_of(x) not in FROM_OUTSIDE]
        for index in at_risk[-1:]:
            taken[index] = copy_of(values[index])
    if has_gradient:  # A branch's backward does not get list members from outside the branch.
        taken = [x if is_in_this_block(x) else copy_of(x) for x in taken]
    # Two lists would also become equal if Paddle merged the ops that produce their members, so mark
    # each member. The node takes the value and not the mark's result, because Paddle would let a
    # later write run before a read of that result.
    for each in taken:
        is_marked = any(map(is_mark, each.all_used_ops()))
        if maker_of(each) not in (None, *FROM_OUTSIDE) and not is_marked:
            mark_as_written(each)
    return taken


def declare_at_the_top(value: Value) -> None:
    """Move the declaration of a parameter to the graph's outermost block.

    Paddle 3.2 declares a parameter in the branch that first uses it, and then loses its gradient.
    """
    if maker_of(value) != PARAMETER:
        return
    top = paddle.static.default_main_program().global_block()
    while value.block != top:
        value.get_defining_op().move_before(value.block.parent_op)


def _is_list_of(node: Node, values: Sequence[Value]) -> bool:
    members = node.operands_source()
    is_list = node.name() == LIST and len(members) == len(values)
    return is_list and all(x.is_same(y) for x, y in zip(members, values, strict=True))


def mark_as_written(value: Value) -> Value:
    """Add an op that tells Paddle it writes `value`, and return its result. No data is moved.

    Paddle then merges no other op with the one that produces `value`, or with one that reads the
    result.
    """
    # A custom op may not write a view or a tensor with no dimensions, so those get `detach`. It
    # counts as a write too, but not on every device.
    views = internals.VIEWS
    may_claim = value.ndim and maker_of(value) not in views and not is_viewed(value, views)
    alias = internals.run_custom_op(MARK, value, next(_serials))[0] if may_claim else value.detach()
    alias.stop_gradient = True
    alias.get_defining_op().set_bool_attr(MARK, True)
    return alias


def following(value: Value, after: Value) -> Value:
    """Return `value` through an op that waits for `after`, and tells Paddle it writes `value`."""
    alias = internals.run_custom_op(FOLLOW, value, after, next(_serials))[0]
    alias.stop_gradient = True
    return alias


def is_mark(node: Node) -> bool:
    return node.has_attr(MARK)


def is_viewed(value: Value, views: Sequence[str]) -> bool:
    users = [each for each in value.all_used_ops() if not is_mark(each)]
    return any(each.name() in views and each.operand_source(0).is_same(value) for each in users)


def maker_of(value: Value) -> str | None:
    """The name of the op that produces `value`, or None for a variable of a loop."""
    maker = value.get_defining_op()
    return maker and maker.name()


def _start_from_a_copy(loop: Node, value: Value) -> None:
    """Make `loop` start from a copy of `value`.

    A loop frees the initial value of each of its variables, even if a later op reads it.
    """
    variables = loop.as_while_op().block_arguments()
    for operand, variable in zip(loop.operands()[1:], variables, strict=True):
        is_written = any(
            is_in_place(each) and not is_mark(each) for each in variable.all_used_ops()
        )
        if operand.source().is_same(value) and not is_written:
            with inserting(internals.insert_before, loop):
                operand.set_source(copy_of(value))


@contextlib.contextmanager
def inserting(move: Callable[[Node], None], node: Node) -> Iterator[None]:
    """Inside the block, insert new ops at the position that `move(node)` sets."""
    before = internals.insertion_point()
    move(node)
    try:
        yield
    finally:
        internals.insert_before(before)


def _this_block() -> internals.Block:
    return internals.insertion_point().block()


def enclosing_nodes() -> Iterator[Node]:
    """The branches and loops that are being built, from the innermost outwards."""
    block, top = _this_block(), paddle.static.default_main_program().global_block()
    while block != top:
        yield block.parent_op
        block = block.parent_block


def is_in_this_block(value: Value) -> bool:
    return value.block == _this_block()


def copy_of(value: Value) -> Value:
    copy = paddle.assign(value)
    copy.stop_gradient = value.stop_gradient
    return copy
