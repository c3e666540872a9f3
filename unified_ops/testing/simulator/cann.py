"""Build the simulated libraries, and lay them out with their headers as a CANN installation."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from unified_ops.kernels.build import cache
from unified_ops.kernels.build.builder import OpBuilder
from unified_ops.testing.simulator import bisheng
from unified_ops.testing.simulator.declaration import Operator

_SOURCE_DIR = Path(__file__).parent / "csrc"
INCLUDE_DIR = _SOURCE_DIR / "include"
BUILT_IN = "built-in"


@functools.cache
def runtime_library() -> Path:
    """libascendcl.so: devices, streams, memory and the record of violations."""
    return _build("libascendcl.so", sorted(_SOURCE_DIR.glob("runtime/*.cpp")), ["-pthread", "-ldl"])


@functools.cache
def descriptor_library() -> Path:
    """libnnopbase.so: descriptors and executors."""
    sources = sorted(_SOURCE_DIR.glob("opbase/*.cpp"))
    return _build("libnnopbase.so", sources, ["-pthread", "-ldl", str(runtime_library())])


def generated_library(name: str, text: str) -> Path:
    """Build a library called `name` from the source `text`, linked to the two libraries above."""
    source = cache.cache_dir() / "simulator-sources" / f"{digest(text)}.cpp"
    if not source.is_file() or source.read_text() != text:
        with cache.locked(source.parent):
            with tempfile.NamedTemporaryFile("w", dir=source.parent, delete=False) as draft:
                draft.write(text)
            Path(draft.name).chmod(0o644)
            Path(draft.name).replace(source)
    return _build(name, [source], ["-Wl,--no-as-needed", *link_flags()])


def link_flags() -> list[str]:
    """Linker arguments for code that calls the simulated libraries, which are loaded before it."""
    return [str(descriptor_library()), str(runtime_library())]


def install_toolkit(
    home: Path,
    version: str,
    runtime_name: str,
    libraries: Mapping[str, Sequence[Operator]],
) -> list[Path]:
    """Lay out `home` like `ascend-toolkit/latest`. Return its libraries, the runtime first."""
    shutil.copytree(INCLUDE_DIR, home / "include", copy_function=shutil.copyfile)
    for folder in (home / "include", *(home / "include").glob("*/")):
        folder.chmod(0o755)  # The package may be installed read-only.
    _write(home / "opp" / "version.info", f"Version={version}\nversion_dir={version}\n")
    _write(
        home / f"{platform.machine()}-linux" / "ascend_toolkit_install.info",
        f"package_name=Ascend-cann-toolkit\nversion={version}\n",
    )
    (home / "opp" / "vendors").mkdir()
    bisheng.install(home, runtime_library())
    (home / "lib64").mkdir()
    (home / "lib64" / runtime_name).symlink_to(runtime_library())
    (home / "lib64" / "libnnopbase.so").symlink_to(descriptor_library())
    for name, operators in libraries.items():
        (home / "lib64" / name).symlink_to(_operator_library(name, BUILT_IN, operators))
        _write_headers(home / "include" / "aclnnop", operators)
    return [home / "lib64" / name for name in (runtime_name, "libnnopbase.so", *libraries)]


def package_name(operator: Operator) -> str:
    """A vendor package's name, the same in every process so that its build is cached."""
    return f"{operator.name}_{digest(_prototypes(operator)[0])}"


def install_package(folder: Path, operator: Operator) -> None:
    """Make `folder` a vendor's custom OPP package of one operator."""
    library = _operator_library("libcust_opapi.so", folder.name, [operator])
    _write_headers(folder / "op_api" / "include", [operator])
    (folder / "op_api" / "lib").mkdir()
    (folder / "op_api" / "lib" / "libcust_opapi.so").symlink_to(library)


def _build(name: str, sources: list[Path], ldflags: list[str]) -> Path:
    return OpBuilder(
        f"simulated {name}",
        sources,
        include_paths=[INCLUDE_DIR, _SOURCE_DIR],
        # The time goes to NumPy, so optimising this code would only slow the build.
        cflags=["-O0", "-fvisibility=hidden"],
        ldflags=[f"-Wl,-soname,{name}", "-Wl,--no-undefined", "-Wl,-z,nodelete", *ldflags],
    ).build()


def _operator_library(name: str, package: str, operators: Iterable[Operator]) -> Path:
    text = '#include "operator.h"\n' + "".join(_entry_points(package, op) for op in operators)
    return generated_library(name, text)


def _prototypes(operator: Operator) -> tuple[str, str]:
    declared = "".join(f"{each.c_type} {each.name}, " for each in operator.parameters)
    start = f"ACLNN_API aclnnStatus {operator.name}"
    return (
        f"{start}GetWorkspaceSize({declared}uint64_t* workspaceSize, aclOpExecutor** executor)",
        f"{start}(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, "
        "aclrtStream stream)",
    )


def _entry_points(package: str, operator: Operator) -> str:
    """Source for both phases, with exact prototypes, so that a wrong call fails as on a device."""
    casts = {"real": "double", "integer": "int64_t", "bool": "int64_t", "dtype": "int64_t"}
    values = [f"{casts.get(each.kind, '')}({each.name})" for each in operator.parameters]
    first, second = _prototypes(operator)
    who = f'"{package}", "{operator.name}"'
    return f"""
extern "C" {first} {{
  const aclsim::Argument aclsimArguments[] = {{{", ".join(values)}}};
  return aclsim::plan({who}, aclsimArguments, {len(values)}, workspaceSize, executor);
}}
extern "C" {second} {{
  return aclsim::launch({who}, workspace, workspaceSize, executor, stream);
}}
"""


def _write_headers(folder: Path, operators: Iterable[Operator]) -> None:
    headers: dict[str, list[str]] = {}
    for operator in operators:
        # CANN declares an in-place operator beside its plain form.
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", operator.name.replace("Inplace", ""))
        headers.setdefault(f"{words.lower()}.h", []).extend(_prototypes(operator))
    for name, prototypes in headers.items():
        body = "".join(f"{prototype};\n\n" for prototype in prototypes)
        _write(
            folder / name,
            '#pragma once\n\n#include "aclnn/acl_meta.h"\n\n'
            f'#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{body}#ifdef __cplusplus\n}}\n#endif\n',
        )


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
