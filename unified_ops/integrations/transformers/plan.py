"""Collect the changes to a model before making any, so that an error leaves it untouched."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from .source import LeftAlone

# Our functions are in transformers' registries under this prefix, followed by the name of the
# implementation that they replace.
PREFIX = "unified_ops_for_"


@dataclass(frozen=True, repr=False)
class Report:
    """What `patch` moved, and what it left. Print it for a summary.

    A key is a module's name in `model.named_modules()`. The rotary embedding of an attention layer
    has that layer's name followed by `:rotary`, and the loss has the key `loss`.

    Attributes:
        moved: The ops that each part now runs.
        left: The reason why each other part runs as before.
    """

    moved: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join(["Moved:", *_summary(self.moved), "Left:", *_summary(self.left)])


def _summary(parts: dict[str, str]) -> Iterator[str]:
    """One line for each text, in which layers that differ only in their number share a name."""
    by_text: dict[str, Counter[str]] = {}
    for name, text in parts.items():
        by_text.setdefault(text, Counter())[re.sub(r"\b\d+\b", "*", name) or "the model"] += 1
    for text, names in by_text.items():
        yield f"  {text}"
        yield from (f"    {name} ({n})" if n > 1 else f"    {name}" for name, n in names.items())


@dataclass
class Plan:
    """The modules of a model by name, and the changes that `patch` will make to them."""

    modules: dict[str, nn.Module]
    report: Report = field(default_factory=Report)
    forwards: list[tuple[nn.Module, Callable[..., Any]]] = field(default_factory=list)
    losses: list[tuple[nn.Module, Callable[..., Any]]] = field(default_factory=list)
    # A config, "attn" or "experts", and the name to set.
    implementations: list[tuple[Any, str, str]] = field(default_factory=list)

    @contextmanager
    def attempt(self, *names: str) -> Iterator[None]:
        """If the block raises `LeftAlone`, report these parts as left for that reason."""
        try:
            yield
        except LeftAlone as reason:
            self.report.left.update(dict.fromkeys(names, str(reason)))

    def by_config(self, wanted: Callable[[nn.Module], bool]) -> list[tuple[Any, list[str]]]:
        """The names of the wanted modules, grouped by their config.

        The config chooses the function in a registry, so a group moves together or not at all.
        """
        groups: dict[int, tuple[Any, list[str]]] = {}
        for name, module in self.modules.items():
            if wanted(module):
                config = vars(module).get("config")
                groups.setdefault(id(config), (config, []))[1].append(name)
        return list(groups.values())
