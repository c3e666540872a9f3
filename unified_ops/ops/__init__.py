"""The built-in ops, by family. Each module defines one, and enters through the public hook."""

import importlib
import pkgutil

import unified_ops as uo


@uo.hookimpl
def unified_ops_operators() -> list[uo.Op]:
    found = [each.name for each in pkgutil.walk_packages(__path__, f"{__name__}.")]
    modules = [importlib.import_module(name) for name in found if "._" not in name]
    return [each for module in modules for each in vars(module).values() if isinstance(each, uo.Op)]
