"""The `xp` of references and backwards in PyNative mode."""

from __future__ import annotations

from typing import Any

import mindspore

from unified_ops.adapters.common import facade
from unified_ops.adapters.mindspore.array_primitives import ArrayPrimitives, primitive
from unified_ops.core.xp.array import Facade, unwrap
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import Shape

__all__ = ["unwrap", "wrap", "xp"]


class _Eager(ArrayPrimitives):
    tensor_class = mindspore.Tensor

    def call(self, name: str, *args: Any, settings: tuple[Any, ...] = ()) -> Any:
        return primitive(name, *settings)(*args)

    def result(self, results: Any, index: int) -> Any:
        return results[index]

    def operators(self, xp: Any) -> Any:
        return Facade(facade.operators("mindspore"), xp.wrap)

    def constant(self, data: Any) -> Any:
        return mindspore.Tensor(data)

    def item(self, tensor: Any) -> Any:
        return tensor.asnumpy().item()

    def detach(self, tensor: Any) -> Any:
        return mindspore.ops.stop_gradient(tensor)

    # These two are ACLNN functions on Ascend. In a graph their second order is wrong, or fails.
    def slice(self, tensor: Any, shape: Shape, axis: int, part: slice) -> Any:
        if not self.is_on_ascend:
            return super().slice(tensor, shape, axis, part)
        return self.call("SliceExt", tensor, axis, *part.indices(shape[axis]))

    def take(self, tensor: Any, positions: Any, axis: int) -> Any:
        if not self.is_on_ascend:
            return super().take(tensor, positions, axis)
        return self.call("IndexSelect", tensor, axis, positions)


xp = Namespace(_Eager())
wrap = xp.wrap
