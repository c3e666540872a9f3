"""Give each op a function and a class in MindSpore."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import mindspore

from unified_ops.adapters.common import facade
from unified_ops.adapters.common.fingerprint import definitions_fingerprint
from unified_ops.adapters.common.functions import facade_function
from unified_ops.adapters.mindspore import amp, build, classes, forking, internals, target
from unified_ops.adapters.mindspore.eager import Eager, call_front, forget_calls
from unified_ops.adapters.mindspore.graph import (
    descriptions,
    fronts,
    generated,
    precision,
    primitives,
    saved_results,
    vmap,
)
from unified_ops.adapters.mindspore.graph.primitives import Selector
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import OpRuntimeError, OpValueError
from unified_ops.core.plugins import registry
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.plugins.operators import fitting
from unified_ops.core.schema.binding import Values


class MindSporeAdapter(Adapter):
    _generator_class = mindspore.Generator

    def __init__(self) -> None:
        self._selectors: dict[Definition, Selector] = {}
        # Objects of an op's class keep its selector, even after its definition is replaced.
        self._replaced: list[tuple[Definition, Selector]] = []

    def install(self, op: Definition) -> Callable[..., Any]:
        return self._function(op, lambda: Eager(op).function)

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        return self._function(op, lambda: lambda *values: call_front(op, values[:-1]))

    def _uninstall(self, op: Definition) -> None:
        def refuse(*_: Any) -> NoReturn:
            raise OpRuntimeError(
                f"{op.name}: this object is for the schema {op.schema}, which "
                "uo.register(replace=True) has since changed. Make a new object"
            )

        for old in [each for each in self._selectors if each.declared is op]:
            self._replaced.append((old, self._selectors.pop(old)))
        for old, select in self._replaced:
            if old.name == op.name:
                select.forward_to(Selector(lambda: refuse, refuse))
        primitives.forget_kernels()
        forget_calls()
        # A compiled graph holds the old definition. After this, its next call compiles it again.
        internals.synchronize()
        _drop_compiled_graphs()
        internals.forget_traces()

    def _function(
        self, op: Definition, eager: Callable[[], Callable[..., Any]]
    ) -> Callable[..., Any]:
        _start()
        select = Selector(eager, fronts.specialiser(op), writes=_is_kept(op))
        self._selectors[op] = select
        for old, earlier in self._replaced:
            if old.schema == op.schema and _is_kept(old) == _is_kept(op):
                earlier.forward_to(select)
        call = ", ".join([*op.argument_names, "None"])
        body = f"return _uo_select({call})({call})"
        function = _ours(facade_function("mindspore", op, body, select=select))
        internals.captured[function] = function
        if op.autocast:  # Two calls with the same shapes may differ in their mixed precision.
            internals.parse_afresh(function)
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

        def eager(args: Values, kwargs: Mapping[str, Any]) -> Any:
            return choose(*args, **kwargs)

        select = Selector(lambda: eager, in_graph, writes=any(map(_is_kept, functions)))
        line = "return _uo_select(args, kwargs.keys(), kwargs.values())(args, kwargs)"
        function = _ours(generated.function(["*args", "**kwargs"], [line], select=select))
        if any(op.autocast for op in functions):
            internals.parse_afresh(function)
        return function

    def _communicator_name(self, group: object) -> str | None:
        if not isinstance(group, str):
            return None
        if not target.is_ascend():
            raise OpValueError(
                f"communicator_name: the MindSpore group {group!r} has an HCCL name only on Ascend"
            )
        try:
            name = mindspore.communication.management.get_comm_name(group)
        except (RuntimeError, ValueError) as error:
            raise OpValueError(
                f"communicator_name: MindSpore's group {group!r}: {error}"
            ) from error
        if not name:
            raise OpValueError(f"communicator_name: MindSpore has no HCCL group {group!r}")
        return name

    def classes(self, op: Definition) -> Mapping[str, type]:
        if op.private:
            return {}
        delegates = {other: self._selector_by_name(other) for other in op.delegates.values()}
        cls = classes.define_class(op, self._selectors[op], delegates)
        amp.add_to_white_list(op, cls)
        return {classes.class_name(op): cls}

    def _selector_by_name(self, op: Definition) -> Selector:
        """It finds the op at each call, since that may be installed or replaced later."""

        def current() -> Selector:
            return self._selectors[registry.get(op.name)]

        return Selector(
            lambda: lambda *values: current()()(*values),
            lambda *described: current().in_graph(*described),
            writes=_is_kept(op),
        )

    def build(self) -> Sequence[Path]:
        on_ascend = target.is_ascend() and not target.ascend_obstacle()
        builders = [build.TRAMPOLINE, build.ASCEND] if on_ascend else [build.TRAMPOLINE]
        builders += [build.RUNNER] if internals.HAS_FAST_PATH or on_ascend else []
        builders += [build.CUDA] if internals.HAS_FAST_PATH and target.kind() == "cuda" else []
        builders += [build.PASS_HOOK, build.PASS] if internals.HAS_PASS else []
        builders += [build.WORKERS] if internals.HAS_FORK_HANDLERS else []
        return [each.build() for each in builders]

    def describe(self) -> Mapping[str, str]:
        return {
            **internals.RELEASE.describe(),
            "target": mindspore.get_context("device_target"),
            "fast path": "yes" if internals.HAS_FAST_PATH else "needs MindSpore 2.10",
            "on Ascend": target.ascend_obstacle() or "supported",
        }

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.mindspore.harness import MindSporeHarness

        return MindSporeHarness(device)


def _is_kept(op: Definition) -> bool:
    """Whether a graph must keep a call whose results are unused."""
    return bool(op.mutated or op.effect or op.generators)


def _ours(function: Callable[..., Any]) -> Callable[..., Any]:
    # The level O1 rewrites the source of each function that a cell calls, unless the function's
    # module has no file. So the function is assigned to such a module.
    function.__module__ = facade.operators("mindspore").__name__
    return function


def _drop_compiled_graphs() -> None:
    """MindSpore loops over its table of cells, and fails if one of them is freed meanwhile."""
    while True:
        try:
            return mindspore.ms_memory_recycle()
        except RuntimeError as error:
            if "changed size during iteration" not in str(error):
                raise


@functools.cache
def _start() -> None:
    # A saved graph may be loaded before any op is called, so its nodes must work from now on.
    build.optional("saved graphs", build.trampoline)
    if target.is_ascend() and not target.ascend_obstacle():
        build.optional("saved graphs on Ascend", target.ascend)
    saved_results.register()
    # If a step above fails, this function runs again. The steps below must run only once.
    vmap.register()
    forking.watch()
    internals.watch_parser(precision.note_cell, generated.file_for_compiler)
    internals.add_to_compile_cache_key(definitions_fingerprint)


ADAPTER = MindSporeAdapter()
