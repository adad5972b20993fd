"""Waiting for hours on a file server without loading it: looks grow rare while nothing happens.

On NFS a glance stands in for them, and brings them back as soon as it shows a change.
"""

from __future__ import annotations

import time
from collections.abc import Iterable

from vsls.sharedfs.files import Files
from vsls.times.pace import LONGEST_QUIET, backed_off

_SHORTEST, _BETWEEN_GLANCES = 0.4, 1.5  # seconds
_CALM = 2


class Watch:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._looked_at = 0.0
        self.wake()

    def wake(self) -> None:
        """Something has happened."""
        self._news_at = time.monotonic()
        self._seen: int | None = None

    @property
    def quiet(self) -> float:
        """For how long nothing has happened. On a local filesystem looks are cheap, and it stays 0."""
        return time.monotonic() - self._news_at if self._files.shared else 0

    @property
    def is_glancing(self) -> bool:
        return self._files.can_glance and self.quiet > _CALM

    def pause(self, limit: float) -> float:
        longest = _BETWEEN_GLANCES if self._files.can_glance else LONGEST_QUIET
        return backed_off(self.quiet, _SHORTEST, min(longest, limit))

    def take_glance(self, folders: Iterable[str], limit: float = 60) -> bool:
        """True if it is time for a look: they seem to have changed, or the last was up to `limit` seconds ago."""
        listings = (self._files.glance(folder) or () for folder in folders)
        seen = hash(tuple(frozenset(name for name in names if name[0] != ".") for names in listings))
        now = time.monotonic()
        if seen == self._seen and now < self._looked_at + min(self.quiet / 2, limit):
            return False
        if self._seen not in (None, seen):
            self._news_at = now
        self._seen, self._looked_at = seen, now
        return True
