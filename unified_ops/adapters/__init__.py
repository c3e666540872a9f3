"""The built-in adapters. Each is imported, with its framework, only when it is first used."""

from unified_ops.core.plugins.hooks import hookimpl


@hookimpl
def unified_ops_adapters() -> dict[str, str]:
    names = ("torch", "mindspore", "paddle", "numpy")
    return {name: f"{__name__}.{name}.adapter:ADAPTER" for name in names}
