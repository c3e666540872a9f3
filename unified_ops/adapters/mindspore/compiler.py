"""What MindSpore's compiler is working on at this moment."""

from __future__ import annotations

import ctypes
import functools

from unified_ops.adapters.mindspore import build


def scope() -> str | None:
    """The path of the current cell, such as "Default/net-Net", or None if we cannot ask."""
    return library.uo_scope().decode() if (library := _library()) else None


def phase() -> str:
    """A name that is unique to the graph."""
    return library.uo_phase().decode() if (library := _library()) else ""


def export_format() -> str | None:
    """If the graph is compiled to be saved, its file format: "MINDIR", "ONNX" or "AIR"."""
    purpose, _, rest = phase().partition(".")
    return rest.partition(".")[0].upper() if purpose == "export" else None


@functools.cache
def _library() -> ctypes.CDLL | None:
    path = build.optional("names in a graph's profile", build.TRAMPOLINE.build)
    if path is None:
        return None
    library = ctypes.CDLL(str(path))
    library.uo_scope.restype = library.uo_phase.restype = ctypes.c_char_p
    return library
