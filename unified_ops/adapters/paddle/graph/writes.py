"""Handle an op's in-place writes in a static graph.

In a graph, a backward does not check whether a tensor it needs has been overwritten. So:

- A write that has a gradient overwrites nothing. It creates a new value.
- A write with no gradient really overwrites the tensor. Each earlier op that may need the old
  contents for its backward gets a copy.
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

# The helper op that increments the version counter of a written tensor from outside the graph. An
# eager backward that needs the old contents then raises an error.
COUNT = "unified_ops_count_write"


def leave_sot(op: Definition) -> None:
    """Tell SOT to make this call eagerly, because SOT tracks only the writes of native ops."""
    if not internals.is_in_sot():
        return
    reason = f"{op.name} writes in place"
    # If the op returns the tensor that it writes, the whole calling function must run eagerly.
    # After a graph break, SOT would treat the result and the argument as two separate tensors.
    if any(each.argument is not None for each in op.outputs[: len(op.schema.returns)]):
        raise internals.SotFallback(reason)
    internals.break_sot(reason)


def latest_value(value: Value) -> Value:
    """The value that the last write to `value` created. Only it has that write's gradient."""
    written = internals.WRITES.get(paddle.static.default_main_program(), value)
    return value if written is None else written


def prepare(op: Definition, values: Values, *, with_gradient: bool) -> None:
    """Prepare the graph for the call's writes, or raise. Pass values from `latest_value`."""
    for index in op.mutated:
        for target in flatten([values[index]]):
            aliases = _aliases(target)
            if reason := _why_not(target, aliases, with_gradient):
                raise OpNotImplementedError(f"{op.name}: '{op.argument_names[index]}' {reason}")
            if not with_gradient:
                _keep_old_contents(target, aliases)


def finish(target: Value, new: Value, *, with_gradient: bool) -> None:
    """Make later reads of `target` see the write whose result is `new`."""
    if not with_gradient:
        new.persistable = True  # Otherwise Paddle drops a write whose result is unused.
        if maker_of(_aliases(target)[0]) in FROM_OUTSIDE:
            internals.run_custom_op(COUNT, new)[0].persistable = True
        # Later ops must keep reading `target` if it has a gradient, because `new` has none. They
        # also must if it comes from an outer block, because `new` is not visible there.
        if not target.stop_gradient or not is_in_this_block(target):
            _order_reads_around_the_write(target)
            return
    if _is_made_here(target):
        target.value_assign(new)
        return
    # Paddle keeps this same object as the graph's input, so we cannot reassign it.
    internals.WRITES.add(paddle.static.default_main_program(), target, new)


def _order_reads_around_the_write(target: Value) -> None:
    """Keep reads in order when the ops before and after a write all read the same graph value."""
    # Paddle merges a later op with an identical earlier one, unless the earlier result is written.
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
    """Mark `target` as written in each enclosing block.

    The executor sees a write directly inside a branch or a loop, but not one nested more deeply.
    """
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
        return (
            "comes from outside the graph, and Paddle cannot write such a tensor with a gradient. "
            "Use an op that returns a new tensor, or call this one under paddle.no_grad()"
        )
    if with_gradient and not _is_made_here(target):
        return (
            "comes from outside this branch or loop, and Paddle cannot write such a tensor with a "
            "gradient. Use an op that returns a new tensor, as in h = add(h, y)"
        )
    if _starts_this_loop(target):
        return (
            "is also the initial value of a variable of this loop. Copy it with paddle.assign first"
        )
    # The result of `detach` shares its input's memory, so a write with no gradient reaches both.
    views = (*internals.VIEWS, DETACH) if with_gradient else internals.VIEWS
    is_shared = maker_of(target) in views or any(is_viewed(x, views) for x in aliases)
    if is_shared and internals.checks_views():
        return (
            "is a view or has one. In a static graph, a write to a view does not reach its base, "
            "nor the other way round. Copy it with paddle.assign first"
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
    """Every graph value that shares the memory of `value`. The first is the one that owns it."""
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
    # The op that produced the tensor may need it for its backward too. So that op keeps the
    # original, and all other ops use a copy.
    original, users = maker.result(first.index()), first.all_used_ops()
    with inserting(internals.insert_after, maker):
        copy = copy_of(original)
    for operand in (each for user in users for each in user.operands()):
        if operand.source().is_same(original):
            operand.set_source(copy)
    if target.is_same(original):
        target.value_assign(copy)
