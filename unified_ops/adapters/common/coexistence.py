"""Let MindSpore load in a process that already has Paddle.

Each framework ships its own libdnnl.so.3. MindSpore would get Paddle's, which lacks some symbols.
Loading MindSpore's libdnnl globally does not help: it also exports a std::regex with another ABI,
which makes MindSpore's compiler crash. So we add it only to the symbol search scope of MindSpore's
own libraries.

This must run before MindSpore is imported, so it cannot be in that adapter's `internals`. It is
proven on MindSpore 2.8.0 and 2.10.0. If a release renames `_c_expression`, it does nothing, and
importing MindSpore after Paddle fails as it does without us.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import tempfile
from pathlib import Path

from unified_ops.adapters.common.imports import before_import

_LIBRARY = "libdnnl.so.3"
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 1, 5, 6, 10


def protect_mindspore() -> None:
    if "mindspore._c_expression" not in sys.modules:
        before_import("mindspore._c_expression", _load_with_its_own_dnnl)


def _load_with_its_own_dnnl() -> None:
    try:
        ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return
    home = Path(sys.modules["mindspore"].__path__[0])
    own, extension = home / "lib" / _LIBRARY, next(home.glob("_c_expression.*.so"), None)
    if extension is None or not own.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        # A scope is searched breadth first: MindSpore's libraries, its libdnnl, then Paddle's.
        inner, outer = Path(folder, "inner.so"), Path(folder, "outer.so")
        inner.write_bytes(_empty_library(own, [own]))
        outer.write_bytes(_empty_library(own, [extension, inner]))
        ctypes.CDLL(str(outer))


def _empty_library(model: Path, needed: list[Path]) -> bytes:
    """An empty ELF64 library that depends on `needed`, for the same architecture as `model`.

    We write it directly, because a linker would record sonames instead of paths.
    """
    with model.open("rb") as file:
        identity = file.read(24)
    start = 64 + 3 * 56
    size = 16 * (len(needed) + 4)
    strings, entries = bytes(24), []  # The zeros are also the symbol table.
    for path in needed:
        entries += [_DT_NEEDED, len(strings)]
        strings += bytes(path) + b"\0"
    entries += [_DT_STRTAB, start + size, _DT_SYMTAB, start + size, _DT_STRSZ, len(strings), 0, 0]
    total = start + size + len(strings)

    def segment(kind: int, offset: int, length: int, alignment: int) -> bytes:
        readable_and_writable = 6
        return struct.pack(
            "=II6Q", kind, readable_and_writable, offset, offset, offset, length, length, alignment
        )

    return b"".join(
        (
            identity + struct.pack("=3QI6H", 0, 64, 0, 0, 64, 56, 3, 0, 0, 0),
            segment(_PT_LOAD, 0, total, os.sysconf("SC_PAGESIZE")),
            segment(_PT_DYNAMIC, start, size, 8),
            segment(_PT_GNU_STACK, 0, 0, 16),
            struct.pack(f"={len(entries)}Q", *entries),
            strings,
        )
    )
