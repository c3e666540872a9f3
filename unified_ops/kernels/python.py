"""`uo.Python`: a kernel that is a Python function of one framework's own tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from unified_ops.core.definition.callback import Callback
from unified_ops.core.definition.kernel import Kernel
from unified_ops.core.definition.signature import Signature
from unified_ops.core.errors import OpTypeError, describe


class Python(Kernel):
    """A kernel in Python, such as a Triton launch, an ATB call or an op of torch_npu.

    Args:
        function: It takes any of the op's arguments by name, and gets the framework's own tensors
            as the caller passed them. It updates the written arguments in place, and returns the
            op's other results.
        framework: The one framework that it serves. The others go on to the next kernel.
        dtypes, when: As in `Cpp`.

    Example:
        >>> kernel = uo.Python(lambda x: x.clip(min=0), framework="numpy")
        >>> @uo.op("acme::relu(Tensor x) -> Tensor", cpu=kernel)
        ... def relu(x):
        ...     return x
        >>> _ = uo.register(relu)
        >>> uo.numpy.acme.relu(np.float32([-1, 2]))
        array([0., 2.], dtype=float32)
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        framework: str = "torch",
        dtypes: Iterable[str] | None = None,
        when: Callable[..., object] | None = None,
    ) -> None:
        super().__init__(dtypes=dtypes, when=when)
        if not (isinstance(framework, str) and framework.isidentifier()):
            raise OpTypeError(
                f"uo.Python: framework= is a name such as 'torch', got {describe(framework)}"
            )
        self.framework, self._function = framework, function
        self._callbacks: dict[Signature, Callback] = {}

    def attach(self, op: Signature) -> None:
        self._callbacks[op] = Callback(self._function, f"{op.name}: {self}", op.argument_names)

    def callback(self, op: Signature) -> Callback:
        return self._callbacks[op]

    def named_values(self, op: Signature) -> Collection[str]:
        return self._callbacks[op].parameters

    def status(self, op: Signature) -> str:
        return f"ready: {self.framework} alone"

    def __repr__(self) -> str:
        return f"Python({getattr(self._function, '__name__', type(self._function).__name__)})"
