"""Who else must be able to use the files that vsls makes: the chain's owner, and all who may write to it.

What a step makes is the step's business, so this works file by file and leaves the umask alone.
"""

from __future__ import annotations

import os
import pwd
import stat
from contextlib import suppress
from typing import NamedTuple

_GROUP, _OTHERS = 0o070, 0o007


class Access(NamedTuple):
    owner: int
    group: int
    writers: int  # the permission bits of those besides the owner who may write
    by_acl: bool = False

    @classmethod
    def to(cls, folder: str) -> Access | None:
        try:
            status = os.stat(folder)
        except OSError:
            return None
        writers = _GROUP * bool(status.st_mode & stat.S_IWGRP) | _OTHERS * bool(status.st_mode & stat.S_IWOTH)
        if status.st_mode & stat.S_ISVTX:  # others may add files here, but not change the owner's
            writers = 0
        elif writers and _has(folder, "access"):
            # The group's bits then only cap the list, which new files get if it is the folder's default.
            return cls(status.st_uid, status.st_gid, _GROUP * _has(folder, "default"), True)
        return cls(status.st_uid, status.st_gid, writers)

    @property
    def is_for_root_alone(self) -> bool:
        return not self.owner and not self.writers

    @property
    def matters(self) -> bool:
        return bool(self.writers) or (os.geteuid() == 0 and self.owner != 0)

    def grant(self, fd: int, secret: bool = False) -> None:
        """For a file or folder that we have just made. A `secret` is at most for the group."""
        status = os.fstat(fd)
        owner = self.owner if os.geteuid() == 0 else status.st_uid
        group = status.st_gid if self.by_acl or not (self.writers & _GROUP or owner != status.st_uid) else self.group
        bits = 0o700 | (self.writers if not secret else 0 if self.by_acl else self.writers & _GROUP)
        if (owner, group) != (status.st_uid, status.st_gid):
            try:
                os.fchown(fd, owner, group)
            except OSError:  # some servers decide this themselves
                bits &= ~_GROUP if group != status.st_gid and not bits & _OTHERS else -1
        mode = stat.S_IMODE(status.st_mode) | (bits if stat.S_ISDIR(status.st_mode) else bits & 0o666)
        if mode != stat.S_IMODE(status.st_mode):
            with suppress(OSError):
                os.fchmod(fd, mode)

    def would_lock_owner_out(self) -> bool:
        """Whether the owner could not use the files that this user makes."""
        if not self.owner or os.geteuid() in (0, self.owner) or self.writers & _OTHERS:
            return False
        if not self.writers or self.by_acl:
            return not self.writers
        with suppress(KeyError):
            entry = pwd.getpwuid(self.owner)
            return self.group not in os.getgrouplist(entry.pw_name, entry.pw_gid)
        return False


def _has(folder: str, acl: str) -> bool:
    with suppress(OSError):
        return bool(os.getxattr(folder, f"system.posix_acl_{acl}"))
    return False
