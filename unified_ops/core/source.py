"""Define a function from generated source, in a way that graph compilers can read back."""

from __future__ import annotations

import itertools
import linecache
import textwrap
from collections.abc import Mapping
from typing import Any

# How the name of every generated file starts, and that of no file of a user's.
GENERATED_FILES = "/dev/./"
_serial = itertools.count()


def define_function(source: str, name: str, namespace: Mapping[str, Any]) -> Any:
    """What `source` defines as `name`. It sees the names in `namespace`, as they are now.

    They are closed over, since MindSpore's compiler would look for globals in a real module.
    """
    body = textwrap.indent(f"{source}\nreturn {name}\n", "    ")
    text = f"def enclose({', '.join(namespace)}):\n{body}"
    filename = _unique_filename()
    # With no modification time, linecache never drops the entry.
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, filename, "exec", dont_inherit=True), scope)
    return scope["enclose"](**namespace)


def _unique_filename() -> str:
    """A new spelling of the null device. MindSpore logs an error for source that is in no file."""
    digits = (("/", "./")[int(digit)] for digit in f"{next(_serial):b}")
    return f"{GENERATED_FILES}{''.join(digits)}null"
