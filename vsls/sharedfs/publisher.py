"""Publishing and fencing.

An owner writes a file as a draft in its own folder and hard-links it into place, so the file appears
whole and has one author. It removes a file by renaming it into that folder. Take the folder away and
the owner can do neither: it is fenced. Nobody makes their folder a second time.

The folder also holds the owner's heartbeat, a file whose name counts up. It says where it was made, by
which a copy of the chain can tell that the owner is not its own.
"""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from vsls.errors import Fenced, VslsError
from vsls.host.processes import Owner
from vsls.sharedfs.files import ABSENT, NO_SPACE, SCRATCH, Files, read_bytes, write_new

FENCED = ".fenced"
BEAT = "beat."


def beat_interval(lost_after: float) -> float:
    return min(lost_after / 5, 5)


class Publisher:
    def __init__(self, files: Files, parent: str, lost_after: float) -> None:
        self.files = files
        self.parent = parent
        self.owner = Owner.this_process(lost_after)
        self.name = self.owner.name
        self.path = f"{parent}/{self.name}"
        self.next_beat = time.monotonic() + beat_interval(lost_after)
        self._serial = self._beats = 0
        try:
            files.make_folder(self.path)
            files.create(f"{self.path}/{BEAT}0", os.fsencode(self.path))
        except OSError as error:
            if error.errno in NO_SPACE:
                self.close()
            if error.errno in (errno.ESTALE, *ABSENT) and not files.exists(self.path):
                raise Fenced from None
            raise

    def __enter__(self) -> Publisher:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self.files.remove_tree(self.path)

    def token(self) -> str:
        """Made for one publication: content that holds it can only be ours."""
        self._serial += 1
        return f"{self.owner.nonce}{self.owner.pid:x}-{self._serial}"

    def publish(
        self, path: str, content: bytes, mode: int = 0o666, durable: bool = False, secret: bool = False
    ) -> bool:
        """True if the file is now ours, False if somebody else's was there first."""
        draft = self.write(content, mode, durable, secret)
        try:
            return self.link(draft, path, content)
        finally:
            self.discard(draft)

    def replace(self, path: str, content: bytes, durable: bool = False) -> None:
        self._move(self.write(content, durable=durable), path)

    def point(self, path: str, target: str) -> None:
        draft = self._fresh_path()
        os.symlink(target, draft)
        self._move(draft, path)

    def remove(self, path: str) -> None:
        removed = self._fresh_path()
        self._move(path, removed)
        self.discard(removed)

    def move(self, path: str, destination: str) -> None:
        """Move a file that a successor may replace, so that a fenced owner can't take the successor's."""
        self._move(path, midway := self._fresh_path())
        self._move(midway, destination)

    def write(self, content: bytes, mode: int = 0o666, durable: bool = False, secret: bool = False) -> str:
        draft = self._fresh_path()
        try:
            self.files.create(draft, content, mode, durable, secret)
        except OSError:
            self.discard(draft)
            self.check()
            raise
        return draft

    def link(self, draft: str, path: str, content: bytes) -> bool:
        deadline = 0.0
        while True:
            try:
                os.link(draft, path)
                return True
            except OSError as error:
                deadline = deadline or time.monotonic() + 5
                # NFS can report failure after success, and sshfs says EPERM for EEXIST: ask the file itself.
                if self.files.exists(path) and (found := self.files.read(path)) is not None:
                    return found == content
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

    def discard(self, draft: str) -> None:
        try:  # noqa: SIM105 (on the path of every job, where suppress() shows)
            os.unlink(draft)
        except OSError:
            pass

    def beat(self) -> None:
        """Show other hosts that we live, if it is time to. Raises Fenced if they have given up on us."""
        now = time.monotonic()
        if now < self.next_beat:
            return
        self.next_beat = now + beat_interval(self.owner.lost_after)
        self._beats += 1
        beat = f"{self.path}/{BEAT}{self._beats}"
        # An outage is no reason to stop: whoever watches us is suffering it too.
        with suppress(OSError):
            try:
                os.rename(f"{self.path}/{BEAT}{self._beats - 1}", beat)
            except OSError:
                self.check()
                self.files.create(beat, os.fsencode(self.path))

    def check(self) -> None:
        if not self.files.exists(self.path):
            raise Fenced

    def _fresh_path(self) -> str:
        self._serial += 1
        return f"{self.path}/{self._serial}"

    def _move(self, source: str, destination: str) -> None:
        try:
            os.rename(source, destination)
        except OSError:
            self.check()
            if self.files.exists(source):
                if not self.files.shared:
                    raise
                os.rename(source, destination)  # the listing has cured what was stale


def fence(files: Files, folder: str) -> None:
    """Take a folder away from whoever writes in it, or finish doing so.

    A rename alone lets a client that knows the folder go on, and removal alone loses the race with a writer.
    """
    parent, name = os.path.split(folder)
    deadline = time.monotonic() + 30
    while left := {name, name + FENCED}.intersection(files.names(parent) or ()):
        try:
            if name + FENCED not in left:
                os.rename(folder, folder + FENCED)
            files.remove_tree(folder + FENCED)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EROFS, errno.EIO) or time.monotonic() > deadline:
                raise
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                files.remove_tree(folder)
            time.sleep(0.02)


def beat_for(files: Files, folder: str) -> None:
    """Keep up the heartbeat of a wrapper that died and left its step running."""
    with suppress(OSError):
        os.rename(_beat_in(files, folder), f"{folder}/{BEAT}{os.urandom(4).hex()}")


def is_copy(files: Files, folder: str) -> bool:
    """Whether the owner, a process of this host, writes in another folder. Two paths may lead to the same one."""
    with suppress(OSError, ValueError):
        origin = os.fsdecode(read_bytes(_beat_in(files, folder), 4096))
        if origin != folder and not os.path.samefile(origin, folder):
            write_new(f"{folder}/{(probe := SCRATCH + os.urandom(6).hex())}", b"")
            try:
                return probe not in (Files(origin).names(origin) or [probe])
            finally:
                os.unlink(f"{folder}/{probe}")
    return False


def _beat_in(files: Files, folder: str) -> str:
    return f"{folder}/{next((name for name in files.listing(folder) if name.startswith(BEAT)), BEAT)}"
