"""Define a tensor operator once and call it from PyTorch, MindSpore or PaddlePaddle."""

import importlib as _importlib
import typing as _typing

from unified_ops import _facades
from unified_ops.core.definition.decorators import Op, op
from unified_ops.core.errors import BuildError, SchemaError, UnifiedOpsError
from unified_ops.core.plugins.hooks import hookimpl
from unified_ops.core.plugins.registry import get_op, list_ops, register
from unified_ops.core.schema.parser import parse_schema
from unified_ops.core.shapes.checks import broadcast_shapes, check
from unified_ops.core.shapes.dims import at_most
from unified_ops.core.shapes.spec import TensorSpec

if _typing.TYPE_CHECKING:
    from unified_ops import mindspore as mindspore
    from unified_ops import numpy as numpy
    from unified_ops import paddle as paddle
    from unified_ops import testing as testing
    from unified_ops import torch as torch
    from unified_ops import typing as typing
    from unified_ops.adapters.common.communicators import communicator_name
    from unified_ops.importers.opplugin import load_yaml
    from unified_ops.kernels.ascend.aclop import AclOp
    from unified_ops.kernels.ascend.kernel import Aclnn
    from unified_ops.kernels.build.builder import OpBuilder
    from unified_ops.kernels.cpp import Cpp
    from unified_ops.kernels.prebuilt import Prebuilt
    from unified_ops.kernels.python import Python
    from unified_ops.kernels.runtime.tracing import trace

__version__ = "0.2.0"
__all__ = [
    "AclOp",
    "Aclnn",
    "BuildError",
    "Cpp",
    "Op",
    "OpBuilder",
    "Prebuilt",
    "Python",
    "SchemaError",
    "TensorSpec",
    "UnifiedOpsError",
    "at_most",
    "broadcast_shapes",
    "check",
    "communicator_name",
    "get_op",
    "hookimpl",
    "list_ops",
    "load_yaml",
    "op",
    "parse_schema",
    "register",
    "trace",
]

# Imported on first use, to keep `import unified_ops` cheap.
_HOMES = {
    "AclOp": "kernels.ascend.aclop",
    "Aclnn": "kernels.ascend.kernel",
    "Cpp": "kernels.cpp",
    "OpBuilder": "kernels.build.builder",
    "Prebuilt": "kernels.prebuilt",
    "Python": "kernels.python",
    "communicator_name": "adapters.common.communicators",
    "load_yaml": "importers.opplugin",
    "trace": "kernels.runtime.tracing",
}
_SUBMODULES = ("extend", "mindspore", "numpy", "paddle", "testing", "torch", "typing")


def __getattr__(name: str) -> _typing.Any:
    if name in _HOMES:
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
    if name in _SUBMODULES or (not name.startswith("_") and _facades.is_adapter(name)):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
