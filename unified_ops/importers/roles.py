"""Decide which tensors an ACLNN function reads, which it writes in place, and which it returns.

`const` is not enough to tell. Generated headers, and many hand-written ones, also put it on
results.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from unified_ops.importers.descriptions import Description
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.header import Parameter, Prototype

_TENSORS = (c_types.TENSOR, c_types.TENSOR_LIST)
_WRITTEN_NAME = re.compile(r".Ref(Optional)?$")
_RESULT_NAME = re.compile(r"(^out|Out|_out)(put)?\d?(Optional)?$")
_GRADIENT_NAME = re.compile(r"(grad|d)_?[oO]ut")


class Role(NamedTuple):
    """A tensor's role. If the role was guessed, `guess` has the reason. Otherwise it is empty."""

    kind: Literal["input", "written", "result"]
    guess: str = ""


def described_name(parameter: Parameter, names: Iterable[str]) -> str | None:
    """Find a parameter among a description's `names`. `yScaleOutOptional` matches `y_scale`."""
    by_letters = {_letters(name): name for name in names}
    spelling = parameter.name
    for suffix in ("", "Optional", "Ref", "Out", "Optional"):
        spelling = spelling.removesuffix(suffix)
        if _letters(spelling) in by_letters:
            return by_letters[_letters(spelling)]
    return None


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


def roles(prototype: Prototype, description: Description | None) -> dict[int, Role]:
    """The role of each tensor, by its position among the parameters."""
    found = _from_header(prototype)
    if description is not None:
        _correct(found, prototype.parameters, description)
    return found


def _from_header(prototype: Prototype) -> dict[int, Role]:
    parameters = prototype.parameters
    tensors = {position: each for position, each in enumerate(parameters) if each.type in _TENSORS}
    found = {i: Role("written") for i, each in tensors.items() if _WRITTEN_NAME.search(each.name)}
    if tensors and not found and prototype.name.startswith("aclnnInplace"):
        found[min(tensors)] = Role("written", "the function works in place on its first tensor")
    others = {i: each for i, each in tensors.items() if i not in found}
    if len({each.const for each in others.values()}) == 2:
        found |= _by_const(others)
        if any(role.kind == "result" for role in found.values()):
            return found
        others = {i: each for i, each in others.items() if each.const}
    if prototype.name.startswith("aclnnInplace") and not _named_results(others):
        return found | dict.fromkeys(others, Role("input"))
    return found | _by_place(others, parameters, writes=len(others) < len(tensors))


def _by_const(tensors: dict[int, Parameter]) -> dict[int, Role]:
    """The roles for a header that has both const and non-const tensors."""
    named = _named_results(tensors)
    first = min(i for i, each in tensors.items() if not each.const)
    inputs = [i for i, each in tensors.items() if each.const and (i < first or i not in named)]
    found = dict.fromkeys(tensors, Role("result")) | dict.fromkeys(inputs, Role("input"))
    for position, each in tensors.items():
        if not each.const and position not in named and position < max(inputs, default=0):
            found[position] = Role("written", "it is not const, and comes among the inputs")
    return found


def _by_place(
    tensors: dict[int, Parameter], parameters: Sequence[Parameter], writes: bool
) -> dict[int, Role]:
    """Guess the roles from the usual order of parameters: inputs, attributes, then results."""
    last_run = [*tensors][-1:]
    while last_run and last_run[0] - 1 in tensors:
        last_run.insert(0, last_run[0] - 1)
    found = dict.fromkeys(tensors, Role("input"))
    named = [position for position in _named_results(tensors) if position in last_run]
    places = [i for i, each in enumerate(parameters) if each.type in _TENSORS]
    start = min(last_run, default=0)
    between = parameters[max((i for i in places if i < start), default=start) + 1 : start]
    # An array does not count as an attribute. It may be an input whose values the host needs.
    follows_attribute = any(
        each.type == c_types.STRING or not c_types.is_pointer(each.type) for each in between
    )
    if follows_attribute and (named or places[-1] in last_run):
        results, why = last_run, "it comes after the attributes"
    elif named:
        results, why = last_run[last_run.index(named[0]) :], "it comes after a result"
    else:
        results, why = [] if writes else last_run[-1:], "it is the last tensor"
        doubt = Role("input", "nothing in the header says where the results begin")
        found |= dict.fromkeys((each for each in last_run if each > 0), doubt)
    for position in results:
        found[position] = Role("result", "" if position in named else why)
    return found


def _named_results(tensors: dict[int, Parameter]) -> list[int]:
    """The positions of the tensors whose names say that they are results.

    In a backward function, `output` and `gradOutput` are inputs despite their names.
    """
    given = [i for i, each in tensors.items() if _GRADIENT_NAME.match(each.name)]
    if given:
        given += [i for i in [*tensors][:-1] if tensors[i].name == "output" and tensors[i].const]
    return [i for i, each in tensors.items() if _RESULT_NAME.search(each.name) and i not in given]


def _correct(
    found: dict[int, Role], parameters: Sequence[Parameter], description: Description
) -> None:
    """Correct the roles from the description.

    A hand-written header may rename, add or omit tensors, so some may not be in the description.
    """
    unnamed = []
    for position, role in sorted(found.items()):
        each = parameters[position]
        name = described_name(each, [*description.inputs, *description.outputs])
        if name is None:
            unnamed.append(position)
        elif role == Role("written"):
            continue
        elif name not in description.inputs:
            found[position] = Role("result")
        elif name in description.outputs and role.kind != "result":
            found[position] = Role("written")
        elif role.guess or role.kind == "input":
            found[position] = Role("input")
    if not unnamed:
        return
    expected = len(description.outputs)
    missing = expected - sum(role.kind != "input" for role in found.values())
    unsure = [i for i in unnamed if found[i].kind == "input" and found[i].guess]
    for position in unsure[-missing:] if missing > 0 else ():
        found[position] = Role("result", f"the description has {expected} outputs")
