"""The jobs that are ready for one executor, in their order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import chain

from vsls.config.needs import has_needs
from vsls.engine.admission.files import FileWaits
from vsls.engine.admission.locks import LockWaits, Places
from vsls.engine.live_run import Changes, LiveRun
from vsls.model import Job
from vsls.plan.rule import State


class Admission:
    def __init__(self, live: LiveRun, accepts: Callable[[Job], bool]) -> None:
        self._live, self.accepts = live, accepts
        self._files, self._locks = FileWaits(live.environment), LockWaits(live)
        self._is_used = False
        self.ready: deque[Job] = deque()  # or they were, when they came in
        self.is_open = True

    def update(self, changes: Changes) -> None:
        plan = self._live.plan
        if changes.is_everything:
            self.ready.clear()
            self._files.waiting.clear()
            to_come = (Job(table, table, recipe.spec, ()) for table, recipe in plan.definitions.recipes.items())
            self._locks, self._is_used = LockWaits(self._live), any(map(self.accepts, chain(plan.jobs, to_come)))
        for at in changes.jobs if self._is_used else ():
            job, state = plan.jobs[at], plan.states[at]
            if has_needs(job):
                if state in (State.RUNNING, State.QUEUED):
                    self._locks.hold(job)
                else:
                    self._locks.release(job.name)
            if state != State.READY:
                if job.spec.wait_for:
                    self._files.forget(job.name)
            elif self.accepts(job) and self._has_files(job):
                self.ready.append(job)

    def poll(self) -> None:
        """For files that have come, and for locks that others have freed."""
        self.ready.extend(filter(self._has_files, self._files.due()))
        self._locks.poll()

    def next(self) -> tuple[Job, Places] | None:
        """A job that can go now, with the locks that its wrapper is to take."""
        while self.is_open and not self._live.outdated.jobs:
            job = self._locks.next_freed(self.is_ready) or (self.ready.popleft() if self.ready else None)
            if not job:
                break
            if self.is_ready(job) and self._has_files(job) and (places := self._places_for(job)) is not None:
                return job, places
        return None

    def release(self, name: str, found_taken: str) -> None:
        """The job's wrapper is done with it. `found_taken` is the lock that it could not get, if any."""
        self._locks.release(name, found_taken)

    def is_ready(self, job: Job) -> bool:
        return self._live.plan.state_of(job.name) == State.READY

    def _has_files(self, job: Job) -> bool:
        try:  # an earlier attempt may have taken them away
            return (
                not job.spec.wait_for or job.name in self._live.plan.definitions.attempts or self._files.has_files(job)
            )
        except ValueError as error:
            self._files.forget(job.name)
            self._live.settle(job.name, State.FAILED, str(error))
            return False

    def _places_for(self, job: Job) -> Places | None:
        try:
            return self._locks.places_for(job) if has_needs(job) else []
        except ValueError as error:
            self._live.settle(job.name, State.FAILED, str(error))
            return None
