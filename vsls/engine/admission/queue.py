"""The jobs that are ready for one executor. plan/queue.py has their order; this adds the files and locks on disk."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import chain

from vsls.config.needs import Need, has_needs
from vsls.engine.admission.files import FileWaits
from vsls.engine.live_run import Changes, LiveRun
from vsls.model import Job
from vsls.plan.queue import Queue
from vsls.plan.rule import State
from vsls.times.pace import backed_off


class Admission:
    def __init__(
        self, live: LiveRun, accepts: Callable[[Job], bool], has_one_slot: Callable[[], bool] = lambda: False
    ) -> None:
        self._live, self.accepts, self._has_one_slot = live, accepts, has_one_slot
        self._turns = _Turns(live)
        self._is_used = False
        self._next_try = 0.0
        self.ready = self._new_queue()
        self.is_open = True

    def update(self, changes: Changes) -> None:
        plan = self._live.plan
        if changes.is_everything:
            self._turns.files.waiting.clear()
            to_come = (Job(table, table, recipe.spec, ()) for table, recipe in plan.definitions.recipes.items())
            self.ready, self._is_used = self._new_queue(), any(map(self.accepts, chain(plan.jobs, to_come)))
        places = self.ready.places
        for at in changes.jobs if self._is_used else ():
            job, state = plan.jobs[at], plan.states[at]
            if has_needs(job):
                if state not in (State.RUNNING, State.QUEUED):
                    places.release(job.name)
                elif job.name not in places.holding:  # it runs elsewhere
                    places.reserve(job.name, self._live.needs.if_known(job))
            if state != State.READY:
                if job.spec.wait_for:
                    self._turns.files.forget(job.name)
            elif self.accepts(job) and self._turns.has_files(job):
                self.ready.add(job)

    def poll(self) -> None:
        """For files that have come, and for locks that others have freed."""
        live, places = self._live, self.ready.places
        asked: set[str] = set()
        for job in self._turns.files.due(asked):
            if self._turns.has_files(job, asked):
                self.ready.add(job)
        if time.monotonic() < self._next_try:
            return
        self._next_try = time.monotonic() + backed_off(live.tracker.watch.quiet, 0, min(live.longest_pause, 4))
        for need in list(places.contended.values()):
            if need.is_free(live.chain, live.folder, live.liveness):
                places.freed[need.folder] = places.contended.pop(need.folder)

    def next(self, free: int = 1, slots: int = 1) -> tuple[Job, Sequence[tuple[Need, int]]] | None:
        """A job that can go now, with the locks that its wrapper is to take. By default its weight does not count."""
        return self.ready.next(free, slots) if self.is_open and not self._live.outdated.jobs else None

    def release(self, name: str, found_taken: str) -> None:
        """The job's wrapper is done with it. `found_taken` is the lock that it could not get, if any."""
        places = self.ready.places
        for need, _ in places.holding.get(name, ()):
            if need.folder == found_taken:
                places.contended[need.folder] = need
                if need.has_outsider(self._live.chain):
                    self._live.listener.notice(f"{name} waits for {need.label}, which is held outside this run")
        places.release(name)

    def _new_queue(self) -> Queue[Need]:
        return Queue(self._live.ranking, self._turns.is_ready, self._turns.needs_of, self._has_one_slot())


class _Turns:
    """What the queue asks about a job. It stands apart so that no cycle keeps a finished run in a backfill's memory."""

    def __init__(self, live: LiveRun) -> None:
        self._live, self.files = live, FileWaits(live.environment)

    def is_ready(self, job: Job) -> bool:
        return self._live.plan.state_of(job.name) == State.READY

    def has_files(self, job: Job, asked: set[str] | None = None) -> bool:
        if not job.spec.wait_for or job.name in self._live.plan.definitions.attempts:
            return True  # an earlier attempt may have taken them away
        try:
            return self.files.has_files(job, asked)
        except ValueError as error:
            self.files.forget(job.name)
            self._live.settle(job.name, State.FAILED, str(error))
            return False

    def needs_of(self, job: Job) -> Sequence[Need] | None:
        if not self.has_files(job):
            return None
        try:
            return self._live.needs.of(job) if has_needs(job) else ()
        except ValueError as error:
            self._live.settle(job.name, State.FAILED, str(error))
            return None
