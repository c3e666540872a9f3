"""The built-in operators. Each module here defines one, and enters through the public hook."""

import importlib
import pkgutil

import unified_ops as uo


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [each for module in modules for each in vars(module).values() if isinstance(each, uo.Op)]
