"""Load the compiled runtime."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from importlib import machinery, metadata, util
from pathlib import Path
from types import ModuleType
from typing import Protocol, cast

from unified_ops.core.errors import BuildError, UnifiedOpsWarning

_NAME = "unified_ops.kernels._native"
_SOURCES = Path(__file__).parents[1] / "csrc"


class _Native(Protocol):
    """What csrc/python exports."""

    ABI_VERSION: int
    __file__: str
    allocate_numpy_with: Callable[[Callable[..., object] | None], None]
    cached_plans: Callable[[], int]
    configure_numpy: Callable[[object, object, int], None]
    define_op: Callable[
        [str, Sequence[tuple[str, int, int, int, str | None]], Sequence[int], bool], None
    ]
    device_name: Callable[[int], str]
    exchange_streaming_bytes: Callable[[int], int]
    forget_plans: Callable[[], None]
    machine_isa: Callable[[], int]
    numpy_function: Callable[[str], Callable[..., object]]
    retire_op: Callable[[str], None]
    set_tracing: Callable[[bool], None]
    start: Callable[[Callable[..., object], Sequence[type[Exception]]], None]
    take_error: Callable[[], BaseException | None]
    tune_large_results: Callable[[bool], None]


def _load() -> ModuleType:
    try:
        return importlib.import_module(_NAME)
    except ModuleNotFoundError:
        pass
    # When Python runs from a checkout, the checkout's sources shadow the installed package. Only
    # the installed package has the binaries, so look for them there.
    for distribution in metadata.distributions(name="unified_ops"):
        folder = Path(str(distribution.locate_file("unified_ops/kernels")))
        for suffix in machinery.EXTENSION_SUFFIXES:
            if (path := folder / f"_native{suffix}").exists():
                return _borrow(path)
    raise BuildError("the kernel library is not built. Run `pip install .` in unified_ops' folder")


def _borrow(path: Path) -> ModuleType:
    ours, theirs = _contents(_SOURCES), _contents(path.with_name("csrc"))
    if changed := sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)):
        warnings.warn(
            f"unified_ops runs from {_SOURCES.parents[1]}, but its kernel library in {path.parent} "
            f"was built from other sources: {changed[0]} differs. Run `pip install .` again",
            UnifiedOpsWarning,
            stacklevel=1,
        )
    spec = util.spec_from_file_location(_NAME, os.fspath(path))
    assert spec is not None and spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _contents(folder: Path) -> dict[Path, bytes]:
    files = (path for pattern in ("*.h", "*.cpp") for path in folder.rglob(pattern))
    return {path.relative_to(folder): path.read_bytes() for path in files}


native = cast(_Native, _load())
LIBRARY_PATH = Path(native.__file__).with_name("libunified_ops.so")
