"""Text that changes when a definition does, for the key of a framework's compile cache."""

from __future__ import annotations

import functools
import hashlib
import inspect
import time
import uuid
from pathlib import Path

from unified_ops.core.definition.definition import Definition
from unified_ops.core.plugins import registry
from unified_ops.core.source import GENERATED_FILES

_SUFFIXES = (".py", ".yaml", ".yml")
_STARTED = time.time()
# Used when the source cannot be read. It is random, so no other process gets the same key.
_UNKNOWN = uuid.uuid4().hex


def definitions_fingerprint() -> str:
    """A hash of the source of every registered op, since a backward or a reference may call any op.

    It covers the whole package that defines an op. For an op in a script, it covers the files in
    the script's folder.
    """
    return _fingerprint(tuple(registry.definitions()))


@functools.lru_cache(maxsize=1)
def _fingerprint(ops: tuple[Definition, ...]) -> str:
    # If an op was replaced, the files on disk may not be the source that this process runs.
    if any(op.is_replacement for op in ops):
        return uuid.uuid4().hex
    parts = [each for op in ops for each in (op.inference, op.reference, op.backward) if each]
    files = {_file_of(each.function) for each in parts}
    written = [Path(file) for file in files if not file.startswith(GENERATED_FILES)]
    if not all(file.is_file() for file in written):  # The op was defined in a REPL or a notebook.
        return _UNKNOWN
    folders = {*(file.resolve().parent for file in written), *(op.directory for op in ops)}
    digests = sorted(map(_digest, set(map(_outermost_package, folders))))
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:32]


def _file_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    try:
        return inspect.getfile(function if inspect.isroutine(function) else type(function))
    except (TypeError, OSError):
        return ""


def _outermost_package(folder: Path) -> Path:
    while all((each / "__init__.py").is_file() for each in (folder, folder.parent)):
        folder = folder.parent
    return folder


@functools.cache
def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    paths = folder.rglob("*") if (folder / "__init__.py").is_file() else folder.glob("*")
    try:
        for path in sorted(each for each in paths if each.suffix in _SUFFIXES):
            digest.update(bytes(path.relative_to(folder)) + b"\0" + path.read_bytes() + b"\0")
            # The file changed after this process started, so the process may be running an older
            # version.
            if path.stat().st_mtime > _STARTED:
                return _UNKNOWN
    except OSError:
        return _UNKNOWN
    return digest.hexdigest()
