"""Replace the `forward` of one module, and leave its class and its other instances as they are."""

import inspect
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from .source import LeftAlone, layers_of

# A second reference to our forward. It stays when a library such as accelerate wraps `forward`.
_MARK = "unified_ops_forward"


class Forward:
    """Calls `function(module, ...)`. Unlike a bound method, it survives pickling."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        self.module, self.function = module, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.module, *args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        """`generate` and `Trainer` choose the arguments that they pass by this signature."""
        return inspect.signature(MethodType(type(self.module).forward, self.module))


def stock_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def is_ours(module: nn.Module) -> bool:
    return isinstance(module.__dict__.get("forward"), Forward)


def class_forward(module: nn.Module) -> Any:
    """The `forward` of the module's class, if that is what the module runs when not patched."""
    if "forward" in vars(module) and not is_ours(module):
        raise LeftAlone("other code has replaced or wrapped the forward of this module")
    return type(module).forward


def install(module: nn.Module, function: Callable[..., Any]) -> None:
    vars(module).update(dict.fromkeys(("forward", _MARK), Forward(module, function)))


def remove(module: nn.Module) -> None:
    if (forward := vars(module).pop(_MARK, None)) is not None:
        forward.function = stock_forward  # A wrapper may still hold it.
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
