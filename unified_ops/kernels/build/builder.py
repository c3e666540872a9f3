"""Build a shared library from C++ or CUDA sources once, and find it in the cache from then on."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from importlib import machinery, metadata, util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from unified_ops.core.errors import BuildError
from unified_ops.core.switches import switched_on
from unified_ops.kernels.build import cache, nvcc, toolchain
from unified_ops.kernels.build.manifest import FileRecord, Manifest, digest_of, record_inputs

if TYPE_CHECKING:
    from unified_ops.kernels.runtime.library import KernelLibrary

StrPath = str | os.PathLike[str]

INCLUDE_DIR = Path(__file__).parents[1] / "csrc" / "include"
# Another process may be about to load a library that has just been superseded.
_LIBRARIES_KEPT = 3


class _Recipe(NamedTuple):
    """What identifies a build. It omits the compiler, so a machine with none can use the cache."""

    sources: list[str]
    cflags: list[str]
    ldflags: list[str]
    fingerprint: list[str]


class OpBuilder:
    """Compile C++ sources into a shared library, and keep it in a cache.

    The library is built again when a flag, the compiler or the version of unified_ops changes, or
    any file that the compiler or the linker read. Processes that start together share one build.
    A subclass may override the `get_` methods, to compute those values at build time.

    Args:
        name: The library's name in messages and in the cache.
        sources: C++ files. Relative paths start at the current directory. If one ends in `.cu`,
            nvcc compiles them all, for any GPU unless `cflags` names an architecture.
        include_paths: Folders of headers. The folder of `unified_ops/kernel.h` is always searched.
        cflags: Compiler arguments, one in each item. They come after `-std=c++17 -O2`, so they can
            override those.
        ldflags: Linker arguments, one in each item.
        build_dir: A folder to use in place of the cache.

    Example:
        >>> import ctypes, pathlib
        >>> _ = pathlib.Path("answer.cpp").write_text('''
        ... #include <unified_ops/abi.h>
        ... extern "C" UO_EXPORT int answer() { return ANSWER; }
        ... ''')
        >>> path = uo.OpBuilder("answer", "answer.cpp", cflags=["-DANSWER=42"]).build()
        >>> ctypes.CDLL(str(path)).answer()
        42
    """

    _watches_system_inputs = True

    def __init__(
        self,
        name: str,
        sources: StrPath | Iterable[StrPath] = (),
        include_paths: StrPath | Iterable[StrPath] = (),
        cflags: Iterable[str] = (),
        ldflags: Iterable[str] = (),
        build_dir: StrPath | None = None,
    ) -> None:
        self.name = name
        self.sources = _absolute(sources)
        self.include_paths = _absolute(include_paths)
        self.cflags = as_list(cflags)
        self.ldflags = as_list(ldflags)
        self.build_dir = None if build_dir is None else Path(build_dir).absolute()

    def get_sources(self) -> Sequence[StrPath]:
        """The files to compile."""
        return list(self.sources)

    def get_include_paths(self) -> Sequence[StrPath]:
        """The folders to search for headers."""
        return list(self.include_paths)

    def get_cflags(self) -> Sequence[str]:
        """The compiler's arguments."""
        return list(self.cflags)

    def get_ldflags(self) -> Sequence[str]:
        """The linker's arguments."""
        return list(self.ldflags)

    def get_fingerprint(self) -> Sequence[str]:
        """More text that forces a new build when it changes, such as a linked library's version."""
        return []

    def build(self) -> Path:
        """Compile the library, unless the cache has it.

        Returns:
            The library's path.

        Raises:
            BuildError: If compiling fails, there is no compiler, or `UNIFIED_OPS_NO_JIT` is set.
        """
        recipe = self._recipe()
        entry = self._entry(recipe)
        compiler = self._compiler()
        found = _look_up(entry, compiler)
        if isinstance(found, Path):
            return found
        if compiler is None:
            raise self._cannot_compile(entry, found)
        try:
            with cache.locked(entry) as is_alone:
                if isinstance(found := _look_up(entry, compiler), Path):
                    return found
                if is_alone:
                    _sweep(entry)
                return self._compile(recipe, entry, compiler)
        except OSError as error:
            # We cannot build here, but a library that another compiler built is still correct.
            if isinstance(found := _look_up(entry, None), Path):
                return found
            raise BuildError(
                f"{self.name} cannot be built in {entry.parent}: {error}. "
                f"Set {cache.CACHE_VARIABLE} to a folder that you can write to."
            ) from error

    def load(self) -> KernelLibrary:
        """Build the library if needed, load it, and return a mapping of its kernels by name."""
        from unified_ops.kernels.runtime.library import load_library

        return load_library(self.build())

    def _cached(self) -> Path | None:
        """The library, if there is one that could be used with no compiler."""
        found = _look_up(self._entry(self._recipe()), None)
        return found if isinstance(found, Path) else None

    def _current(self) -> Path | None:
        """The library, if `build` would not have to compile it."""
        found = _look_up(self._entry(self._recipe()), self._compiler())
        return found if isinstance(found, Path) else None

    def _toolchain(self) -> toolchain.Toolchain:
        is_cuda = any(map(nvcc.is_cuda_source, as_list(self.get_sources())))
        return nvcc.NVCC if is_cuda else toolchain.CXX

    def _compiler(self) -> toolchain.Compiler | None:
        return None if switched_on("UNIFIED_OPS_NO_JIT") else self._toolchain().find()

    def _recipe(self) -> _Recipe:
        includes = [f"-I{path}" for path in [*_absolute(self.get_include_paths()), INCLUDE_DIR]]
        cflags = self._toolchain().cflags([*includes, *as_list(self.get_cflags())])
        fingerprint = [self.name, _version(), os.uname().machine, *as_list(self.get_fingerprint())]
        if any(flag.endswith("=native") for flag in cflags):
            fingerprint.append(toolchain.cpu_features())
        return _Recipe(
            _absolute(self.get_sources()), cflags, as_list(self.get_ldflags()), fingerprint
        )

    def _entry(self, recipe: _Recipe) -> Path:
        key = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
        return (self.build_dir or cache.cache_dir()) / f"{file_stem(self.name)}-{key}"

    def _cannot_compile(self, entry: Path, reason: str) -> BuildError:
        if not switched_on("UNIFIED_OPS_NO_JIT"):
            return BuildError(f"{self.name} cannot be built: {self._toolchain().missing()}")
        return BuildError(
            f"{self.name} must be compiled, since {reason}, but UNIFIED_OPS_NO_JIT is set. "
            f"Run `unified-ops build` where there is a compiler to fill {entry.parent}, "
            f"or set {cache.CACHE_VARIABLE} to a cache that has it."
        )

    def _compile(self, recipe: _Recipe, entry: Path, compiler: toolchain.Compiler) -> Path:
        import tempfile

        from unified_ops.kernels.build.compilation import compile_library

        if not recipe.sources:
            raise BuildError(f"{self.name} has no sources to compile.")
        for source in recipe.sources:
            if not Path(source).is_file():
                raise BuildError(f"{self.name} cannot be built: there is no file {source}")
        tools, strict = self._toolchain(), switched_on("UNIFIED_OPS_WERROR")
        # A folder of its own, since the compiler of a killed build may still be running.
        folder = Path(tempfile.mkdtemp(prefix="work-", dir=entry))
        started_ns = folder.stat().st_ctime_ns
        print(f"unified_ops: compiling {self.name} (once; kept in {entry})", file=sys.stderr)
        try:
            output, inputs, system_inputs = compile_library(
                self.name,
                tools,
                compiler.command,
                recipe.sources,
                [*(tools.strict_cflags if strict else ()), *recipe.cflags],
                recipe.ldflags,
                folder=folder,
                log=entry / "build.log",
            )
            records = record_inputs(inputs, started_ns)
            system = record_inputs(system_inputs if self._watches_system_inputs else (), started_ns)
            # The loader never reloads a path that it has loaded, so new contents need a new name.
            library = Path(f"{file_stem(self.name)}-{digest_of(output)[:12]}.so")
            output.chmod(0o755)
            output.replace(entry / library)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        built = FileRecord.of(library, entry)
        Manifest(self.name, built, records, compiler.identity, strict, system).write(entry)
        return entry / library


