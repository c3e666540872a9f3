"""Register each op with torch's dispatcher."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from unified_ops.adapters.common.functions import as_tuple, facade_function
from unified_ops.adapters.common.imports import when_imported
from unified_ops.adapters.torch import build
from unified_ops.adapters.torch.binding import Binding, native_dtypes
from unified_ops.core.definition.definition import Definition
from unified_ops.core.errors import UnifiedOpsWarning
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness
from unified_ops.core.schema.model import Argument

# An op lives for as long as its library does.
_library = functools.cache(lambda namespace: torch.library.Library(namespace, "FRAGMENT"))


class TorchAdapter(Adapter):
    def install(self, op: Definition) -> Callable[..., Any]:
        binding = Binding(op)
        direct = _register(binding)
        when_imported("torch.distributed.tensor", functools.partial(_add_sharding, binding))
        for name in ("torch_npu.dynamo.torchair", "torchair"):  # It is also installed on its own.
            when_imported(name, functools.partial(_add_converters, name, binding))
        arguments = ", ".join(map(_passed, op.schema.arguments))
        body = f"""
            if _uo_is_compiling():
                return _uo_overload({arguments})
            try:
                _uo_result = _uo_direct({", ".join(op.argument_names)})
                return _uo_call({arguments}) if _uo_result is NotImplemented else _uo_result
            except Exception as _uo_error:
                raise _uo_explain(_uo_error, {as_tuple(op.argument_names)}) from None
        """
        return facade_function(
            "torch",
            op,
            body,
            is_compiling=torch.compiler.is_dynamo_compiling,
            overload=binding.overloads[0],
            call=binding.overloads[0]._op,
            direct=direct,
            dtype=native_dtypes,
            explain=binding.explain,
        )

    def build(self) -> Sequence[Path]:
        builders = [build.bridge_builder(), build.npu_builder()]
        if torch.__version__ >= "2.7":
            builders.append(build.compiled_autograd_builder())
        return [each.build() for each in builders if each]

    def describe(self) -> Mapping[str, str]:
        link = "torch_npu is installed" if build.npu_builder() else "needs torch_npu"
        return {"version": torch.__version__, "threads": str(torch.get_num_threads()), "npu": link}

    def harness(self, device: str) -> Harness:
        from unified_ops.adapters.torch.harness import TorchHarness

        return TorchHarness(device)


def _register(binding: Binding) -> Callable[..., Any]:
    """Gives the quickest way to call the op."""
    public, kernel, functional = binding.schemas
    library = _library(public.namespace)
    for schema in dict.fromkeys(binding.schemas):
        library.define(str(schema).partition("::")[2], tags=(torch.Tag.pt2_compliant_tag,))
    direct = build.bridge().bind(
        binding.op.name, binding, public.name, kernel.name, functional.name
    )
    for schema in dict.fromkeys((kernel, functional)):
        is_functional = schema is functional
        library.impl(schema.name, functools.partial(binding.fake, is_functional), "Meta")
        # torch takes no rule for a keyword-only tensor, and loops over the batch itself.
        if not any(each.keyword_only and each.type.is_tensor for each in schema.arguments):
            rule = functools.partial(binding.batched, is_functional)
            torch.library.register_vmap(schema.name, rule, lib=library)
            if not is_functional:
                library.impl(public.name, binding.batched_mutation, "FuncTorchBatched")
    if binding.op.mutated:
        library.impl(functional.name, binding.write_copies, "CompositeExplicitAutograd")
    return direct


def _add_sharding(binding: Binding) -> None:
    """It runs inside the user's own import, which a change in DTensor's insides must not fail."""
    try:
        from unified_ops.adapters.torch import sharding

        sharding.register(binding)
    except (ImportError, AttributeError, TypeError) as error:
        message = f"unified_ops cannot shard its ops with torch {torch.__version__}: {error}"
        warnings.warn(message, UnifiedOpsWarning, stacklevel=1)


def _add_converters(name: str, binding: Binding) -> None:
    # torch_npu keeps a placeholder under the short name, and loads torchair when that is used.
    if isinstance(module := sys.modules[name], ModuleType):
        from unified_ops.adapters.torch import torchair

        torchair.register(module, binding)


def _passed(argument: Argument) -> str:
    value = argument.python_name
    if argument.type.base == "ScalarType":
        value = f"_uo_dtype({value})"
    return f"**{{{argument.name!r}: {value}}}" if argument.keyword_only else value


ADAPTER = TorchAdapter()
