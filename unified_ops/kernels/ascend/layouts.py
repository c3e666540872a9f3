"""Which arguments of a call a kernel cannot take as they lie in memory."""

from collections.abc import Iterable

from unified_ops.core.definition.kernel import Kernel, Request
from unified_ops.core.definition.signature import Signature
from unified_ops.core.schema.binding import items_of


def in_other_formats(kernel: Kernel, request: Request) -> frozenset[int]:
    """The arguments that have a private format which the kernel does not accept."""
    arguments = request.op.schema.arguments
    return frozenset(
        index
        for index in request.op.tensor_arguments
        for spec in items_of(request.values[index])
        if spec.format not in (0, kernel.formats.get(arguments[index].name))
    )


def except_views(kernel: Kernel, op: Signature, indices: Iterable[int]) -> frozenset[int]:
    """Remove from these arguments the ones that the kernel accepts with any strides."""
    return frozenset(indices).difference(op.tensors_named("views=", kernel.views))
