"""Record what a library was built from, and tell whether that still holds.

Checking costs one `stat` a file. Contents are read only when a file has been touched.
"""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

MANIFEST_NAME = "manifest.json"


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class FileRecord(NamedTuple):
    """A file's state at the time of a build. A relative path starts at the manifest's folder."""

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
    """The record of a finished build. It is written last, so a build without one is incomplete.

    `system_inputs` are the compiler's own files and those from `-isystem`. A container image may
    lack them.
    """

    name: str
    library: FileRecord
    inputs: list[FileRecord]
    compiler: str
    strict: bool
    system_inputs: Sequence[FileRecord] = ()

    @classmethod
    def read(cls, folder: Path) -> Manifest | None:
        try:
            found = cls(*json.loads((folder / MANIFEST_NAME).read_bytes()))
            return found._replace(
                library=FileRecord(*found.library),
                inputs=[FileRecord(*each) for each in found.inputs],
                system_inputs=[FileRecord(*each) for each in found.system_inputs],
            )
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        draft = folder / f"{MANIFEST_NAME}.{uuid.uuid4().hex}"  # There may be no lock.
        draft.write_text(json.dumps(self), encoding="ascii")
        draft.chmod(0o644)
        draft.replace(folder / MANIFEST_NAME)

    def outdated(self, folder: Path, *, system: bool) -> str | None:
        """Why the library must not be used, or None if it may be."""
        if not self.library.holds(folder):
            return "its cached library is damaged"
        for record in [*self.inputs, *(self.system_inputs if system else ())]:
            if not record.holds(folder):
                return f"{record.path} has changed"
        return None
