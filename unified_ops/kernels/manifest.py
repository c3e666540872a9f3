"""Record what a library was built from, and tell whether that still holds.

Checking costs one `stat` a file. Contents are read only when a file has been touched.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

MANIFEST_NAME = "manifest.json"


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class FileRecord(NamedTuple):
    """A file as it once was. A relative path starts at the manifest's folder."""

    path: str
    stamp: list[int]
    digest: str

    @classmethod
    def of(cls, path: Path, folder: Path = Path()) -> FileRecord:
        return cls(str(path), _stamp(folder / path), digest_of(folder / path))

    def holds(self, folder: Path) -> bool:
        path = folder / self.path
        try:
            return _stamp(path) == self.stamp or digest_of(path) == self.digest
        except OSError:
            return False


def record_inputs(paths: Iterable[Path], started_ns: int) -> list[FileRecord]:
    """Record a build's inputs. One edited since the compiler started will count as changed."""
    records = [FileRecord.of(path) for path in dict.fromkeys(paths)]
    return [FileRecord(r.path, [], "") if r.stamp[2] > started_ns else r for r in records]


class Manifest(NamedTuple):
    """One finished build. It is written last, so a build that has none never happened."""

    name: str
    library: FileRecord
    inputs: list[FileRecord]
    compiler: str
    strict: bool

    @classmethod
    def read(cls, folder: Path) -> Manifest | None:
        try:
            name, library, inputs, *rest = json.loads((folder / MANIFEST_NAME).read_bytes())
            return cls(name, FileRecord(*library), [FileRecord(*each) for each in inputs], *rest)
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        draft = folder / f"{MANIFEST_NAME}.new"
        draft.write_text(json.dumps(self), encoding="ascii")
        draft.chmod(0o644)
        draft.replace(folder / MANIFEST_NAME)

    def outdated(self, folder: Path) -> str | None:
        """Why the library must not be used, or None if it may be."""
        if not self.library.holds(folder):
            return "its cached library is damaged"
        for record in self.inputs:
            if not record.holds(folder):
                return f"{record.path} has changed"
        return None
