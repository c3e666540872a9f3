"""Stubs for the CANN functions that a framework's libraries use and the simulator lacks."""

from __future__ import annotations

import ctypes
import mmap
import re
import subprocess
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from unified_ops.testing.simulator import cann

_CANN_SYMBOL = re.compile(
    r"(acl|rt[A-Z]|hal[A-Z]|Msprof|Hccl|shmem|_Z(T.)?NK?(2ge|4gert|4domi))\w+"
)


def link(home: Path, libraries: Iterable[Path], names: Iterable[str]) -> None:
    """Make `libraries` loadable, by supplying the CANN libraries `names` and every missing symbol.

    Calling a symbol that the simulator lacks throws, and counts as a violation. To implement one,
    define it in csrc/runtime.
    """
    listing = subprocess.run(
        ["nm", "--dynamic", "--undefined-only", *libraries], check=True, capture_output=True
    ).stdout.decode()
    ours = ctypes.CDLL(str(cann.descriptor_library()), ctypes.RTLD_GLOBAL)
    wanted = set(filter(_CANN_SYMBOL.fullmatch, re.findall(r" U (\w+)$", listing, re.MULTILINE)))
    text = failing(name for name in wanted if not hasattr(ours, name))
    ctypes.CDLL(str(_library("libaclsim_stubs", text)), ctypes.RTLD_GLOBAL)
    for name in names:
        # Once loaded, the library can be found by its bare name, and `dlsym` finds the runtime's
        # functions through it.
        path = home / "lib64" / name
        if not path.exists():
            path.symlink_to(cann.generated_library(name, ""))
        ctypes.CDLL(str(path))


def failing(names: Iterable[str]) -> str:
    """Source for functions that each throw an error with their own name."""
    return 'extern "C" void aclsimUnsimulated(const char*);\n' + "".join(
        f'extern "C" ACLNN_API void {name}() {{ aclsimUnsimulated("{name}"); }}\n'
        for name in sorted(names)
    )


def refuse_operators(home: Path, libraries: Sequence[Path], known: Collection[str]) -> None:
    """Define a failing phase 1 for each ACLNN function in `libraries` that is not `known`.

    If the function were missing, a framework would fall back to a legacy operator, whose failure
    comes later and stops the framework's queue.

    A newer version of a known function is left missing, so that the framework chooses the known
    one.
    """
    bases = set(map(_without_version, known))
    names = {name for library in libraries for name in _operators_named(library)}
    text = 'extern "C" int aclsimUnsimulatedOperator(const char*);\n' + "".join(
        f'extern "C" ACLNN_API int {name}{phase}() '
        f'{{ return aclsimUnsimulatedOperator("{name}"); }}\n'
        for name in sorted(names.difference(known))
        if name == _without_version(name) or _without_version(name) not in bases
        for phase in ("GetWorkspaceSize", "")
    )
    library = _library("libopapi_unsimulated", text)
    path = home / "lib64" / f"libopapi_unsimulated_{cann.digest(text)}.so"
    if not path.exists():
        path.symlink_to(library)
    ctypes.CDLL(str(path))


def _library(stem: str, text: str) -> Path:
    head = '#define ACLNN_API __attribute__((visibility("default")))\n'
    return cann.generated_library(f"{stem}_{cann.digest(text)}.so", head + text)


def _operators_named(library: Path) -> list[str]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        found = re.findall(rb"aclnn[A-Za-z0-9]+?(?=GetWorkspaceSize\0)", data)
    return [name.decode() for name in found]


def _without_version(name: str) -> str:
    return re.sub(r"V\d+$", "", name)