def _look_up(entry: Path, compiler: toolchain.Compiler | None) -> Path | str:
    """Return the entry's library, or why it is unusable. With no `compiler`, any build counts."""
    cache.check_private(entry.parent)
    cache.check_private(entry)
    manifest = Manifest.read(entry)
    if manifest is None:
        return "it is not in the cache"
    if reason := manifest.outdated(entry, system=compiler is not None):
        return reason
    if compiler is not None:
        unchecked = switched_on("UNIFIED_OPS_WERROR") and not manifest.strict
        if unchecked or manifest.compiler != compiler.identity:
            return "the compiler has changed"
    library = entry / manifest.library.path
    cache.check_private(library)
    return library


def _sweep(entry: Path) -> None:
    """Remove what killed builds left, and all but the latest libraries."""
    for folder in entry.glob("work-*/"):
        shutil.rmtree(folder, ignore_errors=True)
    for library in sorted(entry.glob("*.so"), key=os.path.getmtime)[:-_LIBRARIES_KEPT]:
        library.unlink()


@functools.cache
def _version() -> str:
    return metadata.version("unified_ops")


def as_list(items: StrPath | Iterable[StrPath]) -> list[str]:
    """One item or several, as text. A string is one item, never its characters."""
    return [
        os.fspath(item) for item in ([items] if isinstance(items, str | os.PathLike) else items)
    ]


def _absolute(paths: StrPath | Iterable[StrPath]) -> list[str]:
    return [str(Path(path).absolute()) for path in as_list(paths)]


def file_stem(name: str) -> str:
    """`name`, made safe as part of a file's name."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", name)[:80]


def python_include() -> Path:
    """The folder of Python.h. Only compiling needs it to exist."""
    return Path(sysconfig.get_path("include"))


def load_extension(path: StrPath, module_name: str) -> ModuleType:
    """Import the CPython module at `path`, which exports `PyInit_<module_name>`."""
    loader = machinery.ExtensionFileLoader(module_name, os.fspath(path))
    spec = machinery.ModuleSpec(module_name, loader, origin=os.fspath(path))
    try:
        module = util.module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        raise BuildError(f"{module_name} was built, but cannot be loaded: {error}") from error
    return module
