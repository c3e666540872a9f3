"""The installed release of a framework, and whether we may rely on its private names."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

from unified_ops.core.errors import PluginError, UnifiedOpsWarning

T = TypeVar("T")


class Release:
    """`proven` lists the exact releases on which the tests have passed.

    A release older than `oldest` raises an error. A build from source, with version 0.0.0, is
    allowed.
    """

    def __init__(self, framework: str, version: str, *, oldest: str, proven: Iterable[str]) -> None:
        self.framework, self.version, self.proven = framework, str(version), tuple(proven)
        self.series = _series(self.version)
        if (0, 0) < self.series < _series(oldest):
            raise PluginError(
                f"unified_ops needs {framework} {oldest} or later, but {version} is installed. "
                "Upgrade it"
            )

    def is_one_of(self, *versions: str) -> bool:
        """Whether this release is one of `versions`. A local label such as "+cpu" is ignored."""
        return self.version.partition("+")[0] in versions

    @property
    def is_proven(self) -> bool:
        return self.is_one_of(*self.proven)

    def optional(self, feature: str, find: Callable[[], T]) -> T | None:
        """Return `find()`. If a private name that it uses is gone, warn and return None."""
        try:
            return find()
        except (ImportError, AttributeError, TypeError) as error:
            self.go_without(feature, str(error))
            return None

    def go_without(self, feature: str, reason: str) -> None:
        message = f"unified_ops goes without {feature} on {self}: {reason}"
        warnings.warn(message, UnifiedOpsWarning, stacklevel=1)

    def describe(self) -> dict[str, str]:
        """For `unified-ops doctor`."""
        verdict = "yes" if self.is_proven else f"no (tested: {', '.join(self.proven)})"
        return {"version": self.version, "proven": verdict}

    def __str__(self) -> str:
        return f"{self.framework} {self.version}"


def _series(version: str) -> tuple[int, ...]:
    """Such as (3, 2) for "3.2.2"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
