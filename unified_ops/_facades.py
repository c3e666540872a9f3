"""Let `import unified_ops.<name>` find the facade of an adapter that a plugin brings."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from unified_ops.core.plugins import extensions


def is_adapter(name: str) -> bool:
    return name in extensions.adapter_names()


class _Importer:
    """Last on `sys.meta_path`, so it is asked only about modules that have no file."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != __package__ or not name.isidentifier() or not is_adapter(name):
            return None
        return ModuleSpec(fullname, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from unified_ops.adapters.common import facade

        facade.populate(module.__name__)


sys.meta_path.append(_Importer())
