"""Load the compiled runtime."""

from __future__ import annotations

import importlib
from importlib import machinery, metadata
from pathlib import Path
from typing import Any

from unified_ops.core.errors import BuildError

_NAME = f"{__package__}._native"


def _load() -> Any:
    try:
        return importlib.import_module(_NAME)
    except ModuleNotFoundError:
        pass
    # In a checkout, the sources hide an installed copy of the package, which has the binaries.
    from unified_ops.kernels.builder import load_extension

    for distribution in metadata.distributions(name="unified_ops"):
        for suffix in machinery.EXTENSION_SUFFIXES:
            path = Path(str(distribution.locate_file(_NAME.replace(".", "/") + suffix)))
            if path.exists():
                return load_extension(path, _NAME)
    raise BuildError("the kernel library is not built. Run `pip install .` in unified_ops' folder")


native = _load()
LIBRARY_PATH = Path(native.__file__).with_name("libunified_ops.so")
