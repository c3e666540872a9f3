"""Replace the `forward` of one module, and leave its class and its other instances as they are."""

import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from .source import LeftAlone, layers_of

# The attribute that holds a module's `_Patch`. It stays when a library wraps `forward`.
_MARK = "unified_ops_forward"


class _Patch:
    """The function that a patched module runs, as `function(module, ...)`."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        self.module, self.function = module, function

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle loads a bound method by its name, so ours must be installed before that."""
        return install, (self.module, self.function)


@functools.cache
def _method_for(cls: Any) -> Callable[..., Any]:
    """One function for all modules of a class, so that they can share a compiled graph."""

    def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        patch = getattr(module, _MARK, None)  # A wrapper may still call this after `unpatch`.
        return (stock_forward if patch is None else patch.function)(module, *args, **kwargs)

    # `generate` and `Trainer` choose the arguments that they pass by this signature.
    vars(forward)["__signature__"] = inspect.signature(cls.forward)
    return forward


def stock_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def is_ours(module: nn.Module) -> bool:
    forward = module.__dict__.get("forward")
    return isinstance(forward, MethodType) and forward.__func__.__module__ == __name__


def class_forward(module: nn.Module) -> Any:
    """The `forward` of the module's class, if that is what the module runs when not patched."""
    stock = MethodType(type(module).forward, module)  # The package `kernels` may assign this.
    if vars(module).get("forward", stock) != stock and not is_ours(module):
        raise LeftAlone("other code has replaced or wrapped the forward of this module")
    return type(module).forward


def install(module: nn.Module, function: Callable[..., Any]) -> _Patch:
    vars(module).pop("forward", None)  # In a pickle, the patch must come before the method.
    vars(module)[_MARK] = patch = _Patch(module, function)
    cls: Any = type(module)
    vars(module)["forward"] = MethodType(_method_for(cls), module)
    return patch


def remove(module: nn.Module) -> None:
    vars(module).pop(_MARK, None)
    if is_ours(module):
        del module.forward


class WithGlobals:
    """A copy of a class's `forward`, in which some global names mean other functions."""

    def __init__(self, cls: type[nn.Module], replacements: dict[str, Callable[..., Any]]) -> None:
        self.cls, self.replacements = cls, replacements
        self.function = _with_globals(cls.forward, replacements)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return WithGlobals, (self.cls, self.replacements)


def _with_globals(function: Any, replacements: dict[str, Any]) -> FunctionType:
    *wrappers, original = layers_of(function)
    scope = original.__globals__ | replacements
    # Dynamo would find the original globals through the module's name, and the original's
    # compiled graphs through the code object.
    del scope["__name__"]
    result = _copy(original, scope, original.__closure__)
    for wrapper in reversed(wrappers):
        cells = wrapper.__closure__ or ()
        if not any(each.cell_contents is original for each in cells):
            raise LeftAlone(f"a decorator of {original.__qualname__} cannot be copied")
        cells = tuple(
            CellType(result) if each.cell_contents is original else each for each in cells
        )
        original, result = wrapper, _copy(wrapper, wrapper.__globals__, cells)
    return result


def _copy(
    function: FunctionType, scope: dict[str, Any], cells: tuple[CellType, ...] | None
) -> FunctionType:
    result = FunctionType(function.__code__.replace(), scope, None, function.__defaults__, cells)
    result.__kwdefaults__ = function.__kwdefaults__
    return result
