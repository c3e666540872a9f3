"""The base class of kernels that are C++ functions in a shared library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from unified_ops.core.definition.kernel import Declined, Kernel, Prepared, Request
from unified_ops.core.definition.signature import Signature
from unified_ops.core.errors import UnifiedOpsError
from unified_ops.kernels.ascend import layouts

if TYPE_CHECKING:
    from unified_ops.kernels.runtime.library import CompiledKernel, KernelLibrary


class LibraryKernel(Kernel):
    """A library's function `symbol`. By default, the one named like the op, or the only one."""

    def __init__(
        self,
        symbol: str | None,
        dtypes: Iterable[str] | None,
        when: Callable[..., object] | None,
        *,
        formats: Mapping[str, str | int] | None = None,
        views: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(dtypes=dtypes, when=when, formats=formats, views=views, aliases=aliases)
        self.symbol = symbol

    def library(self, op: Signature) -> KernelLibrary:
        raise NotImplementedError

    def prepare(self, request: Request) -> Prepared:
        op = request.op
        kernel = self.function(op)
        # An Ascend kernel that lists no dtypes accepts them all, because ACLNN checks them.
        if self.dtypes is None and (kernel.dtypes or request.device.backend != "ascend"):
            request.require_dtype(kernel.dtypes or ("float32",))
        if request.device.backend == "ascend":
            from unified_ops.kernels.ascend.functions import check_library

            check_library(op.name, self.library(op).path)
        dense = layouts.except_views(self, op, () if kernel.strided else op.tensor_arguments)
        plain = layouts.in_other_formats(self, request)
        return kernel.fitted(request, Prepared(kernel.address, dense=dense, plain=plain))

    def function(self, op: Signature) -> CompiledKernel:
        """The kernel, checked against the schema. Raises Declined if the library lacks it."""
        library = self.library(op)
        name = self.symbol or op.schema.base_name
        if self.symbol is None:
            overloaded = f"{name}_{op.schema.overload}" if op.schema.overload else name
            only = list(library) if len(library) == 1 else []
            name = next((each for each in (overloaded, name, *only) if each in library), name)
        if name not in library:
            raise Declined(
                f"{library.path.name} has no UO_KERNEL({name}); it has: {', '.join(library)}",
                expected=False,
            )
        library[name].check(op)
        return library[name]

    def status(self, op: Signature) -> str:
        try:
            return f"ready: {self.function(op).isa}"
        except (Declined, UnifiedOpsError) as problem:
            return str(problem)
