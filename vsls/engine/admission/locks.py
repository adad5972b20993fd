"""Jobs that wait for a lock.

The locks themselves decide. This only spares wrappers the futile tries, and hands a place on the moment it is free.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from vsls.config.needs import Need, needs_of
from vsls.engine.live_run import LiveRun
from vsls.model import Job

Places = list[tuple[Need, int]]


class LockWaits:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._holding: dict[str, Places] = {}  # by job
        # These are by the lock's folder.
        self._holders: dict[str, dict[str, int]] = defaultdict(dict)  # each job's place
        self._waiting: dict[str, deque[Job]] = defaultdict(deque)
        self._contended: dict[str, Need] = {}  # held by somebody whom the markers don't show
        self._freed: dict[str, Need] = {}

    def places_for(self, job: Job) -> Places | None:
        """They count as the job's from now on. None if it has to wait, which it then does here."""
        needs = needs_of(job, self._live.environment, self._live.folder)
        if blocking := next(filter(self._is_full, needs), None):
            self._waiting[blocking.folder].append(job)
            return None
        return self._reserve(job, needs)

    def hold(self, job: Job) -> None:
        """The job runs, here or elsewhere."""
        if job.name not in self._holding:
            with suppress(ValueError):
                self._reserve(job, needs_of(job, self._live.environment, self._live.folder))

    def release(self, name: str, found_taken: str = "") -> None:
        for need, _ in self._holding.pop(name, ()):
            del self._holders[need.folder][name]
            self._freed[need.folder] = need
            if need.folder == found_taken:
                self._contended[need.folder] = need
                if need.has_outsider(self._live.chain):
                    self._live.listener.notice(f"{name} waits for {need.label}, which is held outside this run")

    def next_freed(self, is_ready: Callable[[Job], bool]) -> Job | None:
        for need in list(self._freed.values()):
            waiting = self._waiting[need.folder]
            while waiting and not self._is_full(need):
                if is_ready(job := waiting.popleft()):
                    return job
            del self._freed[need.folder]
        return None

    def poll(self) -> None:
        live = self._live
        for need in list(self._contended.values()):
            if need.is_free(live.chain, live.folder, live.liveness):
                self._freed[need.folder] = self._contended.pop(need.folder)

    def _is_full(self, need: Need) -> bool:
        return need.folder in self._contended or len(self._holders[need.folder]) >= need.places

    def _reserve(self, job: Job, needs: list[Need]) -> Places:
        self.release(job.name)
        places = self._holding[job.name] = []
        for need in needs:
            holders = self._holders[need.folder]
            holders[job.name] = min(set(range(len(holders) + 1)).difference(holders.values()))
            places.append((need, holders[job.name]))
        return places
