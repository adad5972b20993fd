"""Jobs that wait for the files of `wait_for`."""

from __future__ import annotations

import time
from collections.abc import Iterator

from vsls.config.awaited import awaited_files
from vsls.config.environment import Environment
from vsls.model import Job
from vsls.sharedfs.files import Files
from vsls.text import show_duration, some_of
from vsls.times.pace import LONGEST_QUIET, Pace, backed_off


class FileWaits:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.waiting: dict[str, Job] = {}
        self._began: dict[str, float] = {}
        self._unchanged: dict[str, tuple[object, float]] = {}
        self._pace, self._next_poll = Pace(100), 0.0
        self._news_at = 0.0

    def has_files(self, job: Job, asked: set[str] | None = None) -> bool:
        """If not, the job waits here. Raises ValueError once it has waited too long."""
        now, spec = time.monotonic(), job.spec
        began = self._began.setdefault(job.name, now)
        missing, found = awaited_files(job, self._environment, set() if asked is None else asked)
        if self._unchanged.get(job.name, (None,))[0] != found:
            self._unchanged[job.name], self._news_at = (found, now), now
        if not missing and now - self._unchanged[job.name][1] >= spec.wait_stable:
            self.waiting.pop(job.name, None)
            return True
        if spec.wait_timeout and now - began > spec.wait_timeout:
            what = some_of(missing) if missing else f"{some_of(spec.wait_for)} to stop changing"
            raise ValueError(f"timed out after {show_duration(spec.wait_timeout)} waiting for {what}")
        self.waiting[job.name] = job
        return False

    def due(self, asked: set[str]) -> Iterator[Job]:
        """The jobs to ask about again, with this `asked`."""
        if self.waiting and (began := time.monotonic()) >= self._next_poll:
            yield from list(self.waiting.values())
            quiet = began - self._news_at if any(Files(folder).shared for folder in asked) else 0
            pause = backed_off(quiet, 0.25, max(LONGEST_QUIET, min(len(asked), 60)))  # each folder is a request
            self._next_poll = began + max(pause, self._pace.pause_after(time.monotonic() - began))

    def forget(self, name: str) -> None:
        for known in (self.waiting, self._began, self._unchanged):
            known.pop(name, None)
