"""The one lock: for the master, a notifier, `serve`, `lock =` and each place of `parallel`.

A lock is a folder of numbered generations, and the highest decides. To take it, find that one freed or
its owner dead, link the next number, and list again: it is yours only if yours is still the highest.
(A slow contender can link a number that was used and removed meanwhile; the second listing catches
that.) To release, publish `N.free`. Only lower generations are ever removed.

No file lock is involved: on several network filesystems flock silently excludes nobody.
"""

from __future__ import annotations

from vsls.host.processes import Owner
from vsls.sharedfs.files import Files
from vsls.sharedfs.liveness import Liveness, fence_owner
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers

FREE = ".free"


def generation_of(name: str) -> int:
    number = name.removesuffix(FREE)
    return int(number) if number.isascii() and number.isdigit() and len(number) < 19 and number[0] != "0" else 0


class Lock:
    def __init__(self, files: Files, path: str, drafts_folder: str) -> None:
        """`drafts_folder` is where the folders of all who may hold this lock are."""
        self.files = files
        self.path = path
        self.drafts_folder = drafts_folder
        self._held: tuple[Publisher, int] | None = None

    def holder(self, liveness: Liveness) -> dict[str, str] | None:
        """What the live holder says of itself, or None if the lock can be taken."""
        fields = self._highest()[1]
        dead = fields is None or liveness.is_dead(markers.owner_in(fields), self.files, self.drafts_folder)
        return None if dead else fields

    def clear(self, liveness: Liveness) -> int | None:
        """Fence a dead holder. Returns the generation to succeed, or None while the holder lives."""
        generation, fields = self._highest()
        owner: Owner | None = markers.owner_in(fields or {})
        if not liveness.is_dead(owner, self.files, self.drafts_folder):
            return None
        fence_owner(owner, self.files, self.drafts_folder)
        return generation

    def acquire(self, publisher: Publisher, liveness: Liveness, tag: int = 0, **fields: object) -> bool:
        last = self.clear(liveness)
        if last is None:
            return False
        if not last:
            self.files.make_folder(self.path)
        mine = last + 1
        if not markers.publish(publisher, self.path, str(mine), owner=f"{publisher.name},{tag}", **fields):
            return False
        self._held = publisher, mine
        names = self.files.listing(self.path)
        if f"{mine}{FREE}" in names or max(map(generation_of, names), default=0) != mine:
            self._held = None
            return False
        for name in names:
            if 0 < generation_of(name) < mine:
                publisher.discard(f"{self.path}/{name}")
        return True

    def release(self) -> None:
        if self._held:
            publisher, mine = self._held
            publisher.publish(f"{self.path}/{mine}{FREE}", b"")
            self._held = None

    def _highest(self) -> tuple[int, dict[str, str] | None]:
        while True:
            names = self.files.listing(self.path)
            highest = max(map(generation_of, names), default=0)
            if not highest or f"{highest}{FREE}" in names:
                return highest, None
            if (data := self.files.read(f"{self.path}/{highest}")) is not None:
                return highest, markers.parse(data)
