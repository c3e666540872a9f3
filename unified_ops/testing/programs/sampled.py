"""Make a vocabulary for any op from one of its samples. The op's reference is its native twin.

Each tensor of the call gets its own kind. An operand is the sample's tensor, or a tensor derived
from it whose values are a few percent smaller. So it stays where the op is defined.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from unified_ops.adapters.common import call_values
from unified_ops.core.autodiff import gradient
from unified_ops.core.definition.definition import Definition
from unified_ops.core.definition.samples import Case
from unified_ops.core.dtypes import DType
from unified_ops.testing.programs.program import Form, Input, Program, Step
from unified_ops.testing.programs.vocabulary import Vocabulary, form

_MOST_ELEMENTS = 4096


def why_unfit(op: Definition, case: Case) -> str | None:
    """Why no program can be made of this sample."""
    inputs = call_values.inputs_of(op, case.values)
    tensors = inputs + call_values.flatten(_specs(op, case))
    if any(each.dtype.is_half or each.dtype.is_complex for each in tensors):
        return "programs hold no tensor in half precision, and no complex one"
    if any(each.dtype == "float64" for each in inputs):
        return "programs compute in float32"
    for each in call_values.flatten(case.values[index] for index in op.mutated):
        if each.dtype != "float32" or not each.shape:
            return "programs write only to float32 tensors that have a dimension"
    if any(0 in each.shape for each in tensors):
        return "its samples are empty"
    if sum(each.array.size for each in inputs) > _MOST_ELEMENTS:
        return f"its samples have more than {_MOST_ELEMENTS} elements"
    return None


def vocabulary_of(op: Definition, case: Case) -> Vocabulary:
    inputs: list[Input] = []
    statements = [form("a -> r", "r = tanh(a)", saves="r"), form("a b -> r", "r = a + b")]
    arguments, written = {}, []
    for index, (name, value) in enumerate(zip(op.argument_names, case.values, strict=True)):
        if index not in op.tensor_arguments:
            arguments[name] = repr(_plain(value))
            continue
        kinds = []
        for tensor in call_values.flatten([value]):
            kinds.append(kind := f"in{len(inputs)}")
            is_leaf = tensor.dtype == "float32" and name not in case.constants
            later = np.asarray(tensor.array * np.float32(0.97)) if is_leaf else tensor.array
            inputs.append(
                Input(kind, kind, "leaf" if is_leaf else "constant", (tensor.array, later))
            )
            if is_leaf or index in op.mutated:
                statements += _near(kind, is_leaf, tensor.shape)
        arguments[name] = _unquoted(call_values.unflatten([value], kinds)[0])
        written += kinds if index in op.mutated else []
    call = _call(op, case, arguments, [each.name for each in inputs], written)
    statements.append(call)
    for kind in (*call.gives.values(), *written):
        statements.append(form(f"a:{kind} b -> r", "r = b + sin(a).mean()", saves="a", weight=2))
    results = call_values.flatten(call_values.results_among(op, _specs(op, case)))
    for index, spec in enumerate(results):
        ones = np.ones(spec.shape, np.float32)
        inputs.append(Input(f"like_out{index}", f"like_out{index}", "constant", (ones, ones)))
        if spec.shape:
            statements.append(form(f"a:out{index} ->", "increase(a, a * 0.5)", writes="a"))
    is_smooth = gradient.has_gradient(op) and case.has_gradient
    is_smooth &= all(
        each.differentiable and op.argument_names[each.argument] not in case.constants
        for each in op.outputs
        if each.argument is not None
    )
    if is_smooth:
        return Vocabulary(tuple(statements), tuple(inputs))
    return Vocabulary(tuple(statements), tuple(inputs), backwards=("none",))


def control(program: Program) -> Program:
    """The program with the op replaced by unrelated native ops on the same tensors."""
    floats = [each.name for each in program.given if each.data[0].dtype == np.float32]

    def stand_in(step: Step) -> Step:
        call = step.form
        if call.op is None:
            return step
        total = " + ".join(["0.5", *(f"{name}.mean()" for name in call.takes if name in floats)])
        lines = [
            f"{name} = like_{name} * ({0.5 if name in call.constants else total})"
            for name in call.gives
        ]
        lines += [f"increase({name}, {name} * -0.03)" for name in call.writes]
        likes = {f"like_{name}": (f"like_{name}",) for name in call.gives}
        native = Form("; ".join(lines), {**call.takes, **likes}, call.gives)
        return Step(native, (*step.operands, *likes), step.results, hooked=step.hooked)

    return program.with_steps(stand_in)


def _near(kind: str, is_leaf: bool, shape: tuple[int, ...]) -> Iterator[Form]:
    yield form(f"a:{kind} -> r:{kind}", "r = a * 0.97", weight=2)
    if shape:
        yield form(f"a:{kind} ->", "increase(a, a * -0.03)", writes="a", weight=2)
    if is_leaf:
        yield form(f"a:{kind} b -> r:{kind}", "r = a * (0.97 + sin(b).mean() * 0.03)", saves="a b")


def _call(
    op: Definition, case: Case, arguments: dict[str, str], taken: list[str], written: list[str]
) -> Form:
    serial = itertools.count()
    pattern, temporaries, endings, given, constants = [], [], [], [], []
    for output, spec in zip(op.outputs, _specs(op, case), strict=True):
        names = []
        for each in call_values.flatten([spec]) if output.argument is None else ():
            result = f"out{next(serial)}"
            names.append(name := f"_{result}_")
            # Leave out a result that may round either way, or everything computed from it would
            # differ.
            if output.name not in case.tolerances:
                endings.append(
                    f"{result} = " + (name if each.dtype == "float32" else f"single({name})")
                )
                given.append(result)
                constants += [] if output.differentiable and each.dtype.is_floating else [result]
        temporaries += names
        pattern.append(_unquoted(call_values.unflatten([spec], names)[0]) if names else "_unused")
    targets = ", ".join(pattern[: len(op.schema.returns)])
    named = ", ".join(f"{name}={text}" for name, text in arguments.items())
    signature = (" ".join(f"{name}:{name}" for name in side) for side in (taken, given))
    return form(
        " -> ".join(signature),
        "; ".join([f"{_unquoted(temporaries)} = reference({op.name!r}, {named})", *endings]),
        op=op.name,
        ours="; ".join([f"{targets} = call" if temporaries else "call", *endings]),
        arguments=arguments,
        saves=" ".join([*taken, *given]),
        writes=" ".join(written),
        constants=" ".join(constants),
        weight=4 + 3 * len(taken) + 6 * len(written),
    )


def _specs(op: Definition, case: Case) -> tuple[Any, ...]:
    return op.infer(op.map_tensors(case.values, lambda tensor: tensor.spec))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, DType) else value


def _unquoted(names: Any) -> str:
    return str(names).replace("'", "")
