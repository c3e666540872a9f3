"""Define a function from generated source, in a way that graph compilers can read back."""

from __future__ import annotations

import itertools
import linecache
import textwrap
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

# How the name of every generated file starts.
GENERATED_FILES = "<unified_ops generated "
_serial = itertools.count(1)


def define_function(source: str, name: str, namespace: Mapping[str, Any], label: str = "") -> Any:
    """Run `source`, and return what it defines as `name`.

    The source sees the values in `namespace` through a closure, because MindSpore's compiler would
    look for globals in a real module. A traceback shows `label`, or else `name`, as the file.
    """
    body = textwrap.indent(f"{source}\nreturn {name}\n", "    ")
    text = f"def enclose({', '.join(namespace)}):\n{body}"
    # Each file name is unique, because graph compilers cache source by file name.
    filename = f"{GENERATED_FILES}{label or name} #{next(_serial)}>"
    # With no modification time, linecache never drops the entry.
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, filename, "exec", dont_inherit=True), scope)
    return scope["enclose"](**namespace)


def redirect(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """Make the generated function `old` call `new`, so that existing references to it still work.

    Any other kind of callable is left as it is.
    """
    if not isinstance(old, FunctionType) or not old.__closure__:
        return
    if not old.__code__.co_filename.startswith(GENERATED_FILES):
        return
    # A function's closure cannot be replaced, so the new code needs as many free variables.
    names = [f"cell{index:03}" for index in range(len(old.__closure__))]
    source = f"def forward(*args, **kwargs):\n    return ({', '.join(names)},)[0](*args, **kwargs)"
    old.__code__ = define_function(source, "forward", dict.fromkeys(names), old.__name__).__code__
    old.__defaults__ = old.__kwdefaults__ = None
    for cell in old.__closure__:
        cell.cell_contents = new
