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
    """The base class of a framework's adapter. Only `install` must be overridden.

    Return an instance from the hook `unified_ops_adapters`.

    Example:
        >>> class Shapes(uo.extend.Adapter):  # A framework whose tensors are specs.
        ...     def install(self, op):
        ...         return lambda *args, **kwargs: op.infer(op.normalize(op.bind(args, kwargs)))
        >>> @uo.hookimpl
        ... def unified_ops_adapters():
        ...     return {"shapes": Shapes()}
    """

    _generator_class: type = object

    def install(self, op: Definition) -> Callable[..., Any]:
        """Register an op with the framework, and return the function that users call.

        It runs for every op when the facade is imported, so it must be fast.

        Args:
            op: The op's definition.
        """
        raise NotImplementedError

    def _uninstall(self, op: Definition) -> None:
        """Undo what `install` and `_install_front` did for a declared op and for its variants.

        It runs under `uo.register(replace=True)`, just before the new definition is installed.
        """

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        """Return the function that users call for an op that is not plain.

        `install` has already been called with the op's plain form.
        """

        def refuse(*args: Any, **kwargs: Any) -> Any:
            raise OpNotImplementedError(
                f"{op.name}: {type(self).__name__} takes only ops of tensors and attributes"
            )

        return refuse

    def _communicator_name(self, group: object) -> str | None:
        """HCCL's name for a group of this framework, or None for any other object."""
        return None

    def classes(self, op: Definition) -> Mapping[str, type]:
        """Return more names for the facade to offer, such as a class for the op.

        Args:
            op: An op that is already installed.
        """
        return {}

    def _choosing(
        self, choose: Callable[..., Any], functions: Mapping[Definition, Callable[..., Any]]
    ) -> Callable[..., Any]:
        """Return the function for a name that has several overloads.

        `choose` picks the overload in Python. Override this if a graph compiler cannot run it.
        """
        return choose

    def build(self) -> Sequence[Path]:
        """For `unified-ops build`: compile the adapter's libraries, and return their paths."""
        return ()

    def describe(self) -> Mapping[str, str]:
        """Facts for `unified-ops doctor`, such as the framework's version."""
        return {}

    def harness(self, device: str) -> Harness:
        """Return the `Harness` through which the conformance kit uses this framework.

        Args:
            device: The kind of device to test, such as `"cpu"`.

        Raises:
            NotImplementedError: If the framework does not have that device.
        """
        raise OpNotImplementedError(f"{type(self).__name__} offers no harness")
