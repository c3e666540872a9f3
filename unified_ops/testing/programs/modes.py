"""How each framework spells its own ops, and what programs each of its modes can run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from unified_ops.testing.programs.hazards import Hazard
from unified_ops.testing.programs.program import Backward, Construct

# A dialect gives the source of each function that a form may use, with `A` and `B` as arguments.
Dialect = Mapping[str, str]


def _dialect(module: str, **own: str) -> Dialect:
    plain = {name: f"{module}.{name}(A)" for name in ("log", "sin", "sqrt", "tanh", "sigmoid")}
    return {
        **plain,
        "absolute": f"{module}.abs(A)",
        "signum": f"{module}.sign(A)",
        "matmul": f"{module}.matmul(A, B)",
        "transposed": "A.T",
        "increase": "A.add_(B)",
        "assign": "A.copy_(B)",
        "stop": "A.detach()",
        "single": f"A.astype({module}.float32)",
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
        single="A.astype(float)",
        hook="A = 2 * A - held(A)",
    ),
    "torch": _dialect(
        "torch",
        softmax="torch.softmax(A, -1)",
        row_mean="A.mean(-1, keepdim=True)",
        row_max="A.amax(-1, keepdim=True)",
        beside="torch.cat([A, B], -1)",
        single="A.float()",
    ),
    "mindspore": _dialect(
        "ms.ops",
        softmax="ms.ops.softmax(A, -1)",
        row_mean="ms.ops.mean(A, -1, True)",
        row_max="ms.ops.amax(A, -1, True)",
        beside="ms.ops.cat([A, B], -1)",
        transposed="ms.ops.transpose(A, (1, 0))",
        increase="A.copy_(A + B)",  # MindSpore's `add_` does nothing on the CPU.
        stop="ms.ops.stop_gradient(A)",
        single="A.astype(ms.float32)",
    ),
    "paddle": _dialect(
        "paddle",
        sigmoid="paddle.nn.functional.sigmoid(A)",
        softmax="paddle.nn.functional.softmax(A)",
        row_mean="A.mean(-1, keepdim=True)",
        row_max="A.max(-1, keepdim=True)",
        beside="paddle.concat([A, B], -1)",
        transposed="A.transpose([1, 0])",
        assign="A.add_(B - A)",  # Paddle's `assign` has no second-order gradient.
        stop="(A * 1.0).detach()",  # A graph may overwrite what `A.detach()` shares with `A`.
    ),
}


@dataclass(frozen=True)
class Mode:
    """What the framework's own ops can do in one mode.

    - `safe`: the hazards that programs contain freely. They contain the others seldom.
    - `variants`: the ways to compile a program, each with its share of the programs.
    - `spellings`: entries that replace those of the framework's dialect.
    - `first_order_only`: a program with a second order uses no native statement or construct that
      contains one of these words.
    - `lacks`: our ops may refuse a program for a cause that contains one of these words. They may
      also refuse any program that contains a hazard.
    - `refused`: the ops that are always refused, and so are never generated.
    - `faults`: the hazards for which native ops give wrong values. Our ops need not give the same
      wrong values.
    - `never`: the hazards that are never generated. Whether native ops get them wrong depends on
      details that differ between a program and its native twin.
    - `loop_errors`: errors that the framework's `while` may raise, depending on such details.
    """

    framework: str
    compiler: str
    backwards: tuple[Backward, ...]
    constructs: tuple[Construct, ...]
    safe: tuple[Hazard, ...] = (Hazard.STATE,)
    hooks: bool = False
    variants: Mapping[str, float] = field(default_factory=lambda: {"": 1})
    spellings: Dialect = field(default_factory=dict)
    first_order_only: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    faults: tuple[Hazard, ...] = ()
    never: tuple[Hazard, ...] = ()
    loop_errors: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.framework}-{self.compiler}"

    @property
    def dialect(self) -> Dialect:
        return {**DIALECTS[self.framework], **self.spellings}


_ONCE: tuple[Backward, ...] = ("none", "first")
_FLOW: tuple[Construct, ...] = ("if", "for", "while", "function")
# Write by indexing, because some compilers drop an in-place method call whose result is unused.
_BY_INDEX = {"increase": "A[:] = A + B", "assign": "A[:] = B"}

# If a function is split into several graphs, nothing detects a write to a tensor that an earlier
# graph saved.
_ACROSS_GRAPHS = Hazard.SAVED, Hazard.OURS_TO_SAVED

_TORCH = Mode(
    "torch",
    "eager",
    (*_ONCE, "repeated", "second"),
    (*_FLOW, "recompute", "reentrant", "saved hooks"),
    safe=(Hazard.VIEW, Hazard.ARGUMENT, Hazard.STATE, Hazard.FLOW),
    hooks=True,
    first_order_only=("reentrant",),
)
_TORCH_COMPILE = replace(
    _TORCH,
    compiler="compile",
    backwards=(*_ONCE, "repeated"),
    constructs=(*_FLOW, "recompute"),
    variants={"aot_eager": 80, "dynamic": 15, "inductor": 5},
)
# MindSpore keeps no graph after a backward, so there is no "repeated" backward. The program's
# second call covers that case.
_MINDSPORE = Mode(
    "mindspore",
    "eager",
    (*_ONCE, "second"),
    (*_FLOW, "recompute", "saved hooks"),
    safe=(Hazard.ARGUMENT, Hazard.STATE, Hazard.FLOW),
    faults=(Hazard.VIEW,),
    hooks=True,
    # The backward of a view has no gradient, and these make views.
    first_order_only=(
        *("recompute", "saved hooks"),
        *("reshape", "transposed", "matmul", "beside", "[1]"),
    ),
)
_MINDSPORE_GRAPH = replace(
    _MINDSPORE,
    compiler="graph",
    constructs=(*_FLOW, "recompute"),
    safe=(Hazard.STATE,),
    first_order_only=("recompute", "while"),
    faults=(Hazard.VIEW, Hazard.FLOW),
    never=(Hazard.REPEATED, Hazard.SAVED),
)
_MINDSPORE_BYTECODE = Mode(
    "mindspore", "bytecode", _ONCE, _FLOW, spellings=_BY_INDEX, faults=(Hazard.VIEW,)
)
_MINDSPORE_TRACE = Mode(
    "mindspore",
    "trace",
    _ONCE,
    ("for", "function"),
    safe=(),
    spellings=_BY_INDEX,
    lacks=("a write in place", "the bprop of a cell"),
    refused=("dropout", "masked_select"),
)
_PADDLE = replace(
    _TORCH, framework="paddle", first_order_only=("recompute", "reentrant", "saved hooks", "beside")
)
# Concatenate copies, because a later op may overwrite an input of a `concat`.
_OF_COPIES = {"beside": "paddle.concat([A * 1.0, B * 1.0], -1)"}
_PADDLE_GRAPH = Mode("paddle", "graph", _ONCE, _FLOW, spellings=_BY_INDEX | _OF_COPIES)
_PADDLE_LOOP_ERRORS = "middle_N should exist", "Tensor holds no memory", "Segmentation fault"

MODES = {
    mode.name: mode
    for mode in (
        _TORCH,
        _TORCH_COMPILE,
        _MINDSPORE,
        replace(_MINDSPORE_GRAPH, compiler="ast", variants={"grad of jit": 1, "jit of grad": 1}),
        replace(_MINDSPORE_BYTECODE, never=(Hazard.REPEATED, *_ACROSS_GRAPHS)),
        _MINDSPORE_TRACE,
        _MINDSPORE_GRAPH,
        _PADDLE,
        replace(_PADDLE_GRAPH, never=(Hazard.SAVED,), loop_errors=_PADDLE_LOOP_ERRORS),
        replace(_PADDLE_GRAPH, compiler="sot", faults=(Hazard.VIEW,), never=_ACROSS_GRAPHS),
    )
}
NUMPY = Mode("numpy", "eager", ("none",), ())
