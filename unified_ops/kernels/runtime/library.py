"""Load a library of kernels, and check each kernel against the schema of the op that uses it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from unified_ops.core import dtypes
from unified_ops.core.definition.kernel import Prepared, Request
from unified_ops.core.definition.signature import Output, Signature
from unified_ops.core.errors import BuildError, OpTypeError
from unified_ops.core.schema.model import Argument, Type
from unified_ops.kernels.runtime import isa
from unified_ops.kernels.runtime.native import LIBRARY_PATH, native

_STRIDED = 1


class _UoKernel(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("isa", ctypes.c_int32),
        ("name", ctypes.c_char_p),
        ("signature", ctypes.c_char_p),
        ("dtypes", ctypes.POINTER(ctypes.c_uint32)),
        ("flags", ctypes.c_uint32),
        ("run", ctypes.c_void_p),
    )


class _UoLibrary(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("abi_version", ctypes.c_uint32),
        ("num_kernels", ctypes.c_int64),
        ("kernels", ctypes.POINTER(ctypes.POINTER(_UoKernel))),
    )


@dataclass(frozen=True)
class CompiledKernel:
    """One function that UO_KERNEL exported. `dtypes` is None if UO_KERNEL lists no dtypes."""

    name: str
    signature: str
    dtypes: tuple[str, ...] | None
    strided: bool
    isa: str
    address: int

    def check(self, op: Signature) -> int:
        """Raise an error if the C++ function's parameters do not match the op's schema.

        Returns how many of the op's arguments the function takes. It may omit trailing arguments
        that have defaults.
        """
        arguments, given = op.schema.arguments, self.signature.split(",") if self.signature else []
        least = max((i + 1 for i, each in enumerate(arguments) if not each.has_default), default=0)
        for count in range(len(arguments), least - 1, -1):
            if list(_parameters(op, count).values()) == given:
                return count
        wanted = _parameters(op, len(arguments))
        problem = f"it has {len(given)} parameters, not {len(wanted)}"
        if len(given) == len(wanted):
            pairs = zip(wanted.items(), given, strict=True)
            (part, kind), taken = next(pair for pair in pairs if pair[0][1] != pair[1])
            problem = f"it takes '{part.name}' as {taken}, not {kind}"
        raise OpTypeError(
            f"{op.name}: the C++ kernel {self.name}({', '.join(given)}) does not match the schema: "
            f"{problem}. Its signature must be the arguments, then the results: "
            + ", ".join(wanted.values())
        )

    def fitted(self, request: Request, prepared: Prepared) -> Prepared:
        """`prepared`, without the arguments that the function does not take."""
        count = self.check(request.op)
        return replace(
            prepared,
            hidden=frozenset((*request.op.placements, *range(count, len(request.values)))),
            depends_on=prepared.depends_on | request.require_defaults_after(count),
        )


def _parameters(op: Signature, count: int) -> dict[Argument | Output, str]:
    """The C++ parameter types for the op's first `count` arguments and its results."""
    taken = [a for i, a in enumerate(op.schema.arguments[:count]) if i not in op.placements]
    found: dict[Argument | Output, str] = {each: _cpp_type(each.type) for each in taken}
    found.update({y: _cpp_type(y.type) + ("" if y.type.is_tensor else "!") for y in op.results})
    return found


def _cpp_type(kind: Type) -> str:
    if kind.base == "Generator":  # Never optional: a call always draws a seed and an offset.
        return kind.base
    base = "int" if kind.base == "SymInt" else kind.base
    return str(Type(base, kind.is_list, None, kind.optional, kind.optional_items))


class KernelLibrary(Mapping[str, CompiledKernel]):
    """A library's kernels by name, each in the best build that this process may run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kernels: dict[str, CompiledKernel] = {}
        level = isa.NAMES.index(isa.active())
        for raw in sorted(_table(path), key=lambda each: each.isa):
            if raw.isa <= level:
                self._kernels[raw.name.decode()] = _describe(raw)

    def __getitem__(self, name: str) -> CompiledKernel:
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<kernels {', '.join(self)} of {self.path}>"


@functools.cache
def load_library(path: Path) -> KernelLibrary:
    return KernelLibrary(path)


@functools.cache
def symbol_address(name: str) -> int:
    """The address of a function in the kernel library."""
    return ctypes.cast(ctypes.CDLL(str(LIBRARY_PATH))[name], ctypes.c_void_p).value or 0


def _table(path: Path) -> list[_UoKernel]:
    try:
        _check_whole(path)
        entry = getattr(ctypes.CDLL(os.fspath(path)), "uo_library", None)
    except OSError as error:
        raise BuildError(f"{path} cannot be loaded: {error}") from error
    if entry is None:
        return []
    entry.restype = ctypes.POINTER(_UoLibrary)
    table = entry().contents
    if table.abi_version != native.ABI_VERSION:
        raise BuildError(
            f"{path} was built for ABI version {table.abi_version}, but this unified_ops has "
            f"version {native.ABI_VERSION}. Build it again."
        )
    return [table.kernels[index].contents for index in range(table.num_kernels)]


def _check_whole(path: Path) -> None:
    """Raise OSError for a truncated library. The loader would map it, then crash with SIGBUS."""
    with path.open("rb") as file:
        header = file.read(64).ljust(64, b"\0")
    sections, size, count = struct.unpack_from("<Q10xHH", header, 40)
    if header.startswith(b"\x7fELF") and path.stat().st_size < sections + size * count:
        raise OSError("the file is truncated")


def _describe(raw: _UoKernel) -> CompiledKernel:
    listed = raw.dtypes and itertools.takewhile(bool, map(raw.dtypes.__getitem__, range(256)))
    return CompiledKernel(
        raw.name.decode(),
        raw.signature.decode(),
        tuple(map(dtypes.from_code, listed)) if listed else None,
        bool(raw.flags & _STRIDED),
        isa.NAMES[raw.isa],
        raw.run,
    )
