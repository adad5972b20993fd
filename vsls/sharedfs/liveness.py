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

from vsls.host.processes import Owner
from vsls.sharedfs.files import Files, read_bytes
from vsls.sharedfs.publisher import BEAT, FENCED, beat_interval, fence, is_copy
from vsls.state.chain import Chain


class Sighting(NamedTuple):
    beat: str
    since: float
    checked: float  # 0 if an earlier command made it


class Liveness:
    def __init__(self, chain: Chain | None = None, acts: bool = True) -> None:
        """With a chain, it builds on what earlier commands saved. One that only reports need not be sure."""
        self._chain = chain
        self._acts = acts
        self._began = time.monotonic()
        self._first_read = 0.0
        self._is_copy = lru_cache(maxsize=256)(is_copy)
        self._seen: dict[str, Sighting] | None = None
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
            return not owner.lives() or self._is_copy(files, f"{drafts}/{owner.name}")
        seen, key = self._sightings(), f"{owner.name},{owner.tag}"
        interval = beat_interval(owner.lost_after)
        last = seen.get(key)
        if last and time.monotonic() - last.checked < interval / 2:
            return last.checked - last.since > owner.lost_after
        try:
            names = files.names(f"{drafts}/{owner.name}")
        except OSError:
            seen.pop(key, None)
            return False
        if names is None:
            return True
        beat, now = "+".join(sorted(name for name in names if name.startswith(BEAT))), time.monotonic()
        self._first_read = self._first_read or now
        stalled = last and now - (last.checked or self._began) > max(owner.lost_after / 2, 0.9)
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
        if not self._chain or not self._seen:
            return
        recent = sorted(self._seen.items(), key=lambda item: (item[1].checked, item[1].since))[-5000:]
        lines = [f"{key} {sighting.beat} {sighting.since}\n" for key, sighting in recent]
        path = _saved_path(self._chain)
        with suppress(OSError):
            self._chain.files.make_folder(self._chain.seen)
            self._chain.files.create(draft := f"{path}.{os.urandom(4).hex()}", "".join(lines).encode())
            os.rename(draft, path)

    def _sightings(self) -> dict[str, Sighting]:
        if self._seen is None:
            self._seen = {}
            with suppress(OSError, ValueError):
                for line in read_bytes(_saved_path(self._chain)).decode().splitlines() if self._chain else ():
                    key, beat, since = line.split(" ")
                    self._seen[key] = Sighting(beat, float(since), 0)
        return self._seen


def _saved_path(chain: Chain) -> str:
    # A monotonic clock means something only within one boot.
    me = Owner.this_process(0)
    return f"{chain.seen}/{me.host},{me.boot}"


def fence_owner(owner: Owner | None, files: Files, drafts: str) -> None:
    """Fence an owner that counts as dead, in case it is only frozen."""
    if owner and not (owner.is_here and owner.process_lives()):  # else a wrapper that has moved on
        fence(files, f"{drafts}/{owner.name}")


def sweep(files: Files, drafts: str) -> None:
    """Remove the folders that this host's dead processes left."""
    for name in files.listing(drafts):
        owner = Owner.parse(name.removesuffix(FENCED))
        if owner and (name.endswith(FENCED) or owner.is_here or owner.has_rebooted):
            with suppress(OSError):
                fence_owner(owner, files, drafts)
