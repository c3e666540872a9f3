"""What a library in a wheel says of the plugin's files that it was built from.

It is a stored format: after the library come `_MARK` and a JSON object, which gives each file's
digest by its path from the op's folder. The loader ignores them. Release 0.1 wrote neither.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

from unified_ops.kernels.build.manifest import FileRecord, digest_of

_MARK = b"\nunified_ops was built from:"


def write(library: Path, target: Path, folder: Path, inputs: Iterable[FileRecord]) -> None:
    """Copy `library` to `target`, and record the inputs under `folder`: the plugin's own files."""
    prefix = f"{folder.absolute()}{os.sep}"
    own = {x.path.removeprefix(prefix): x.digest for x in inputs if x.path.startswith(prefix)}
    target.write_bytes(library.read_bytes() + _MARK + json.dumps(own, sort_keys=True).encode())
    target.chmod(0o755)


def is_current(library: Path, folder: Path) -> bool:
    """Whether the recorded files are unchanged. Files that the wheel omits are ignored."""
    _, mark, text = library.read_bytes().rpartition(_MARK)
    try:
        digests = json.loads(text) if mark else {}
    except ValueError:
        return False
    paths = {folder / name: digest for name, digest in digests.items()}
    return all(digest_of(path) == digest for path, digest in paths.items() if path.is_file())
