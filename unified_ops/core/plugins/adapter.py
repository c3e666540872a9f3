"""What a framework's adapter provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unified_ops.core.errors import OpNotImplementedError

if TYPE_CHECKING:
    from unified_ops.core.definition.definition import Definition
    from unified_ops.core.plugins.harness import Harness


class Adapter:
    """Makes any op a native one of one framework. Only `install` is required."""

    def install(self, op: Definition) -> Callable[..., Any]:
        """Register `op` with the framework, and give the function that users call.

        It runs for every op when the facade is imported, so it must be cheap.
        """
        raise NotImplementedError

    def _uninstall(self, op: Definition) -> None:
        """Undo what `install` and `_install_front` did for a declared op and for its variants.

        It runs under `uo.register(replace=True)`, just before the new definition is installed.
        """

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        """The function that users call, for an op that `install` was given in its plain form."""

        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise OpNotImplementedError(
                f"{op.name}: {type(self).__name__} takes only ops of tensors and attributes"
            )

        return refuse

    def _communicator_name(self, group: object) -> str | None:
        """HCCL's name for a group of this framework, or None for any other object."""
        return None

    def classes(self, op: Definition) -> Mapping[str, type]:
        """Further names for the facade, for an op that has been installed."""
        return {}

    def _choosing(
        self, choose: Callable[..., Any], functions: Mapping[Definition, Callable[..., Any]]
    ) -> Callable[..., Any]:
        """What stands for a name with several overloads, if a graph cannot run `choose` itself."""
        return choose

    def build(self) -> Sequence[Path]:
        """Compile now all that this adapter can use, and give the libraries."""
        return ()

    def describe(self) -> Mapping[str, str]:
        """Facts for `unified-ops doctor`, such as the framework's version."""
        return {}

    def harness(self, device: str) -> Harness:
        """How the conformance kit drives this framework on `device`."""
        raise OpNotImplementedError(f"{type(self).__name__} offers no harness")
