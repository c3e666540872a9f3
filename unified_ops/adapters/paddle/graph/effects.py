"""Stop a graph from dropping, merging or reordering the calls of ops with `effect=True`.

A graph that has such a call gets one extra value, the token. Each call reads the token. A helper op
before the call and another after it tell Paddle that they write the token. Paddle must then keep
the calls in order.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import paddle

from unified_ops.adapters.paddle import amp, internals
from unified_ops.adapters.paddle.graph import operands, writes
from unified_ops.adapters.paddle.internals import BRANCH, EFFECTS, YIELD, Block, Node, Value

_tokens: weakref.WeakKeyDictionary[paddle.static.Program, Value] = weakref.WeakKeyDictionary()
_KEPT = (f"custom_op.{operands.FOLLOW}_", f"custom_op.{writes.COUNT}")


def start() -> None:
    with internals.trying(EFFECTS):
        internals.wrap_pruning(_prune)


def unfoldable() -> Value:
    """A new value that Paddle cannot fold into a constant.

    It is a random number with a fixed seed, so the user's generator does not advance.
    """
    with amp.turned_off():
        return paddle.uniform([1], "float32", seed=1)


def take_turn() -> Value:
    """A ticket: a value that becomes ready once every earlier effect has run."""
    token = _token()
    writes.show_to_outer_blocks(token)
    return operands.mark_as_written(token)


def end_turn(output: Value) -> None:
    """Make later effects wait for the node that produces `output`."""
    operands.following(_token(), output).persistable = True


def _token() -> Value:
    graph = paddle.static.default_main_program()
    if graph not in _tokens:
        outermost = list(operands.enclosing_nodes())[-1:]
        if outermost:
            with operands.inserting(internals.insert_before, outermost[0]):
                _tokens[graph] = unfoldable()
        else:
            _tokens[graph] = unfoldable()
    return _tokens[graph]


def _prune(
    prune: Callable[..., None],
    graph: paddle.static.Program,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
) -> None:
    """Prune a graph for `jit.save`, but keep our effects and writes.

    Paddle keeps only the nodes that the outputs need, so we add those nodes to the outputs.
    """
    with paddle.static.program_guard(graph):
        kept = _keep(graph.global_block())
    prune(graph, inputs, [*outputs, *kept])


def _keep(block: Block) -> list[Value]:
    """The values that must be kept so that the effects and the writes in `block` are kept."""
    kept = []
    for node in block.ops:
        if node.name() in _KEPT:
            kept.append(node.result(0))
        elif [each for inner in node.blocks() for each in _keep(inner)]:
            kept.append(_read_a_result(node))
    return kept


def _read_a_result(node: Node) -> Value:
    """Add a custom op that reads a result of a branch or a loop, and return its output.

    The predictor drops a branch whose results no op reads, but it never drops a custom op.
    """
    if node.name() == BRANCH and not node.num_results():
        branch = node.as_if_op()
        for block in branch.true_block(), branch.false_block():
            for each in [each for each in block.ops if each.name() == YIELD]:
                block.remove_op(each)
            with block:
                internals.yield_from_block([unfoldable()])
        branch.update_output()
        node = branch.as_operation()
    result = next((each for each in node.results() if each.is_dense_tensor_type()), None)
    if result is None:
        return node.result(0)
    with operands.inserting(internals.insert_after, node):
        return operands.following(unfoldable(), result)
