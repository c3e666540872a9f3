"""Register each op with torch's dispatcher."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from unified_ops.adapters.common.functions import as_tuple, facade_function
from unified_ops.adapters.common.imports import when_imported
from unified_ops.adapters.torch import build, fallback, groups, internals, names, vmap
from unified_ops.adapters.torch.eager import Binding
from unified_ops.adapters.torch.graph import fake
from unified_ops.adapters.torch.internals import RELEASE
from unified_ops.adapters.torch.tensors import native_dtypes
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.model import Argument

_lost_features: set[str] = set()


class TorchAdapter(Adapter):
    def install(self, op: Definition) -> Callable[..., Any]:
        binding = Binding(op)
        _register(binding)
        _add_later("torch.distributed.tensor", "DTensor", _add_sharding, binding)
        for name in ("torch_npu.dynamo.torchair", "torchair"):  # It is also installed on its own.
            _add_later(name, "torchair's lowering to GE", _add_converters, name, binding)
        arguments = ", ".join(map(_passed, op.schema.arguments))
        body = f"""
            if _uo_is_compiling():
                return _uo_overload({arguments})
            try:
                return _uo_dispatch({arguments})
            except Exception as _uo_error:
                raise _uo_explain(_uo_error, {as_tuple(op.argument_names)}) from None
        """
        return facade_function(
            "torch",
            op,
            body,
            is_compiling=torch.compiler.is_dynamo_compiling,
            overload=binding.public,
            dispatch=binding.public.op,  # All that the overload does is call this.
            dtype=native_dtypes,
            explain=binding.explain,
        )

    def _communicator_name(self, group: object) -> str | None:
        return groups.communicator_name(group)

    def build(self) -> Sequence[Path]:
        builders = [build.bridge_builder(), build.npu_builder()]
        if RELEASE.series >= (2, 7):
            builders.append(build.compiled_autograd_builder())
        return [each.build() for each in builders if each]

    def describe(self) -> Mapping[str, str]:
        facts = {**RELEASE.describe(), "threads": str(torch.get_num_threads())}
        if (folder := build.find_torch_npu()) is None:
            return {**facts, "npu": "needs torch_npu"}
        of_npu = internals.torch_npu_release(folder).describe()
        return {**facts, "npu": "torch_npu {version}, proven: {proven}".format(**of_npu)}

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.torch.harness import TorchHarness

        return TorchHarness(device)


def _register(binding: Binding) -> None:
    op, bridge = binding.op, build.bridge()
    library = names.library_of(op)
    vmap.register(binding, library)
    if bridge is None:
        return fallback.register(binding, library)
    bridge.bind(op.name, binding, *(each.name() for each in binding.overloads))
    library.impl(binding.functional, functools.partial(fake.outputs, op), "Meta")
    if op.mutated:
        library.impl(binding.kernel, functools.partial(fake.results, op), "Meta")
        library.impl(binding.functional, binding.write_copies, "CompositeExplicitAutograd")


def _add_later(module: str, feature: str, add: Callable[..., None], *arguments: object) -> None:
    """`add` runs inside the user's own import of `module`, which it must never fail."""

    def added() -> bool:
        add(*arguments)
        return True

    def attempt() -> None:
        if feature not in _lost_features and not RELEASE.optional(feature, added):
            _lost_features.add(feature)

    when_imported(module, attempt)


def _add_sharding(binding: Binding) -> None:
    from unified_ops.adapters.torch import sharding

    sharding.register(binding)


def _add_converters(name: str, binding: Binding) -> None:
    # torch_npu keeps a placeholder under the short name, and loads torchair when that is used.
    if isinstance(module := sys.modules[name], ModuleType):
        from unified_ops.adapters.torch.graph import torchair

        torchair.register(module, binding)


def _passed(argument: Argument) -> str:
    value = argument.python_name
    if argument.type.base == "ScalarType":
        value = f"_uo_dtype({value})"
    return f"**{{{argument.name!r}: {value}}}" if argument.keyword_only else value


ADAPTER = TorchAdapter()
