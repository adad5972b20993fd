"""An owner's sign of life: a file in its drafts folder whose name counts up.

The file says where it was made, by which a copy of the chain can tell that the owner is not its own.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from vsls.errors import Fenced
from vsls.sharedfs.files import SCRATCH, Files, read_bytes, write_new

BEAT = "beat."


def beat_interval(lost_after: float, of_job: bool = False) -> float:
    """People wait for a master's, to learn that it lives. Jobs are many, and only their silence matters."""
    return min(lost_after / 5, 25 if of_job else 5)


class Heartbeat:
    def __init__(self, files: Files, folder: str, lost_after: float) -> None:
        self._files, self._folder, self._lost_after = files, folder, lost_after
        self.is_of_job = False
        self._count, self._name = 0, f"{BEAT}0"
        self.word = ""  # for whoever looks; it becomes part of the name
        self.next_beat = time.monotonic() + beat_interval(lost_after)
        files.create(f"{folder}/{self._name}", os.fsencode(folder))

    def beat(self) -> None:
        """Show other hosts that we live, if it is time to. Raises Fenced if they have given up on us."""
        now = time.monotonic()
        if now < self.next_beat:
            return
        self.next_beat = now + beat_interval(self._lost_after)
        self._count += 1
        last, self._name = self._name, f"{BEAT}{self._count}" + f"={self.word}" * bool(self.word)
        beat = f"{self._folder}/{self._name}"
        # An outage is no reason to stop: whoever watches us is suffering it too.
        with suppress(OSError):
            try:
                os.rename(f"{self._folder}/{last}", beat)
            except OSError:
                if not self._files.exists(self._folder):
                    raise Fenced from None
                self._files.create(beat, os.fsencode(self._folder))
            self.next_beat = now + beat_interval(self._lost_after, self.is_of_job)


def beat_for(files: Files, folder: str) -> None:
    """Keep up the heartbeat of a wrapper that died and left its step running."""
    with suppress(OSError):
        os.rename(_beat_in(files, folder), f"{folder}/{BEAT}{os.urandom(4).hex()}")


def last_word(files: Files, folder: str) -> str:
    return next((name.partition("=")[2] for name in files.glance(folder) or () if name.startswith(BEAT)), "")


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
