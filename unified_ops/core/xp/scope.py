"""Let a plugin's reference or backward call the ops of its own namespace by their short names."""

from __future__ import annotations

from typing import Any

from unified_ops.core.definition.definition import Definition

# Released plugins call these built-in ops by their short names, even if the plugin has an op of the
# same name. For any other name the plugin's own op wins, so adding a built-in op changes no plugin.
_ALWAYS_BUILT_IN = {
    *("abs", "add", "add_", "add_rms_norm", "attention", "dynamic_quant", "gelu", "layer_norm"),
    *("moe_gating_topk", "moe_permute", "moe_unpermute", "mul", "rms_norm", "rotary_embedding"),
    *("scatter_kv_cache", "sign", "silu", "softmax", "swiglu"),
}


def scoped(xp: Any, op: Definition) -> Any:
    """The `xp` for the functions of `op`."""
    return _Scoped(xp, op) if op.siblings else xp


class _Scoped:
    def __init__(self, xp: Any, op: Definition) -> None:
        self._xp, self._op = xp, op

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._xp, name)
        return _Operators(found, self._op) if name == "ops" else found


class _Operators:
    def __init__(self, operators: Any, op: Definition) -> None:
        self.__operators, self.__op = operators, op

    def __getattr__(self, name: str) -> Any:
        namespace = str(self.__op.schema.namespace)
        if name == "unified_ops":
            return self.__operators
        is_own = name in self.__op.siblings and name not in _ALWAYS_BUILT_IN and name != namespace
        return getattr(getattr(self.__operators, namespace) if is_own else self.__operators, name)
