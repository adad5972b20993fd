"""The lock between hosts: for the master, a notifier, `lock =` and each place of `parallel`.

Whoever linked the highest generation holds it, until they free it or die. No file lock is involved: on several
network filesystems flock silently excludes nobody.
"""

from __future__ import annotations

from vsls.sharedfs import notes
from vsls.sharedfs.fencing import fence_owner
from vsls.sharedfs.files import Files
from vsls.sharedfs.generations import FREE, Generations
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher


class Lock:
    def __init__(self, files: Files, path: str, drafts_folder: str) -> None:
        """`drafts_folder` is where the folders of all who may hold this lock are."""
        self.files, self.path, self.drafts_folder = files, path, drafts_folder
        self._generations = Generations(files, path)
        self._held: tuple[Publisher, int] | None = None

    def holder(self, liveness: Liveness) -> notes.Note | None:
        """What the live holder says of itself, or None if the lock can be taken."""
        note = notes.parse(self._generations.read()[1])
        return None if liveness.is_dead(notes.owner_in(note), self.files, self.drafts_folder) else note

    def clear(self, liveness: Liveness) -> int | None:
        """Fence a dead holder. Returns the generation to succeed, or None while the holder lives."""
        generation, data = self._generations.read()
        owner = notes.owner_in(notes.parse(data))
        if not liveness.is_dead(owner, self.files, self.drafts_folder):
            return None
        fence_owner(owner, self.files, self.drafts_folder)
        return generation

    def acquire(self, publisher: Publisher, liveness: Liveness, tag: int = 0, **fields: object) -> bool:
        last = self.clear(liveness)
        if last is None:
            return False
        note = notes.content(publisher, owner=f"{publisher.name},{tag}", **fields)
        if not self._generations.link(publisher, last + 1, note):
            return False
        self._held = publisher, last + 1  # so that it can be released if the listing fails
        if not self._generations.confirm(publisher, last + 1):
            self._held = None
        return bool(self._held)

    def release(self) -> None:
        if self._held:
            publisher, generation = self._held
            publisher.publish(f"{self.path}/{generation}{FREE}", b"")
            self._held = None
