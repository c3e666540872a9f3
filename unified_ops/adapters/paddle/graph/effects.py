"""Keep the calls that matter beyond their results: none is dropped, merged or reordered.

A graph that has such a call gets one token. Each call reads the token, between two ops that claim
to write it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

import paddle

from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.graph import operands, writes
from unified_ops.adapters.paddle.internals import BRANCH, EFFECTS, YIELD, Block, Node, Value

_tokens: weakref.WeakKeyDictionary[paddle.static.Program, Value] = weakref.WeakKeyDictionary()
_KEPT = (f"custom_op.{operands.FOLLOW}_", f"custom_op.{writes.COUNT}")


def start() -> None:
    with internals.trying(EFFECTS):
        internals.wrap_pruning(_prune)


def unfoldable() -> Value:
    """A new value that Paddle does not take for a constant. Its own seed spares the generator."""
    with paddle.amp.auto_cast(enable=False):
        return paddle.uniform([1], "float32", seed=1)


def take_turn() -> Value:
    """A ticket, which is ready once every earlier effect has run."""
    token = _token()
    writes.show_to_outer_blocks(token)
    return operands.mark_as_written(token)


def end_turn(output: Value) -> None:
    """Make later effects wait for the node that gave `output`."""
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
    """`jit.save` keeps only what the outputs need, so effects and writes are added to those."""
    with paddle.static.program_guard(graph):
        kept = _keep(graph.global_block())
    prune(graph, inputs, [*outputs, *kept])


def _keep(block: Block) -> list[Value]:
    """The results that stand for the effects and the writes in `block`."""
    kept = []
    for node in block.ops:
        if node.name() in _KEPT:
            kept.append(node.result(0))
        elif [each for inner in node.blocks() for each in _keep(inner)]:
            kept.append(_read_a_result(node))
    return kept


def _read_a_result(node: Node) -> Value:
    """The predictor drops a branch whose results no op reads, but it never drops a custom op."""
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
