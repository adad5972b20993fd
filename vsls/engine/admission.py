"""Jobs that are ready but wait for a file or a lock. Waiting takes no slot."""

from __future__ import annotations

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from vsls.config.environment import Environment
from vsls.config.needs import Need, awaited_files, needs_of
from vsls.model import Job
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.locks import Lock
from vsls.state.chain import Chain, RunFolder
from vsls.text import show_duration, some_of
from vsls.times.pace import Pace

Places = list[tuple[Need, int]]


class FileWaits:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.waiting: dict[str, Job] = {}
        self._began: dict[str, float] = {}
        self._unchanged: dict[str, tuple[object, float]] = {}
        self._pace, self._next_poll = Pace(100), 0.0

    def has_files(self, job: Job) -> bool:
        """If not, the job waits here. Raises ValueError once it has waited too long."""
        now, spec = time.monotonic(), job.spec
        began = self._began.setdefault(job.name, now)
        missing, found = awaited_files(job, self._environment)
        if self._unchanged.get(job.name, (None,))[0] != found:
            self._unchanged[job.name] = found, now
        if not missing and now - self._unchanged[job.name][1] >= spec.wait_stable:
            self.waiting.pop(job.name, None)
            return True
        if spec.wait_timeout and now - began > spec.wait_timeout:
            what = some_of(missing) if missing else f"{some_of(spec.wait_for)} to stop changing"
            raise ValueError(f"timed out after {show_duration(spec.wait_timeout)} waiting for {what}")
        self.waiting[job.name] = job
        return False

    def due(self) -> Iterator[Job]:
        """The jobs to ask about again."""
        if (began := time.monotonic()) >= self._next_poll:
            yield from list(self.waiting.values())
            self._next_poll = began + max(0.25, self._pace.pause_after(time.monotonic() - began))

    def forget(self, name: str) -> None:
        for known in (self.waiting, self._began, self._unchanged):
            known.pop(name, None)


class LockWaits:
    """Spares wrappers the futile tries, and hands a place on the moment it is free. The locks themselves decide."""

    def __init__(self, chain: Chain, folder: RunFolder, environment: Environment, liveness: Liveness) -> None:
        self._chain, self._folder, self._environment, self._liveness = chain, folder, environment, liveness
        self._holders: dict[str, dict[str, int]] = defaultdict(dict)  # by lock folder: each job's place
        self._holding: dict[str, Places] = {}
        self._parked: dict[str, deque[Job]] = defaultdict(deque)
        self._contended: dict[str, Need] = {}  # held by somebody whom the markers don't show
        self._watched: list[int] = []
        self._freed: dict[str, Need] = {}

    def places_for(self, job: Job) -> Places | None:
        """None if the job has to wait, which it then does here."""
        needs = needs_of(job, self._environment, self._folder)
        if blocking := next(filter(self._is_full, needs), None):
            self._parked[blocking.folder].append(job)
            return None
        return self._choose(needs)

    def hold(self, job: Job, places: Places | None = None) -> None:
        """The job runs, here or elsewhere."""
        if job.name not in self._holding:
            with suppress(ValueError):
                self._holding[job.name] = places or self._choose(needs_of(job, self._environment, self._folder))
                for need, place in self._holding[job.name]:
                    self._holders[need.folder][job.name] = place

    def release(self, name: str, found_taken: str = "") -> None:
        for need, _ in self._holding.pop(name, ()):
            del self._holders[need.folder][name]
            self._freed[need.folder] = need
            if need.folder == found_taken:
                self._contended[need.folder] = need

    def next_freed(self, is_ready: Callable[[Job], bool]) -> Job | None:
        for need in list(self._freed.values()):
            parked = self._parked[need.folder]
            while parked and not self._is_full(need):
                if is_ready(job := parked.popleft()):
                    return job
            del self._freed[need.folder]
        return None

    def close(self) -> None:
        while self._watched:
            os.close(self._watched.pop())

    def poll(self) -> None:
        self.close()
        for need in list(self._contended.values()):
            if any(self._is_free(need.lock(self._chain, self._folder, place)) for place in range(need.places)):
                del self._contended[need.folder]
                self._freed[need.folder] = need

    def _is_free(self, lock: Lock) -> bool:
        import fcntl

        # A release on this host wakes the loop by SIGIO. Polling covers the rest.
        with suppress(OSError):
            if len(self._watched) < 64:
                self._watched.append(os.open(lock.path, os.O_RDONLY | os.O_DIRECTORY))
                fcntl.fcntl(self._watched[-1], fcntl.F_NOTIFY, fcntl.DN_CREATE)
        with suppress(OSError):
            return lock.clear(self._liveness) is not None
        return True  # the wrapper will say what is wrong

    def _is_full(self, need: Need) -> bool:
        return need.folder in self._contended or len(self._holders[need.folder]) >= need.places

    def _choose(self, needs: list[Need]) -> Places:
        taken = [set(self._holders[need.folder].values()) for need in needs]
        return [(need, min(set(range(len(used) + 1)) - used)) for need, used in zip(needs, taken)]
