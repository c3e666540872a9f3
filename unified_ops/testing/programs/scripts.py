"""Write the script that runs a program in one mode.

A script defines `CALLS`, the data of each call, and `observe`, which makes one call and returns its
results under the names from `oracle.labels`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from unified_ops.testing.programs import oracle
from unified_ops.testing.programs.modes import Mode
from unified_ops.testing.programs.program import Program
from unified_ops.testing.programs.rendering import Renderer, indented
from unified_ops.testing.programs.vocabulary import FIXED

_IMPORTS = {
    "torch": "import torch\nimport torch._functorch.config\nimport torch.utils.checkpoint",
    "mindspore": "import mindspore as ms",
    "paddle": "import paddle",
}
_CONVERSIONS = {
    "torch": (
        "torch.tensor(data).to({device!r}).requires_grad_(gradient)",
        "value.detach().cpu().numpy().copy()",
    ),
    "mindspore": ("ms.Tensor(data.copy())", "value.asnumpy().copy()"),
    "paddle": ("paddle.to_tensor(data, stop_gradient=not gradient)", "value.numpy().copy()"),
}
_HELPERS = {
    "double": "def double(gradient):\n    return None if gradient is None else gradient * 2",
    "pack": "def pack(saved):\n    return [saved]",
    "unpack": "def unpack(packed):\n    return packed[0]",
}
_CHECK = f"""\
if __name__ == "__main__":
    for data, expected in zip(CALLS, EXPECTED):
        for label, found in observe(**data).items():
            right = expected[label]
            close = abs(found - right) <= {oracle.TOLERANCE} * np.nanmax(abs(right), initial=1)
            assert (close | np.isnan(right)).all(), f"{{label}} is\\n{{found}}\\nnot\\n{{right}}"
