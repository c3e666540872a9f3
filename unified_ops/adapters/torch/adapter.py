"""Register each op with torch's dispatcher."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from unified_ops.adapters.common.imports import when_imported
from unified_ops.adapters.torch import (
    build,
    fallback,
    front,
    functions,
    groups,
    internals,
    names,
    vmap,
)
from unified_ops.adapters.torch.eager import Binding, forget
from unified_ops.adapters.torch.graph import fake, opaque
from unified_ops.adapters.torch.internals import RELEASE
from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins.adapter import Adapter
from unified_ops.core.plugins.harness import Harness

_lost_features: set[str] = set()


class TorchAdapter(Adapter):
    _generator_class = torch.Generator

    def install(self, op: Definition) -> Callable[..., Any]:
        binding = Binding(op)
        _register(binding)
        _add_later("torch.distributed.tensor", "DTensor", _add_sharding, binding)
        # torchair can also be installed without torch_npu.
        for name in ("torch_npu.dynamo.torchair", "torchair"):
            _add_later(name, "torchair's lowering to GE", _add_converters, name, binding)
        if op.effect and op.declared is op:
            return self._install_front(op)
        return functions.of_plain(binding)

    def _install_front(self, op: Definition) -> Callable[..., Any]:
        return functions.of_front(op, front.register(op))

    def _uninstall(self, op: Definition) -> None:
        names.remove(op)
        forget(op)
        opaque.forget_calls()
        if bridge := build.bridge():
            bridge.unbind(op.name)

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
    # torch's compilers write in place only if the op has no effect and every result is a single
    # tensor.
    traces_in_place = not op.effect and all(str(each.type) == "Tensor" for each in op.results)
    casts = (precision in op.autocast.values() for precision in ("low", "float32"))
    overloads = (each.name() for each in binding.overloads)
    bridge.bind(op.key, binding, *overloads, traces_in_place, *casts)
    torch.library.register_fake(
        binding.functional, functools.partial(fake.outputs, op), lib=library
    )
    if op.mutated:
        torch.library.register_fake(
            binding.kernel, functools.partial(fake.results, op), lib=library
        )
        library.impl(binding.functional, binding.write_copies, "CompositeExplicitAutograd")
    if op.effect:
        internals.order_as_effect(binding.functional)


def _add_later(module: str, feature: str, add: Callable[..., None], *arguments: object) -> None:
    """Call `add` when `module` is imported.

    If torch has changed, warn instead of failing the import.
    """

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
    # torch_npu puts a placeholder under the name "torchair", and loads the real module on first
    # use.
    if isinstance(module := sys.modules[name], ModuleType):
        from unified_ops.adapters.torch.graph import torchair

        torchair.register(module, binding, front.traced_by)


internals.when_dynamo_loads(front.admit_to_dynamo)
ADAPTER = TorchAdapter()
