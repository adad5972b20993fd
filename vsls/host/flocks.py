"""The kernel's file locks, as flock(1) takes them. It frees them when their holders die."""

from __future__ import annotations

import errno
import fcntl
import os
import sys
from contextlib import suppress

_QUIETLY = os.O_NOCTTY | os.O_NONBLOCK


def take(path: str) -> int | None:
    """A descriptor that holds the lock, or None if somebody else has it. The file's content stays as it is."""
    try:
        return _open_and_lock(path, os.O_RDONLY)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
    return _open_and_lock(path, os.O_RDWR)  # NFS locks only files that are open for writing


def release(fd: int) -> None:
    """Closing alone would leave the lock to a daemon that has inherited it."""
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def is_free(path: str) -> bool:
    """It holds the lock for an instant, so only one who is about to take it may ask."""
    if (fd := take(path)) is not None:
        release(fd)
    return fd is not None


def _open_and_lock(path: str, access: int) -> int | None:
    try:
        fd = os.open(path, access | _QUIETLY)
    except FileNotFoundError:  # O_CREAT is refused for a folder, and for another user's file in /tmp
        fd = os.open(path, access | _QUIETLY | os.O_CREAT, 0o666)
    is_ours = False
    try:
        with suppress(FileNotFoundError):  # some scripts remove the file before they let go
            is_ours = _lock(fd) and os.path.samestat(os.fstat(fd), os.stat(path))
    finally:
        if not is_ours:
            os.close(fd)
    return fd if is_ours else None


def _lock(fd: int) -> bool:
    if sys.version_info >= (3, 10):
        import filelock

        return filelock.lock_descriptor(fd, blocking=False)
    # The versions of filelock that run on 3.9 empty the file.
    with suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
