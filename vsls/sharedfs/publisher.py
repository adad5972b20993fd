"""Publishing a file so that it appears whole and has one author.

A process writes the file as a draft in a folder of its own, and hard-links it into place: of several who link one
name, only the first succeeds. It removes a file by renaming it into that folder. Whoever gives it up for dead, or
closes its run, takes the folder away: it is then fenced, and can do neither. Nobody makes their folder a second time.
"""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from vsls.errors import Fenced, VslsError
from vsls.host.identity import Owner
from vsls.sharedfs.files import ABSENT, NO_SPACE, Files, read_bytes
from vsls.sharedfs.heartbeat import Heartbeat

_LINK_PATIENCE = 5  # seconds


class Publisher:
    def __init__(self, files: Files, drafts: str, lost_after: float) -> None:
        self.files = files
        self.owner = Owner.this_process(lost_after)
        self.name = self.owner.name
        self.path = f"{drafts}/{self.name}"
        self._serial = 0
        try:
            files.make_folder(self.path)
            self.heartbeat = Heartbeat(files, self.path, lost_after)
        except OSError as error:
            if error.errno in NO_SPACE:
                self.close()
            if error.errno in (errno.ESTALE, *ABSENT):
                self.check()
            raise
        self.beat = self.heartbeat.beat

    def __enter__(self) -> Publisher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self.files.remove_tree(self.path)

    def check(self) -> None:
        if not self.files.exists(self.path):
            raise Fenced

    def token(self) -> str:
        """Made for one publication: content that holds it can only be ours."""
        self._serial += 1
        return f"{self.owner.nonce}{self.owner.pid:x}-{self._serial}"

    def publish(self, path: str, data: bytes, mode: int = 0o666, durable: bool = False, secret: bool = False) -> bool:
        """True if the file is now ours, False if somebody else's was there first."""
        draft = self._write(data, mode, durable, secret)
        try:
            return self._link(draft, path, data)
        finally:
            self.discard(draft)

    def replace(self, path: str, data: bytes, durable: bool = False) -> None:
        self._move(self._write(data, durable=durable), path)

    def point(self, path: str, target: str) -> None:
        os.symlink(target, draft := self._fresh_path())
        self._move(draft, path)

    def remove(self, path: str) -> None:
        self._move(path, removed := self._fresh_path())
        self.discard(removed)

    def move(self, path: str, destination: str) -> None:
        """By way of our folder, so that once fenced we can't take a successor's file of the same name."""
        self._move(path, midway := self._fresh_path())
        self._move(midway, destination)

    def discard(self, path: str) -> None:
        """For a file whose removal matters to nobody."""
        with suppress(OSError):
            os.unlink(path)

    def _fresh_path(self) -> str:
        self._serial += 1
        return f"{self.path}/{self._serial}"

    def _write(self, data: bytes, mode: int = 0o666, durable: bool = False, secret: bool = False) -> str:
        draft = self._fresh_path()
        try:
            self.files.create(draft, data, mode, durable, secret)
        except OSError:
            self.discard(draft)
            self.check()
            raise
        return draft

    def _link(self, draft: str, path: str, data: bytes) -> bool:
        deadline = 0.0
        while True:
            try:
                os.link(draft, path)
                return True
            except OSError as error:
                deadline = deadline or time.monotonic() + _LINK_PATIENCE
                if (is_ours := self._is_ours(path, data)) is not None:
                    return is_ours
                self.check()
                # For a second after a name is removed, some clients still refuse it.
                passing = (errno.EEXIST, errno.EPERM, errno.ESTALE, errno.ENOENT) if self.files.shared else ()
                if error.errno in (errno.EEXIST, *passing) and time.monotonic() < deadline:
                    with suppress(OSError):  # and sshfs for 20 s, unless it fails to open the file
                        read_bytes(path, 1)
                    time.sleep(0.05)
                elif error.errno in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV):
                    raise VslsError(
                        f"{os.path.dirname(path)}: cannot make a hard link here ({error.strerror}). "
                        "vsls needs the whole chain on one filesystem that has hard links"
                    ) from None
                else:
                    raise

    def _is_ours(self, path: str, data: bytes) -> bool | None:
        """None if there is no such file. NFS can report failure after success, and sshfs says EPERM for EEXIST."""
        found = self.files.read(path) if self.files.exists(path) else None
        return None if found is None else found == data

    def _move(self, source: str, destination: str) -> None:
        try:
            os.rename(source, destination)
        except OSError:
            self.check()
            if self.files.exists(source):
                if not self.files.shared:
                    raise
                os.rename(source, destination)  # `exists` has made the client forget what was stale
