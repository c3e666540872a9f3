"""Say where builds are kept, and refuse a place that other users can write.

The cache holds code that we load, so whoever can write to it can run code as this user.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unified_ops.core.errors import BuildError

CACHE_VARIABLE = "UNIFIED_OPS_CACHE_DIR"
LOCK_NAME = "unified_ops.lock"


def cache_dir() -> Path:
    """The cache's root, which may not exist yet."""
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("unified_ops")


def check_private(path: Path) -> None:
    """Raise if `path` exists and someone other than this user or root can write to it."""
    try:
        status = path.stat()
    except OSError:
        return
    if status.st_uid not in (os.geteuid(), 0):
        problem, remedy = f"it belongs to user {status.st_uid}", "Change its owner"
    elif status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    ):
        problem = f"its mode is {stat.S_IMODE(status.st_mode):o}"
        remedy = "Delete it if you do not trust what it holds, or else run `chmod go-w` on it"
    else:
        return
    raise BuildError(
        f"Refusing to load code from {path}, which other users can write: {problem}. "
        f"{remedy}, or set {CACHE_VARIABLE} to a private folder."
    )


def _is_own_group(gid: int) -> bool:
    """Many systems give each user a group of one, and a umask that lets that group write."""
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
    except KeyError:
        return False
    alone = set(group.gr_mem) <= {user.pw_name}
    return alone and user.pw_uid != 0 and (gid, group.gr_name) == (user.pw_gid, user.pw_name)


@contextmanager
def locked(entry: Path) -> Iterator[bool]:
    """Create one build's folder and hold its lock. Linux releases the lock if this process dies.

    It yields False on a file system with no locks. Processes then build at the same time, because a
    lock file would stay behind after a killed build.
    """
    # Only the root folder is private, so one chmod lets other users read a cache in an image.
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_private(entry.parent)
    entry.mkdir(mode=0o755, exist_ok=True)
    check_private(entry)
    with os.fdopen(os.open(entry / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            is_locked = False
        else:
            is_locked = True
        try:
            yield is_locked
        finally:
            if is_locked:  # Closing would not release it if a forked child has the file too.
                fcntl.flock(lock, fcntl.LOCK_UN)


def entries(root: Path) -> list[Path]:
    """The folders under `root` that are our builds; the user may keep other things there."""
    return sorted(lock.parent for lock in root.glob(f"*/{LOCK_NAME}"))


def clear(entry: Path) -> None:
    """Delete one build, once nobody is compiling it."""
    with locked(entry):
        shutil.rmtree(entry)
