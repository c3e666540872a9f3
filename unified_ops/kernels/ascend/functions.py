"""Find an installed ACLNN function, and hold a call of it to the header that came with it."""

import ctypes
import functools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from unified_ops.core.definition.kernel import Declined
from unified_ops.core.errors import OpTypeError, UnifiedOpsWarning
from unified_ops.kernels.ascend import c_types
from unified_ops.kernels.ascend.header import FIRST_PHASE, HeaderError, Prototype, read_header
from unified_ops.kernels.runtime.library import symbol_address

_SEARCH_VARIABLES = ("ASCEND_CUSTOM_OPP_PATH", "ASCEND_OPP_PATH", "ASCEND_HOME_PATH")
_MENTION = re.compile(rb"\b(aclnn\w{1,200})" + FIRST_PHASE.encode() + rb"\s*\(")


class _UoAclnnFunction(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("name", ctypes.c_char_p),
        ("library", ctypes.c_char_p),
    )


class _UoAclnn(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("find", ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)),
    )


class _UoAclnnSite(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("num_parameters", ctypes.c_int32),
        ("name", ctypes.c_char_p),
        ("types", ctypes.POINTER(ctypes.c_int32)),
        ("next", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Function:
    """An operator in the library that defines it. `address` is that of its UoAclnnFunction."""

    name: str
    address: int
    library: Path

    @functools.cached_property
    def declaration(self) -> tuple[Path, Prototype] | None:
        """The installed header and the prototype in it, where there is one."""
        for folder in self._header_folders():
            for path in _headers_by_function(folder).get(self.name, ()):
                try:
                    prototype = read_header(path).get(self.name)
                except HeaderError as error:
                    message = f"calls of {self.name} are not checked against its header: {error}"
                    warnings.warn(message, UnifiedOpsWarning, stacklevel=2)
                    continue
                if prototype:
                    return path, prototype
        return None

    def is_declared_as(self, given: Sequence[str]) -> bool:
        """Whether there is a header, and this list of C types fits it."""
        return self.declaration is not None and not mismatch(self.declaration[1], given)

    def check(self, op_name: str, given: Sequence[str]) -> None:
        """Refuse a list of C types that the installed header contradicts."""
        if self.declaration:
            path, prototype = self.declaration
            if problem := mismatch(prototype, given):
                declared = ", ".join(map(str, prototype.parameters))
                raise OpTypeError(
                    f"{op_name}: {problem}. {path}:{prototype.line} declares ({declared}). "
                    "Give the kernel that parameter list: any other would corrupt the call."
                )

    def _header_folders(self) -> Iterator[Path]:
        # A vendor's operator may shadow a built-in one that has other parameters.
        if self.library.name == "libcust_opapi.so":
            yield self.library.parent.parent / "include"
            return
        yield self.library.parent.parent / "include/aclnnop"
        if home := os.environ.get("ASCEND_HOME_PATH"):
            yield Path(home, "include/aclnnop")
        if opp := os.environ.get("ASCEND_OPP_PATH"):
            yield Path(opp, "../include/aclnnop")


def find(name: str) -> Function:
    """The operator of that name. Raises Declined, with the reason, where there is none."""
    return _find(name, tuple(map(os.environ.get, _SEARCH_VARIABLES)))


def mismatch(prototype: Prototype, given: Sequence[str]) -> str | None:
    """How a list of C types differs from a prototype, or None."""
    name, parameters = prototype.name, prototype.parameters
    if len(given) != len(parameters):
        return f"{name} takes {len(parameters)} parameters, but is given ({', '.join(given)})"
    for position, (c_type, parameter) in enumerate(zip(given, parameters, strict=True), 1):
        if not c_types.fits(c_type, parameter.type):
            return f"parameter {position} of {name} is '{parameter}', but is given {c_type}"
    return None


def check_library(op_name: str, path: Path) -> list[Function]:
    """Check each UO_ACLNN in a library of C++ kernels. Raises Declined if a function is missing."""
    functions = []
    for name, given in _sites(path):
        functions.append(find(name))
        functions[-1].check(op_name, given)
    return functions


@functools.cache
def _sites(path: Path) -> tuple[tuple[str, tuple[str, ...]], ...]:
    first = getattr(ctypes.CDLL(str(path)), "uo_aclnn_sites", None)
    if first is None:
        return ()
    first.restype = ctypes.c_void_p
    sites, address = [], first()
    while address:
        site = _UoAclnnSite.from_address(address)
        given = tuple(c_types.C_TYPES[code] for code in site.types[: site.num_parameters])
        sites.append((site.name.decode(), given))
        address = site.next
    return tuple(sites)


@functools.lru_cache(maxsize=4096)
def _find(name: str, environment: tuple[str | None, ...]) -> Function:
    """`environment` is only a key for the cache. A failed search is not cached."""
    table = _UoAclnn.from_address(ctypes.CFUNCTYPE(ctypes.c_void_p)(symbol_address("uo_aclnn"))())
    reason = ctypes.c_char_p()
    address = table.find(name.encode(), ctypes.byref(reason))
    if not address:
        raise Declined(os.fsdecode(reason.value or b""))
    library = os.fsdecode(_UoAclnnFunction.from_address(address).library)
    return Function(name, address, Path(library))


@functools.cache
def _headers_by_function(folder: Path) -> dict[str, list[Path]]:
    """Index the headers, whose names are not predictable: aclnnInplaceAdd is in aclnn_add.h."""
    headers: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*.h")) + sorted(folder.glob("*/*.h")):
        try:
            names = set(_MENTION.findall(path.read_bytes()))
        except OSError:
            continue
        for name in names:
            headers.setdefault(name.decode(), []).append(path)
    return headers
