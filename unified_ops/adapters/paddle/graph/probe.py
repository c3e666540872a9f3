"""Check that an untested release builds graphs as `operands`, `writes` and `effects` expect.

Those modules recognise nodes by name. If Paddle renamed a node, a write or a gradient could be lost
with no error.
"""

import paddle

from unified_ops.adapters.paddle import internals
from unified_ops.adapters.paddle.graph import operands, writes


def check_graphs() -> None:
    """Build a small graph, and raise if it has unexpected nodes. The graph never runs."""
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", [1])
        weight = paddle.static.create_parameter([1], "float32", name="unified_ops_probe")
        mark = operands.mark_as_written(x + weight).get_defining_op()
        loop = paddle.static.nn.while_loop(lambda x: x < 1, lambda x: [x + 1], [x])[0]
        branch = paddle.static.nn.cond(x < 1, lambda: x + 1, lambda: x + 2).get_defining_op()
        joined = paddle.concat([x, x]).get_defining_op().operand_source(0)
        facts = {
            "an input": operands.maker_of(x) in internals.FROM_OUTSIDE,
            "a parameter": operands.maker_of(weight) == internals.PARAMETER,
            "a list": operands.maker_of(joined) == internals.LIST,
            "a loop": operands.maker_of(loop) == internals.LOOP,
            "a branch": branch.name() == internals.BRANCH,
            "a branch's end": branch.as_if_op().true_block().ops[-1].name() == internals.YIELD,
            "a view": operands.maker_of(x.reshape([1, 1])) in internals.VIEWS,
            "detach": operands.maker_of(x.detach()) == internals.DETACH,
            "a write in place": len(internals.written_by(mark)) == 1,
        }
        writes.latest_value(x)
    if changed := [name for name, holds in facts.items() if not holds]:
        raise RuntimeError(f"its graphs use an unexpected node for {', '.join(changed)}")
