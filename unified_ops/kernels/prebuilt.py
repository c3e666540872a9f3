"""`uo.Prebuilt`: a kernel in a library that is already compiled."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from unified_ops.core.definition.signature import Signature
from unified_ops.kernels.library_kernel import LibraryKernel

if TYPE_CHECKING:
    from unified_ops.kernels.runtime.library import KernelLibrary


class Prebuilt(LibraryKernel):
    """A kernel in a shared library that is already compiled.

    Args:
        symbol: The name in the kernel's `UO_KERNEL`.
        library: The library's path, relative to the op's file. By default, the library of the
            built-in kernels.
        dtypes, when: As in `Cpp`.
        formats, views, aliases: As in `Aclnn`.

    Example:
        >>> @uo.op("acme::swish(Tensor x) -> Tensor", cpu=uo.Prebuilt("silu"))
        ... def swish(x):
        ...     return x
        >>> _ = uo.register(swish)
        >>> uo.numpy.acme.swish(np.float32([0, 1]))
        array([0.    , 0.7311], dtype=float32)
    """

    def __init__(
        self,
        symbol: str,
        *,
        library: str | os.PathLike[str] | None = None,
        dtypes: Iterable[str] | None = None,
        when: Callable[..., object] | None = None,
        formats: Mapping[str, str | int] | None = None,
        views: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(symbol, dtypes, when, formats=formats, views=views, aliases=aliases)
        self._path = library

    def library(self, op: Signature) -> KernelLibrary:
        from unified_ops.kernels.runtime.library import LIBRARY_PATH, load_library

        return load_library(LIBRARY_PATH if self._path is None else op.directory / self._path)

    def __repr__(self) -> str:
        return f"Prebuilt({self.symbol!r})"
