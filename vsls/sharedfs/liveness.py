"""Whether an owner is dead.

On its own host /proc tells at once. From another, its heartbeat must stand still for `lost_after` on
our own monotonic clock. A failed or stalled read starts that wait again, so that hosts don't give up
on each other after an outage of the server. What a short command saw is saved for the next one.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from vsls.host.identity import Owner, this_boot
from vsls.host.processes import is_at_work
from vsls.sharedfs.files import Files, read_bytes
from vsls.sharedfs.heartbeat import BEAT, beat_interval, is_copy


class Sighting(NamedTuple):
    beat: str
    since: float
    checked: float  # 0 if an earlier command made it


class Liveness:
    def __init__(self, files: Files | None = None, folder: str = "", acts: bool = True) -> None:
        """It builds on what earlier commands saved in `folder`. One that only reports need not be sure."""
        self._files, self._folder = files, folder
        self._saved = f"{folder}/{this_boot()}" if files else ""  # a monotonic clock counts only within one boot
        self._acts = acts
        self._began = time.monotonic()
        self._first_read = 0.0
        self._is_copy = lru_cache(maxsize=256)(is_copy)
        self._seen: dict[str, Sighting] | None = None
        self.least_lost_after = 120.0  # of those that we watch: who asks only every half of it gets no verdict
        self.heard_from: set[str] = set()  # owners whose heartbeat moved under our eyes

    def __enter__(self) -> Liveness:
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    def is_dead(self, owner: Owner | None, files: Files, drafts: str) -> bool:
        """`drafts` is where the owner's folder is. A claim that names no owner, as after a power cut, is dead."""
        if owner is None or owner.has_rebooted:
            return True
        if owner.is_here:
            return not is_at_work(owner) or self._is_copy(files, f"{drafts}/{owner.name}")
        seen, key = self._sightings(), f"{owner.name},{owner.tag}"
        interval = beat_interval(owner.lost_after)
        last, self.least_lost_after = seen.get(key), min(self.least_lost_after, owner.lost_after)
        if last and time.monotonic() - last.checked < beat_interval(owner.lost_after, owner.tag != 0) / 2:
            return last.checked - last.since > owner.lost_after
        try:
            folder, is_fine = f"{drafts}/{owner.name}", last and last.checked - last.since < owner.lost_after / 4
            names = (is_fine and files.can_glance and files.glance(folder)) or files.names(folder)
        except OSError:
            seen.pop(key, None)
            return False
        if names is None:
            return True
        beat, now = "+".join(sorted(name for name in names if name.startswith(BEAT))), time.monotonic()
        self._first_read = self._first_read or now
        stalled = last and _has_stalled(now - (last.checked or self._began), owner.lost_after)
        if last and last.checked and last.beat != beat:
            self.heard_from.add(owner.name)
        since = now if not last or last.beat != beat or stalled else last.since
        seen[key] = Sighting(beat, since, now)
        if now - since <= owner.lost_after:
            return False
        # The silence may have been an outage that ended just now: give the owner two beats to show up.
        if self._acts and now < self._first_read + 2 * interval:
            time.sleep(interval / 2)
            self._began = time.monotonic()
            return self.is_dead(owner, files, drafts)
        return True

    def forget(self, owner: Owner) -> None:
        if self._seen:
            self._seen.pop(f"{owner.name},{owner.tag}", None)

    def save(self) -> None:
        if not self._files or not self._seen:
            return
        recent = sorted(self._seen.items(), key=lambda item: (item[1].checked, item[1].since))[-5000:]
        lines = [f"{key} {sighting.beat} {sighting.since}\n" for key, sighting in recent]
        with suppress(OSError):
            self._files.make_folder(self._folder)
            self._files.create(draft := f"{self._saved}.{os.urandom(4).hex()}", "".join(lines).encode())
            os.rename(draft, self._saved)

    def _sightings(self) -> dict[str, Sighting]:
        if self._seen is None:
            self._seen = {}
            with suppress(OSError, ValueError):
                for line in read_bytes(self._saved).decode().splitlines() if self._saved else ():
                    key, beat, since = line.split(" ")
                    self._seen[key] = Sighting(beat, float(since), 0)
        return self._seen


def _has_stalled(since_last_read: float, lost_after: float) -> bool:
    return since_last_read > max(lost_after / 2, 0.9)
