"""`uo.Cpp`: a kernel in C++ or CUDA, compiled on its first call or shipped compiled in a wheel."""

from __future__ import annotations

import copy
import ctypes
import hashlib
import json
import platform
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.signature import Signature
from unified_ops.core.errors import BuildError, UnifiedOpsWarning
from unified_ops.kernels.build import carried, nvcc
from unified_ops.kernels.build.builder import OpBuilder, StrPath, as_list
from unified_ops.kernels.build.manifest import Manifest
from unified_ops.kernels.build.targets import Targets
from unified_ops.kernels.cuda import device
from unified_ops.kernels.cuda.targets import CudaTargets
from unified_ops.kernels.library_kernel import LibraryKernel

if TYPE_CHECKING:
    from unified_ops.kernels.runtime.library import KernelLibrary

# This folder is beside an op's file. Released wheels contain it, so its file names must not change.
BUILT_FOLDER = "_built"
_HEADERS = ("*.h", "*.hpp", "*.inc")


class Cpp(LibraryKernel):
    """A kernel in C++ or CUDA, which is compiled on its first call.

    nvcc compiles the sources if the kernel is given as `cuda=`, or if a source ends in `.cu`. A
    source that does not compile raises `BuildError` on the op's first call.

    Args:
        sources: One file or several, relative to the op's file. Or an `OpBuilder`.
        symbol: The name of the `UO_KERNEL` to use. By default, the kernel that has the op's name,
            or the only kernel in the sources.
        dtypes: The dtypes that it takes. By default, those in its `UO_KERNEL`, or else float32.
        when: A function that says whether the kernel takes a call. It takes any of the op's
            arguments by name, with tensors as specs, and it may take `device`.
        include_paths: Folders of headers, relative to the op's file.
        cflags: Compiler arguments, one in each item.
        ldflags: Linker arguments, one in each item.
        formats, views, aliases: As in `Aclnn`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("twice.cpp").write_text('''
        ... #include <unified_ops/kernel.h>
        ... void twice(uo::Tensor x, uo::Tensor out) {
        ...   for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = 2 * x.data<float>()[i];
        ... }
        ... UO_KERNEL(twice);
        ... ''')
        >>> @uo.op("acme::twice(Tensor x) -> Tensor", cpu=uo.Cpp("twice.cpp"))
        ... def twice(x):
        ...     return x
        >>> _ = uo.register(twice)
        >>> uo.numpy.acme.twice(np.float32([1, 2]))
        array([2., 4.], dtype=float32)
    """

    def __init__(
        self,
        sources: StrPath | Iterable[StrPath] | OpBuilder,
        *,
        symbol: str | None = None,
        dtypes: Iterable[str] | None = None,
        when: Callable[..., object] | None = None,
        include_paths: StrPath | Iterable[StrPath] = (),
        cflags: Iterable[str] = (),
        ldflags: Iterable[str] = (),
        formats: Mapping[str, str | int] | None = None,
        views: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(symbol, dtypes, when, formats=formats, views=views, aliases=aliases)
        self._builder = sources if isinstance(sources, OpBuilder) else None
        self._sources = [] if isinstance(sources, OpBuilder) else as_list(sources)
        self._include_paths = as_list(include_paths)
        self._cflags, self._ldflags = as_list(cflags), as_list(ldflags)
        self._libraries: dict[Path, KernelLibrary] = {}
        self._targets = CudaTargets() if any(map(nvcc.is_cuda_source, self._sources)) else Targets()

    def for_backend(self, backend: str) -> Kernel:
        if backend != "cuda":
            return self
        # Copy, because the same kernel object may also be given for the CPU.
        twin = copy.copy(self)
        twin._targets, twin._libraries = CudaTargets(), {}
        return twin

    def library(self, op: Signature) -> KernelLibrary:
        from unified_ops.kernels.runtime.library import load_library

        if op.directory not in self._libraries:
            self._libraries[op.directory] = load_library(self._library_path(op, self._active(op)))
        return self._libraries[op.directory]

    def build(self, op: Signature) -> Sequence[Path]:
        """Build for every instruction set or GPU, since the result may run on another machine."""
        names = self._targets.ahead_of_time()
        if not self._is_built(op, names[0]) and self._is_left_out(op):
            return ()
        paths = list({self._library_path(op, name): None for name in names})
        _check_symbols(op, paths[0])
        return paths

    def build_in_place(self, op: Signature) -> Sequence[Path]:
        """Put the libraries beside the op's file, where a wheel picks them up."""
        if self._builder is not None or self._is_left_out(op):
            return ()
        targets = {name: self._carried(op, name) for name in self._targets.ahead_of_time()}
        built = {name: self._builder_for(op, name).build() for name in targets}
        _check_symbols(op, next(iter(built.values())))
        for name, target in targets.items():
            target.parent.mkdir(exist_ok=True)
            for stale in target.parent.glob(f"{target.stem.rpartition('-')[0]}-*.so"):
                stale.unlink()
            manifest = Manifest.read(built[name].parent)
            inputs = manifest.inputs if manifest else ()
            carried.write(built[name], target, op.directory, inputs)
        return list(targets.values())

    def status(self, op: Signature) -> str:
        name = self._active(op)
        if self._is_carried(op, name) or self._builder_for(op, name)._cached():
            status = super().status(op)
            # The library itself knows only the instruction set of its host code.
            is_cuda = isinstance(self._targets, CudaTargets) and status.startswith("ready")
            return f"ready: {name}" if is_cuda else status
        return nvcc.NVCC.missing() if self._lacks_nvcc(op) else "compiled on its first call"

    def _active(self, op: Signature) -> str:
        return self._targets.for_this_machine(self._cflags, lambda name: self._is_built(op, name))

    def _is_built(self, op: Signature, name: str) -> bool:
        return self._is_carried(op, name) or self._builder_for(op, name)._current() is not None

    def _lacks_nvcc(self, op: Signature) -> bool:
        builder = self._builder_for(op, self._targets.ahead_of_time()[0])
        return builder._toolchain() is nvcc.NVCC and nvcc.NVCC.find() is None

    def _is_left_out(self, op: Signature) -> bool:
        """Whether to skip a CUDA kernel, with a warning, because there is no nvcc and no GPU."""
        if not self._lacks_nvcc(op) or device.gpus():
            return False
        problem = f"{op.name}: its CUDA kernel is not built: {nvcc.NVCC.missing()}"
        warnings.warn(problem, UnifiedOpsWarning, stacklevel=3)
        return True

    def _library_path(self, op: Signature, name: str) -> Path:
        if self._is_carried(op, name):
            return self._carried(op, name)
        return self._builder_for(op, name).build()

    def _builder_for(self, op: Signature, name: str) -> OpBuilder:
        return self._builder or self._targets.builder(
            f"{self._stem} ({name})",
            [op.directory / source for source in self._sources],
            [op.directory / path for path in self._include_paths],
            [*self._targets.cflags(name), *self._cflags],
            self._ldflags,
        )

    @property
    def _stem(self) -> str:
        return Path(self._sources[0]).stem if self._sources else "nothing"

    def _is_carried(self, op: Signature, name: str) -> bool:
        has_folder = self._builder is None and (op.directory / BUILT_FOLDER).is_dir()
        if not has_folder or not (library := self._carried(op, name)).exists():
            return False
        return carried.is_current(library, op.directory)

    def _carried(self, op: Signature, name: str) -> Path:
        """The path of the library in a wheel. Its name has a hash of the sources and headers.

        The library itself lists the other files that it was built from.
        """
        files = [op.directory / source for source in self._sources]
        folders = {each.parent for each in files} | {op.directory / p for p in self._include_paths}
        files += sorted(path for each in folders for kind in _HEADERS for path in each.rglob(kind))
        contents = b"\0".join(path.read_bytes() for path in files if path.is_file())
        recipe = json.dumps([self._sources, self._cflags, self._ldflags]).encode()
        parts = (self._stem, _digest(recipe), platform.machine(), name, _digest(contents))
        return op.directory / BUILT_FOLDER / f"{'-'.join(parts)}.so"

    def __repr__(self) -> str:
        return f"Cpp({self._builder.name if self._builder else ', '.join(self._sources)!r})"


def _check_symbols(op: Signature, baseline: Path) -> None:
    """Raise an error if the library has an undefined symbol.

    Other load errors are ignored, because the library may still load on another machine.
    """
    try:
        ctypes.CDLL(str(baseline))
    except OSError as error:
        if "undefined symbol" in str(error):
            raise BuildError(f"{op.name}: its kernel can never be loaded: {error}") from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
