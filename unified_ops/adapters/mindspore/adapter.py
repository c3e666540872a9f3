"""Give each op a function and a class in MindSpore."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mindspore

from unified_ops.adapters.common import facade
from unified_ops.adapters.common.functions import facade_function
from unified_ops.adapters.mindspore import (
    build,
    classes,
    descriptions,
    forking,
    generated,
    graph,
    saved_results,
    target,
    vmap,
)
from unified_ops.adapters.mindspore.eager import Eager
from unified_ops.adapters.mindspore.primitives import Selector
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.plugins.operators import fitting

try:
    from mindspore.graph._parse.resources import convert_object_map
except ImportError:  # Before 2.9.
    from mindspore._extends.parse.resources import convert_object_map


class MindSporeAdapter(Adapter):
    def __init__(self) -> None:
        self._selectors: dict[Definition, Selector] = {}

    def install(self, op: Definition) -> Callable[..., Any]:
        _start()
        in_graph = functools.partial(graph.specialise, op)
        select = Selector(lambda: Eager(op).function, in_graph, writes=bool(op.mutated))
        self._selectors[op] = select
        call = ", ".join([*op.argument_names, "None"])
        body = f"return _uo_select({call})({call})"
        function = _ours(facade_function("mindspore", op, body, select=select))
        # The bytecode mode captures no function of another package, unless it is in this table.
        convert_object_map[function] = function
        return function

    def _choosing(
        self, choose: Callable[..., Any], functions: Mapping[Definition, Callable[..., Any]]
    ) -> Callable[..., Any]:
        def in_graph(*described: Any) -> Callable[..., Any]:
            args, names, values = map(descriptions.stand_in, described)
            chosen = functions[fitting(functions, args, dict(zip(names, values, strict=True)))]
            passed = [f"args[{index}]" for index in range(len(args))]
            passed += [f"{name}=kwargs['{name}']" for name in names]
            line = f"return _uo_chosen({', '.join(passed)})"
            return generated.function(["args", "kwargs"], [line], chosen=chosen)

        def eager(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
            return choose(*args, **kwargs)

        select = Selector(lambda: eager, in_graph, writes=any(op.mutated for op in functions))
        line = "return _uo_select(args, kwargs.keys(), kwargs.values())(args, kwargs)"
        return _ours(generated.function(["*args", "**kwargs"], [line], select=select))

    def classes(self, op: Definition) -> Mapping[str, type]:
        if op.private:
            return {}
        return {classes.class_name(op): classes.define_class(op, self._selectors[op])}

    def build(self) -> Sequence[Path]:
        builders = [build.trampoline_builder(), build.eager_builder(target.is_ascend())]
        if build.has_extension():
            builders += [build.pass_hook_builder(), build.pass_builder()]
        return [each.build() for each in builders if each]

    def describe(self) -> Mapping[str, str]:
        builder = build.eager_builder(target.is_ascend())
        state = "built" if builder and builder._cached() else "not built: run `unified-ops build`"
        return {
            "version": mindspore.__version__,
            "target": mindspore.get_context("device_target"),
            "fast path": state if builder else f"needs MindSpore {build.EXTENSION_VERSION}",
            "on Ascend": build.ascend_obstacle() or "supported",
        }

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.mindspore.harness import MindSporeHarness

        return MindSporeHarness(device)


def _ours(function: Callable[..., Any]) -> Callable[..., Any]:
    # AMP's rewriter copies the source of a function, unless its module has no file.
    function.__module__ = facade.operators("mindspore").__name__
    return function


@functools.cache
def _start() -> None:
    vmap.register()
    forking.watch()
    saved_results.register()
    # A saved graph may need its nodes before any call.
    build.trampoline()
    if target.is_ascend() and not build.ascend_obstacle():
        target.kernel_mods()


ADAPTER = MindSporeAdapter()
