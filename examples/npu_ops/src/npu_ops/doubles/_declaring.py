"""A short way to declare a double, whose maths then gets its parameters by name."""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from unified_ops.testing.simulator import Simulator, require

Call = SimpleNamespace
Step = Callable[[Call], None]
_TYPES = {
    "In": "const aclTensor*",
    "Out": "aclTensor*",
    "Ins": "const aclTensorList*",
    "Outs": "aclTensorList*",
    "Ints": "const aclIntArray*",
}


def declare(
    simulator: Simulator,
    name: str,
    parameters: str,
    maths: Step,
    limits: Step | None = None,
    **options: Any,
) -> None:
    """Types may be in `_TYPES`, and a `?` after a name says that it may be null."""
    names, optional = re.findall(r"(\w+)\??(?:,|$)", parameters), re.findall(r"(\w+)\?", parameters)
    text = re.sub(r"(\w+)\??", lambda word: _TYPES.get(word[1], word[1]), parameters)

    def by_name(step: Step) -> Callable[..., None]:
        return lambda *values: step(Call(**dict(zip(names, values, strict=True))))

    operator = simulator.operator(name, text, optional=optional, **options)(by_name(maths))
    if limits is not None:
        operator.limits(by_name(limits))


def is_cann_9(simulator: Simulator) -> bool:
    """Such an installation gets the newer versions of some functions too."""
    return int(simulator.options["cann"].partition(".")[0]) >= 9


def not_simulated(call: Call, names: str) -> None:
    for name in names.split():
        require(not _is_given(getattr(call, name, None)), f"{name} is not simulated")


def _is_given(value: Any) -> bool:
    return value is not None and getattr(value, "size", 1) > 0