"""


def script(program: Program, mode: Mode, modules: Sequence[str] = (), device: str = "cpu") -> str:
    framework = mode.framework
    text = Renderer(program, mode).text
    imports = ["import numpy as np", "from numpy import inf, nan"]
    imports.append(f"import unified_ops.{framework} as ops")
    imports += [f"import {each}" for each in modules if any("::" in op for op in program.ops)]
    imports.append(_IMPORTS[framework])
    if mode.name == "mindspore-graph":
        imports.append("ms.set_context(mode=ms.GRAPH_MODE)")
    to_tensor, to_array = _CONVERSIONS[framework]
    if framework == "mindspore" and device != "cpu":
        # A graph would write to its own copy of a tensor that is still on the host.
        to_tensor += '.to(ms.get_context("device_target"))'
    words = set(re.findall(r"(?<![.\w])\w+\b(?!=)", text))
    tensors = [f"{name} = tensor({_literal(FIXED[name])})" for name in FIXED if name in words]
    for each in program.inputs("state"):
        value = f"tensor({_literal(each.data[0])})"
        if framework == "mindspore":
            value = f"ms.Parameter({value}, name={each.name!r}, requires_grad=False)"
        tensors.append(f"{each.name} = {value}")
    arguments = program.inputs("leaf", "constant")
    calls = [{each.name: each.data[call] for each in arguments} for call in range(program.calls)]
    parts = [
        "\n".join(imports),
        f"def tensor(data, gradient=False):\n    return {to_tensor.format(device=device)}",
        f"def array(value):\n    return np.zeros(()) if value is None else {to_array}",
        *(source for name, source in _HELPERS.items() if name in words),
        "\n".join(tensors),
        text,
        *_Driver(program, mode, device).parts(),
        _table("CALLS", calls),
    ]
    return "\n\n\n".join(filter(None, parts)) + "\n"


def with_check(source: str, program: Program) -> str:
    """The script, with an added check that the program gives the expected results."""
    expected = [{k: v.round(5) for k, v in call.items()} for call in oracle.expected(program)]
    return f"{source}{_table('EXPECTED', expected)}\n\n{_CHECK}"


class _Driver:
    """Writes `observe`, and the compiled functions that it calls."""

    def __init__(self, program: Program, mode: Mode, device: str) -> None:
        self._program, self._mode, self._device = program, mode, device
        self._arguments = [each.name for each in program.inputs("leaf", "constant")]
        self._leaves = oracle.leaves(program)
        self._given = ", ".join(self._arguments)
        self._results = ", ".join(["loss", *program.outputs])
        self._gradients = "".join(f"grad_{name}, " for name in self._leaves)

    def parts(self) -> list[str]:
        program, lines = self._program, []
        if program.backward == "second":
            lines += [f"along_{name} = tensor(np.cos({name}))" for name in self._leaves]
        for name in self._arguments:
            lines.append(f"{name} = tensor({name}{', True' * (name in self._leaves)})")
        is_functional = self._mode.framework == "mindspore"
        definitions, run = self._functional() if is_functional else self._taped()
        found = ", ".join(f'"{label}": array({label})' for label in oracle.labels(program))
        body = indented([*lines, *run, f"return {{{found}}}"])
        return [*definitions, "\n".join([f"def observe({self._given}):", *body])]

    def _slope(self, gradient: str) -> str:
        terms = (f"({gradient.format(name)} * along_{name}).sum()" for name in self._leaves)
        return " + ".join(["loss", *terms])

    def _taped(self) -> tuple[list[str], list[str]]:
        backward, leaves = self._program.backward, ", ".join(self._leaves)
        lines = [f"{self._results} = compiled({self._given})"]
        if backward == "repeated":
            lines.append("loss.backward(retain_graph=True)")
        if backward == "second":
            grad = "torch.autograd.grad" if self._mode.framework == "torch" else "paddle.grad"
            lines += [
                f"found = {grad}(loss, [{leaves}], create_graph=True, allow_unused=True)",
                f"{self._gradients}= [tensor(np.float32(0)) if g is None else g for g in found]",
                f"({self._slope('grad_{}')}).backward()",
                *(f"second_{name} = {name}.grad" for name in self._leaves),
            ]
        elif backward != "none":
            lines += ["loss.backward()", *(f"grad_{name} = {name}.grad" for name in self._leaves)]
        return [self._compiled()], lines

    def _compiled(self) -> str:
        program, name = self._program, self._mode.name
        if name == "torch-compile":
            breaks = program.constructs & {"if", "while"} or any(s.hooked for s in program.steps)
            # On an npu, Inductor needs Huawei's own kernel compiler.
            lowers = program.variant == "inductor" and self._device != "npu"
            backend = "inductor" if lowers else "aot_eager"
            options = f"{backend=}, fullgraph={not breaks}, dynamic={program.variant == 'dynamic'}"
            line = f"compiled = torch.compile(program, {options})"
            if program.backward == "repeated":
                return f"torch._functorch.config.donated_buffer = False\n{line}"
            return line
        if name in ("paddle-graph", "paddle-sot"):
            options = f"full_graph={name == 'paddle-graph'}, backend=None"
            return f"compiled = paddle.jit.to_static(program, {options})"
        if name.startswith("mindspore") and self._mode.compiler not in ("eager", "graph"):
            return f"compiled = ms.jit(program, capture_mode={self._mode.compiler!r})"
        return "compiled = program"

    def _functional(self) -> tuple[list[str], list[str]]:
        program, given, results = self._program, self._given, self._results
        if program.backward == "none":
            return [self._compiled()], [f"{results} = compiled({given})"]
        is_outer = program.variant == "jit of grad"
        # MindSpore cannot differentiate a compiled function twice from outside.
        is_outer |= program.backward == "second" and self._mode.compiler == "ast"
        places = tuple(map(self._arguments.index, self._leaves))
        # With one position, MindSpore returns the gradient itself.
        gradients = f"({self._gradients})" if len(places) > 1 else self._gradients.rstrip(", ")
        differentiate = f"ms.value_and_grad({{}}, {places}, has_aux=True)"
        definitions = [] if is_outer else [self._compiled()]
        definitions.append(f"first = {differentiate.format('program' if is_outer else 'compiled')}")
        name, found = "first", f"({results}), {gradients}"
        if program.backward == "second":
            line = f"{found} = first({given})"
            given += "".join(f", along_{each}" for each in self._leaves)
            kept = f"{results}, {self._gradients.rstrip(', ')}"
            body = indented([line, f"return {self._slope('grad_{}')}, {kept}"])
            definitions.append("\n".join([f"def slope({given}):", *body]))
            definitions.append(f"second = {differentiate.format('slope')}")
            name, found = "second", f"(_, {kept}), {gradients.replace('grad_', 'second_')}"
        if is_outer:
            definitions.append(f"@ms.jit\ndef step({given}):\n    return {name}({given})")
            name = "step"
        return definitions, [f"{found} = {name}({given})"]


def _table(name: str, rows: Sequence[dict[str, np.ndarray]]) -> str:
    lines = [f"{name} = ["]
    for row in rows:
        items = (f'"{key}": {_literal(value)},' for key, value in row.items())
        lines += indented(["{", *indented(items), "},"])
    return "\n".join([*lines, "]"])


def _literal(array: np.ndarray) -> str:
    text = np.array2string(array, separator=", ", threshold=array.size, formatter={"all": str})
    return f'np.array({" ".join(text.split())}, "{array.dtype}")'
