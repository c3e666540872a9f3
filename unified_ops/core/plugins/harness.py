"""What the conformance kit needs from a framework, on one device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from unified_ops.core.schema.binding import Values
from unified_ops.core.xp.reference import run_reference

if TYPE_CHECKING:
    import numpy as np

    from unified_ops.core.definition.definition import Definition
    from unified_ops.core.dtypes import DType


Tensor = TypeVar("Tensor", bound=Any)


class Harness(Generic[Tensor]):
    """The base class of the object through which the conformance kit uses a framework.

    One harness serves one device. In its methods, `op` is a `Definition`, and `values` has the op's
    arguments in the schema's order, with the framework's tensors.

    Attributes:
        xp: The framework's array namespace.
        has_gradients: Whether the kit checks gradients. True by default.
        has_graphs: Whether the kit checks compiled graphs. True by default.
    """

    xp: Any
    has_gradients = True
    has_graphs = True

    def has_dtype(self, dtype: DType) -> bool:
        """Whether the framework has this dtype on the device."""
        return True

    def tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        """A copy of `array` on the device. Half-precision data comes as float32."""
        raise NotImplementedError

    def host_tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        """A copy of `array` on the CPU, for an argument in `host=`."""
        return self.tensor(array, dtype)

    def seed(self, seed: int) -> None:
        """Seed the device's default generator. Without this method, the kit skips random ops."""
        raise NotImplementedError

    def array(self, tensor: Tensor) -> np.ndarray:
        """The tensor's data, once the device is done with it. Half precision goes as float32."""
        raise NotImplementedError

    def transposed(self, tensor: Tensor) -> Tensor:
        """A view with the first and the last dimension exchanged."""
        return tensor.swapaxes(0, -1)

    def expanded(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        """A view that repeats the tensor's elements, where the framework has such views."""
        return self.xp.broadcast_to(tensor, shape)

    def dtype(self, tensor: Tensor) -> DType:
        """The tensor's dtype, as `TensorSpec.dtype` would give it."""
        raise NotImplementedError

    def device(self, tensor: Tensor) -> str:
        """The kind of device that holds the tensor, such as "cpu" or "npu"."""
        raise NotImplementedError

    def call(self, op: Definition, values: Values, *, graph: bool = False) -> list[Any]:
        """Call the op through the facade, and return one value for each of `op.outputs`."""
        raise NotImplementedError

    def reference(self, op: Definition, values: Values, specs: Values) -> Any:
        """The op's reference in the framework's own ops, which `unified-ops bench` times."""
        return run_reference(op, self.xp, values, specs)

    def gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        *,
        graph: bool = False,
    ) -> list[Any]:
        """The gradient for each argument in `wrt`, given a cotangent or None for each output."""
        raise NotImplementedError

    def second_gradients(
        self,
        op: Definition,
        values: Values,
        wrt: Sequence[int],
        cotangents: Values,
        directions: Values,
    ) -> list[Any]:
        """Differentiate `gradients` again, eagerly, with `directions` as their cotangents.

        It gives a gradient for each argument in `wrt`, and then one for each of `cotangents`: None
        where that is None, and zeros where nothing depends on it. Without this method, the kit
        skips the second order.
        """
        raise NotImplementedError

    def declines(self, op: Definition, feature: str) -> str | None:
        """The documented reason why `op` has no "views", "gradients" or "graphs" here, if any."""
        return None
