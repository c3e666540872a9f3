"""Recognise a layer by its source code, and never by the name of its class.

A fingerprint is a digest of a function's syntax tree, and of the helpers that the function calls.
Comments, docstrings, annotations and formatting do not count. Any other edit gives another
fingerprint, whether it comes from a subclass, from remote code or from a new release.
"""

import ast
import functools
import hashlib
import inspect
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .internals import without_hub_wrapper

# The decorators of these packages handle arguments and outputs. They compute nothing.
_TRUSTED_DECORATORS = ("transformers", "kernels")
_IGNORED_FIELDS = ("annotation", "returns", "decorator_list", "type_comment", "kind", "ctx")


class LeftAlone(Exception):
    """A part of the model cannot be moved. The message is the reason that the report gives."""


def home_of(function: Any) -> str:
    """The module whose code `function` runs. `functools.wraps` would disguise `__module__`."""
    return function.__globals__.get("__name__", "") if isinstance(function, FunctionType) else ""


def layers_of(function: Any) -> list[FunctionType]:
    """The wrappers that decorators have put around a function, and then the function itself."""
    layers = [without_hub_wrapper(function)]
    while "__wrapped__" in getattr(layers[-1], "__dict__", ()):
        layers.append(layers[-1].__wrapped__)
    for each in layers:
        if not isinstance(each, FunctionType):
            raise LeftAlone(f"it runs a {type(each).__name__}, whose source cannot be read")
    return layers


def undecorated(function: Any) -> FunctionType:
    """The function inside its decorators, which must all be those of transformers."""
    *wrappers, inner = layers_of(function)
    for each in wrappers:
        if home_of(each).partition(".")[0] not in _TRUSTED_DECORATORS:
            raise LeftAlone(f"{inner.__qualname__} is wrapped by code from {home_of(each)}")
    return inner


def names_in_forward(module: Any) -> set[str]:
    """The globals and attributes that the `forward` of a module's class, or of a base, mentions."""
    forwards = (vars(each).get("forward") for each in type(module).__mro__)
    functions = (inspect.unwrap(each) for each in forwards if each is not None)
    codes = (each.__code__ for each in functions if isinstance(each, FunctionType))
    return {name for code in codes for name in code.co_names}


def fingerprint(function: Any, owner: object = None, *, helpers: bool = True) -> str:
    """The fingerprint of a function, or of a method of `owner`.

    With `helpers=False`, the functions that it calls count only by name. That is enough if the
    patched model still calls them.
    """
    return hashlib.sha256(_describe(function, owner, helpers, set()).encode()).hexdigest()[:12]


def unknown(function: Any, digest: str) -> LeftAlone:
    inner = layers_of(function)[-1]
    return LeftAlone(
        f"the code of {home_of(inner)}.{inner.__qualname__} is not known (fingerprint {digest})"
    )


def require_known(function: Any, *known: str, owner: object = None) -> str:
    if (digest := fingerprint(function, owner)) not in known:
        raise unknown(function, digest)
    return digest


def _describe(function: Any, owner: object, helpers: bool, seen: set[FunctionType]) -> str:
    inner = undecorated(function)
    if inner in seen:
        return ""
    seen.add(inner)
    text, names, methods = _parse(inner.__code__)
    parts = [text, *(Path(each.__code__.co_filename).stem for each in layers_of(function)[:-1])]
    cells = zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True)
    scope = inner.__globals__ | {name: cell.cell_contents for name, cell in cells}
    for value in (without_hub_wrapper(scope[name]) for name in names if name in scope):
        if isinstance(value, FunctionType) and not home_of(value).startswith("torch."):
            parts.append(_describe(value, None, helpers, seen) if helpers else value.__name__)
        elif isinstance(value, ModuleType | FunctionType | type):
            parts.append(value.__name__)
        else:
            parts.append(repr(value) if isinstance(value, int | float | str) else "object")
    for name in methods if helpers and owner is not None else ():
        if isinstance(method := getattr(type(owner), name, None), FunctionType):
            if name in vars(owner):
                raise LeftAlone(f"its method {name} has been replaced")
            parts.append(_describe(method, owner, helpers, seen))
    return "\n".join(parts)


@functools.cache
def _parse(code: CodeType) -> tuple[str, list[str], list[str]]:
    """A function's syntax tree as text, the globals that it reads, and its calls on `self`."""
    try:
        source = inspect.getsource(code)
        node = ast.parse(f"if True:\n{source}" if source[0].isspace() else source).body[0]
    except (OSError, SyntaxError) as error:
        raise LeftAlone(f"the source of {code.co_name} cannot be read") from error
    node = node.body[0] if isinstance(node, ast.If) else node
    if not isinstance(node, ast.FunctionDef):
        raise LeftAlone(f"{code.co_name} is not defined by a def statement")
    nodes = [each for statement in node.body for each in ast.walk(statement)]
    names = {each.id for each in nodes if isinstance(each, ast.Name)}
    names -= {*code.co_varnames, *code.co_cellvars}
    called = (ast.unparse(each.func) for each in nodes if isinstance(each, ast.Call))
    methods = {each.removeprefix("self.") for each in called if each.startswith("self.")}
    return _spell(node), sorted(names), sorted(methods)


def _spell(node: object) -> str:
    """Like `ast.dump`, whose text differs between releases of Python."""
    if isinstance(node, list):
        return f"[{','.join(_spell(each) for each in node if not _is_docstring(each))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (
        f"{name}={_spell(value)}"
        for name, value in ast.iter_fields(node)
        if name not in _IGNORED_FIELDS and value not in (None, [])
    )
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
