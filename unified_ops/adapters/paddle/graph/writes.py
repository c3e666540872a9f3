"""An op's writes in a static graph, where a backward reads its tensors with no check.

A write with a gradient makes a new value, and overwrites nothing. One with no gradient is a true
write, so each earlier op that may need the old contents for its backward is given a copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import paddle

from unified_ops.adapters.common.call_values import flatten
from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.graph.operands import (
    copy_of,
    enclosing_nodes,
    inserting,
    is_in_this_block,
    is_mark,
    is_viewed,
    maker_of,
    mark_as_written,
)
from unified_ops.adapters.paddle.internals import DETACH, FROM_OUTSIDE, LIST, LOOP, Node, Value
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpNotImplementedError
from unified_ops.core.schema.binding import Values

# The custom op that follows a write to an outside tensor, so that an eager backward notices it.
COUNT = "unified_ops_count_write"


def leave_sot(op: Definition) -> None:
    """SOT follows only Paddle's own writes. So it is told to make this call eagerly."""
    if not internals.is_in_sot():
        return
    reason = f"{op.name} writes in place"
    # After a break, SOT would take the result and the tensor that was written for two tensors.
    if any(each.argument is not None for each in op.outputs[: len(op.schema.returns)]):
        raise internals.SotFallback(reason)
    internals.break_sot(reason)


def latest_value(value: Value) -> Value:
    """A write makes a new value of the graph, and only that one has the write's gradient."""
    written = internals.WRITES.get(paddle.static.default_main_program(), value)
    return value if written is None else written


def prepare(op: Definition, values: Values, *, with_gradient: bool) -> None:
    """Make the graph ready for the call's writes, or refuse them. Each value must be the latest."""
    for index in op.mutated:
        for target in flatten([values[index]]):
            aliases = _aliases(target)
            if reason := _why_not(target, aliases, with_gradient):
                raise OpNotImplementedError(f"{op.name}: '{op.argument_names[index]}' {reason}")
            if not with_gradient:
                _keep_old_contents(target, aliases)


def finish(target: Value, new: Value, *, with_gradient: bool) -> None:
    """Make later reads of `target` follow the write that gave `new`."""
    if not with_gradient:
        new.persistable = True  # Or else a write whose result is unused would be dropped.
        if maker_of(_aliases(target)[0]) in FROM_OUTSIDE:
            internals.run_custom_op(COUNT, new)[0].persistable = True
        # `new` has no gradient, and cannot be seen outside its block.
        if not target.stop_gradient or not is_in_this_block(target):
            _order_reads_around_the_write(target)
            return
    if _is_made_here(target):
        target.value_assign(new)
        return
    # Paddle holds this very object as the graph's input, so it cannot be reassigned.
    internals.WRITES.add(paddle.static.default_main_program(), target, new)


def _order_reads_around_the_write(target: Value) -> None:
    """For a write whose later reads take the very value that the earlier ones took."""
    # Paddle merges a later op with an earlier one like it, unless that one's result is written.
    for reader in _readers(target):
        results = [each for each in reader.results() if each.is_dense_tensor_type()]
        if (
            results
            and not internals.written_by(reader)
            and not any(map(is_mark, results[0].all_used_ops()))
        ):
            with inserting(internals.insert_after, reader):
                mark_as_written(results[0])
    show_to_outer_blocks(target)


def show_to_outer_blocks(target: Value) -> None:
    """The executor sees the writes in a branch or a loop, but not those that are nested deeper."""
    for node in () if is_in_this_block(target) else enclosing_nodes():
        if node.get_parent_block() == target.block:
            break
        with inserting(internals.insert_before, node):
            mark_as_written(target)


def _readers(value: Value) -> Iterator[Node]:
    for user in value.all_used_ops():
        yield from user.result(0).all_used_ops() if user.name() == LIST else [user]


def _why_not(target: Value, aliases: Sequence[Value], with_gradient: bool) -> str | None:
    if with_gradient and any(maker_of(each) in FROM_OUTSIDE for each in aliases):
        return "comes from outside the graph, so Paddle can write it only with no gradient"
    if with_gradient and not _is_made_here(target):
        return (
            "comes from outside this branch or loop, so Paddle can write it only with no gradient. "
            "Assign the result of an op that does not write"
        )
    if _starts_this_loop(target):
        return (
            "is also the first value of a variable of this loop. Copy it with paddle.assign first"
        )
    # A true write reaches what `detach` gave, which shares its memory in a graph too.
    views = (*internals.VIEWS, DETACH) if with_gradient else internals.VIEWS
    is_shared = maker_of(target) in views or any(is_viewed(x, views) for x in aliases)
    if is_shared and internals.checks_views():
        return (
            "is a view or has one, and a static graph does not carry a write from one to the "
            "other. Copy it with paddle.assign first"
        )
    first = aliases[0]
    is_detached = maker_of(target) == DETACH
    if is_detached and maker_of(first) is not None and _has_backward(first.get_defining_op()):
        return (
            "was detached from a result that a backward may need. Copy it with paddle.assign first"
        )
    return None


def _starts_this_loop(value: Value) -> bool:
    loops = (each for each in enclosing_nodes() if each.name() == LOOP)
    return any(value.is_same(first) for each in loops for first in each.operands_source())


def _is_made_here(value: Value) -> bool:
    return maker_of(value) not in (None, *FROM_OUTSIDE) and is_in_this_block(value)


def _aliases(value: Value) -> list[Value]:
    """Every value that has the memory of `value`. The first is the one that came with it."""
    while older := [
        old for old, new in internals.written_by(value.get_defining_op()) if new.is_same(value)
    ]:
        value = older[0]
    found = [value]
    for each in found:
        users = {user.id(): user for user in each.all_used_ops()}.values()
        found += [
            new for user in users for old, new in internals.written_by(user) if old.is_same(each)
        ]
    return found


def _has_backward(node: Node) -> bool:
    if node.name() == LIST:
        return any(map(_has_backward, node.result(0).all_used_ops()))
    return node.name() not in FROM_OUTSIDE and not all(y.stop_gradient for y in node.results())


def _keep_old_contents(target: Value, aliases: Sequence[Value]) -> None:
    for alias in aliases:
        for reader in filter(_has_backward, alias.all_used_ops()):
            if any(old.is_same(alias) for old, _ in internals.written_by(reader)):
                continue
            for operand in reader.operands():
                if operand.source().is_same(alias):
                    with inserting(internals.insert_before, reader):
                        operand.set_source(copy_of(alias))
    first = aliases[0]
    maker = first.get_defining_op()
    if maker is None or not _has_backward(maker):
        return
    # The backward of the op that made it may need it too, so all the others move to a copy.
    original, users = maker.result(first.index()), first.all_used_ops()
    with inserting(internals.insert_after, maker):
        copy = copy_of(original)
    for operand in (each for user in users for each in user.operands()):
        if operand.source().is_same(original):
            operand.set_source(copy)
    if target.is_same(original):
        target.value_assign(copy)
