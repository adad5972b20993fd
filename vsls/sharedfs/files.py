"""Reading a filesystem that other hosts write to.

A client may deny a new name or show a removed one for up to a minute. Creating and removing a
scratch file makes it forget what it knew of that folder, and the listing that follows is never stale.
"""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial

from vsls.sharedfs.access import Access

SCRATCH = ".look-"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
LOCAL_KINDS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "jfs", "bcachefs", "tmpfs", "ramfs", "overlay"}
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
ABSENT = (errno.ENOENT, errno.ENOTDIR)
_TRIES_LEFT = (5, 4, 3, 2, 1, 0)


def read_bytes(path: str, most: int = 1 << 40) -> bytes:
    # Non-blocking, so that a stray FIFO is an empty file rather than a hang.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        chunks = [os.read(fd, min(most, 16384))]
        while chunks[-1] and (most := most - len(chunks[-1])):
            chunks.append(os.read(fd, min(most, 1 << 20)))
        return b"".join(chunks)
    finally:
        os.close(fd)


def write_new(
    path: str, content: bytes, mode: int = 0o666, durable: bool = False, prepare: Callable[[int], None] | None = None
) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        if prepare:
            prepare(fd)
        while content:
            content = content[os.write(fd, content) :]
        if durable:
            os.fsync(fd)
    finally:
        os.close(fd)


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        sync_open_folder(fd)
    finally:
        os.close(fd)


def sync_open_folder(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):  # some servers sync by themselves
            raise


def close_quietly(fd: int) -> None:
    with suppress(OSError):
        os.close(fd)


def filesystem_of(path: str) -> str:
    return _mount_of(path)[0]


@cache
def _mount_of(path: str) -> tuple[str, str]:
    """Its kind and its options."""
    path = os.path.realpath(path) + "/"
    mounts = _mounts(int(time.monotonic()))
    return next(((kind, options) for point, kind, options in mounts if path.startswith(point)), ("unknown", ""))


@lru_cache(maxsize=1)
def _mounts(second: int) -> list[tuple[str, str, str]]:
    """The innermost and latest first. One reading serves all the chains of a folder."""
    rows = (line.split(" ") for line in reversed(os.fsdecode(read_bytes("/proc/self/mounts")).splitlines()))
    mounts = [(point.replace("\\040", " ").rstrip("/") + "/", kind, options) for _, point, kind, options, *_ in rows]
    return sorted(mounts, key=lambda mount: -len(mount[0]))


def ask_about(folder: str) -> None:
    """Opening a folder makes an NFS client ask the server whether it has changed, in one request."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


class Files:
    """Fresh reads on the filesystem that holds `path`, and new files that all with `access` can use."""

    def __init__(self, path: str, access: Access | None = None) -> None:
        self._kind = filesystem_of(path)
        self.shared = self._kind not in LOCAL_KINDS
        # Whether a plain listing is all but sure to be fresh, at a sixth of the requests. No promise rests on that.
        self.can_glance = self._kind.startswith("nfs") and "nocto" not in _mount_of(path)[1]
        self._access = access if access and access.matters else None

    def create(self, path: str, content: bytes, mode: int = 0o666, durable: bool = False, secret: bool = False) -> None:
        write_new(path, content, mode, durable, self._access and partial(self._access.grant, secret=secret))

    def open_log(self, path: str) -> int:
        if self._access:
            with suppress(FileExistsError):
                self.create(path, b"")
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def names(self, folder: str) -> list[str] | None:
        """The names in a folder, scratch files too, or None if there is no such folder."""
        for tries_left in _TRIES_LEFT:
            try:
                if self.shared:
                    self._refresh(folder)
                return os.listdir(folder)
            except OSError as error:
                if error.errno in ABSENT and not (self.shared and self.exists(folder)):
                    break
                if error.errno not in (errno.ESTALE, *ABSENT) or not tries_left:
                    raise
                if error.errno == errno.ESTALE and not self.exists(folder):
                    break
                time.sleep(0.05 * (_TRIES_LEFT[0] - tries_left) ** 2)
        return None

    def glance(self, folder: str) -> list[str] | None:
        """Like `names`, for one who can bear to be late."""
        if not self.can_glance:
            return self.names(folder)
        try:
            return os.listdir(folder)
        except OSError as error:
            return None if error.errno in ABSENT else self.names(folder)

    def listing(self, folder: str) -> list[str]:
        return [name for name in self.names(folder) or () if name[0] != "."]

    def exists(self, path: str) -> bool:
        if not self.shared:
            return os.access(path, os.F_OK, follow_symlinks=False)
        folder, name = os.path.split(path)
        return not name or name in (self.names(folder) or ())

    def read(self, path: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        for tries_left in _TRIES_LEFT:
            try:
                return read_bytes(path)
            except IsADirectoryError:
                return b""
            except OSError as error:
                if error.errno not in (errno.ESTALE, errno.ELOOP, *ABSENT):
                    raise
                if not self.exists(path):
                    break
                if os.path.islink(path):
                    return b""
                if not tries_left:
                    raise
                time.sleep(0.05 * (_TRIES_LEFT[0] - tries_left) ** 2)
        return None

    def make_folder(self, path: str) -> None:
        """Make one folder. Never its parents: a parent that is gone was taken away on purpose."""
        try:
            os.mkdir(path)
        except OSError:
            if not self.exists(path):
                raise
            return
        if self._access:
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            self._access.grant(fd)
            os.close(fd)

    def remove_tree(self, path: str, between: Callable[[], object] = lambda: None) -> None:
        """One pass. What others add meanwhile makes it fail with ENOTEMPTY."""
        between()
        with suppress(FileNotFoundError):
            try:
                os.unlink(path)
            except (IsADirectoryError, PermissionError):
                if os.path.islink(path) or not os.path.isdir(path):
                    raise
                if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(path, 0o700)
                for name in self.names(path) or ():
                    self.remove_tree(f"{path}/{name}", between)
                os.rmdir(path)

    def catch_up(self, path: str) -> None:
        """Make this host see a file as another host has just left it, be it new or written anew."""
        try:
            self._refresh(os.path.dirname(path))
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # enough for NFS
            if not self._kind.startswith("fuse"):
                return
        except OSError:
            pass
        # GlusterFS forgets a file's content when its folder is listed, and sshfs its size when a link to it is refused.
        with suppress(OSError):
            if self.exists(path):
                os.link(path, path)

    def _refresh(self, folder: str) -> None:
        scratch = f"{folder}/{SCRATCH}{os.urandom(6).hex()}"
        try:
            write_new(scratch, b"")
            with suppress(FileNotFoundError):
                os.unlink(scratch)
        except OSError as error:
            # Who may only read makes do with the plain listing.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, *NO_SPACE):
                raise


def catch_up(path: str) -> None:
    """For a user's file, on whatever filesystem it is."""
    if (files := Files(os.path.dirname(path))).shared:
        files.catch_up(path)
