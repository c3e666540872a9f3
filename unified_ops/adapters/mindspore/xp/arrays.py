"""The `xp` of references and backwards in PyNative mode."""

from __future__ import annotations

from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor

from unified_ops.adapters.common import facade
from unified_ops.adapters.mindspore import generators
from unified_ops.adapters.mindspore.xp.primitives import ArrayPrimitives, primitive
from unified_ops.core.xp.functions import Namespace
from unified_ops.core.xp.primitives import Shape


class _Eager(ArrayPrimitives[Tensor]):
    tensor_class = Tensor

    def call(self, name: str, *args: Any, settings: tuple[Any, ...] = ()) -> Tensor:
        return primitive(name, *settings)(*args)

    def result(self, results: Any, index: int) -> Tensor:
        return results[index]

    def operators(self, xp: Namespace) -> Any:
        return facade.ArrayOperators("mindspore", xp)

    def constant(self, data: np.ndarray) -> Tensor:
        return Tensor(data)

    def draw(self, generator: Any) -> Tensor:
        return generators.drawn(generator)

    def item(self, tensor: Tensor) -> Any:
        return tensor.asnumpy().item()

    def detach(self, tensor: Tensor) -> Tensor:
        return mindspore.ops.stop_gradient(tensor)

    # SliceExt and IndexSelect are ACLNN functions on Ascend. Only eager calls use them, because in
    # a graph their second order is wrong or fails.
    def slice(self, tensor: Tensor, shape: Shape, axis: int, part: slice) -> Tensor:
        if not self.is_on_ascend:
            return super().slice(tensor, shape, axis, part)
        return self.call("SliceExt", tensor, axis, *part.indices(shape[axis]))

    def take(self, tensor: Tensor, positions: Tensor, axis: int) -> Tensor:
        if not self.is_on_ascend:
            return super().take(tensor, positions, axis)
        return self.call("IndexSelect", tensor, axis, positions)


xp = Namespace(_Eager())
