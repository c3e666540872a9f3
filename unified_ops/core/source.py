"""Define a function from generated source, in a way that graph compilers can read back."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Callable
from typing import Any

_serial = itertools.count()


def define_function(source: str, name: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Run `source` with `namespace` as its globals, and give what it defines as `name`."""
    filename = f"<unified_ops generated {name} {next(_serial)}>"
    # With no modification time, linecache never drops the entry.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    return namespace[name]
