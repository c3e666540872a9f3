"""How each framework spells its own ops, and what programs each of its modes can run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from unified_ops.testing.programs.hazards import Hazard
from unified_ops.testing.programs.program import Backward, Construct

# A dialect gives the source of each function that a form may use, with `A` and `B` as arguments.
Dialect = Mapping[str, str]


def _dialect(module: str, **own: str) -> Dialect:
    plain = {name: f"{module}.{name}(A)" for name in ("sin", "sqrt", "tanh", "sigmoid")}
    return {
        **plain,
        "absolute": f"{module}.abs(A)",
        "signum": f"{module}.sign(A)",
        "matmul": f"{module}.matmul(A, B)",
        "transposed": "A.T",
        "increase": "A.add_(B)",
        "assign": "A.copy_(B)",
        "stop": "A.detach()",
        "hook": "A.register_hook(double)",
        **own,
    }


DIALECTS = {
    "numpy": _dialect(
        "np",
        sigmoid="1 / (1 + np.exp(-A))",
        softmax="np.exp(A) / np.exp(A).sum(-1, keepdims=True)",
        row_mean="A.mean(-1, keepdims=True)",
        row_max="A.max(-1, keepdims=True)",
        beside="np.concatenate([A, B], -1)",
        increase="np.add(A, B, out=A)",
        assign="np.copyto(A, B)",
        stop="held(A)",
        hook="np.copyto(A, 2 * A - held(A))",
    ),
    "torch": _dialect(
        "torch",
        softmax="torch.softmax(A, -1)",
        row_mean="A.mean(-1, keepdim=True)",
        row_max="A.amax(-1, keepdim=True)",
        beside="torch.cat([A, B], -1)",
    ),
    "mindspore": _dialect(
        "ms.ops",
        softmax="ms.ops.softmax(A, -1)",
        row_mean="ms.ops.mean(A, -1, True)",
        row_max="ms.ops.amax(A, -1, True)",
        beside="ms.ops.cat([A, B], -1)",
        transposed="ms.ops.transpose(A, (1, 0))",
        increase="A.copy_(A + B)",  # On the CPU, its `add_` does nothing.
        stop="ms.ops.stop_gradient(A)",
    ),
    "paddle": _dialect(
        "paddle",
        sigmoid="paddle.nn.functional.sigmoid(A)",
        softmax="paddle.nn.functional.softmax(A)",
        row_mean="A.mean(-1, keepdim=True)",
        row_max="A.max(-1, keepdim=True)",
        beside="paddle.concat([A, B], -1)",
        transposed="A.transpose([1, 0])",
        assign="A.add_(B - A)",  # Its `assign` has no second order.
    ),
}


@dataclass(frozen=True)
class Mode:
    """What the framework's own ops can do in one mode.

    Its programs meet the hazards in `safe` freely, and the others seldom. `variants` are ways to
    compile a program, each with its share.
    """

    framework: str
    compiler: str
    backwards: tuple[Backward, ...]
    constructs: tuple[Construct, ...]
    safe: tuple[Hazard, ...] = ()
    hooks: bool = False
    variants: Mapping[str, float] = field(default_factory=lambda: {"": 1})

    @property
    def name(self) -> str:
        return f"{self.framework}-{self.compiler}"


_ONCE: tuple[Backward, ...] = ("none", "first")
_FLOW: tuple[Construct, ...] = ("if", "for", "while", "function")
_EAGER: tuple[Construct, ...] = (*_FLOW, "recompute", "saved hooks")
_WRITES = (Hazard.VIEW, Hazard.ARGUMENT)
_JIT = {"grad of jit": 1, "jit of grad": 1}

MODES = {
    mode.name: mode
    for mode in (
        Mode(
            "torch", "eager", (*_ONCE, "repeated", "second"), (*_EAGER, "reentrant"), _WRITES, True
        ),
        Mode(
            "torch",
            "compile",
            (*_ONCE, "repeated"),
            (*_FLOW, "recompute"),
            _WRITES,
            True,
            {"aot_eager": 80, "dynamic": 15, "inductor": 5},
        ),
        # MindSpore keeps no graph after a backward, so each call of a program is its repeat.
        Mode("mindspore", "eager", (*_ONCE, "second"), _EAGER, (Hazard.ARGUMENT,), True),
        Mode("mindspore", "ast", (*_ONCE, "second"), (*_FLOW, "recompute"), (), True, _JIT),
        Mode("mindspore", "bytecode", _ONCE, _FLOW),
        Mode("mindspore", "trace", _ONCE, ("for", "function")),
        Mode("mindspore", "graph", (*_ONCE, "second"), (*_FLOW, "recompute"), (), True),
        Mode(
            "paddle", "eager", (*_ONCE, "repeated", "second"), (*_EAGER, "reentrant"), _WRITES, True
        ),
        Mode("paddle", "graph", _ONCE, _FLOW),
        Mode("paddle", "sot", _ONCE, _FLOW),
    )
}
