"""A joined host: a dispatcher without the master lock."""

from __future__ import annotations

import time

from vsls.config.environment import Environment
from vsls.engine.listener import Listener
from vsls.engine.loop import Dispatcher
from vsls.engine.master import Master
from vsls.engine.master_lock import MasterLock
from vsls.model import Job
from vsls.plan.again import Request
from vsls.sharedfs.publisher import Publisher
from vsls.state import runs
from vsls.state.snapshots import Snapshot


class Joined(Master):
    """Only takes jobs, until the master is lost and the lock falls to it."""

    def __init__(
        self, master_lock: MasterLock, snapshot: Snapshot, environment: Environment, listener: Listener, slots: int = 0
    ) -> None:
        super().__init__(master_lock, snapshot, environment, listener, slots)
        self.publisher = Publisher(self.chain.files, self.folder.drafts, self.settings.lost_after)
        self.leading = self.leaving = False
        self._next_try = 0.0

    def is_finished(self) -> bool:
        return super().is_finished() if self.leading else self.leaving and not self.pool.busy

    def interrupt(self, number: int, again: bool) -> None:
        if self.leading or again:
            super().interrupt(number, again)
        else:
            self.leaving = True
            self.listener.notice("leaving the run once the jobs here have ended; Ctrl-C again kills the whole run")

    def wants(self, job: Job) -> bool:
        return super().wants(job) if self.leading else Dispatcher.wants(self, job)

    def is_ready(self, job: Job) -> bool:
        return not self.leaving and super().is_ready(job)

    def changed(self, job: Job, state: str) -> None:
        (Master if self.leading else Dispatcher).changed(self, job, state)

    def ask_again(self, request: Request) -> None:
        if self.leading:
            super().ask_again(request)

    def watch_the_clock(self) -> None:
        if self.leading:
            super().watch_the_clock()

    def tend(self) -> None:
        if self.leading:
            super().tend()
            return
        # Fencing a dead wrapper of this host tells the master at once what it would have to wait for.
        elsewhere = [job for name, job in self.running.items() if name not in self.pool.busy]
        for job in list(self.claims.dead(elsewhere, self.plan, self.publisher, everywhere=False)):
            self.claims.forget(job.name)
        if "master_end" in self.view.markers:
            self.leaving |= self._is_over()
        if not self.leaving and time.monotonic() >= self._next_try:
            self._next_try = time.monotonic() + min(self.settings.lost_after / 10, 2)
            if self.master_lock.lock.clear(self.liveness) is not None and self.master_lock.try_to_take(self.liveness):
                self._take_over()

    def _is_over(self) -> bool:
        state = runs.current(self.chain)
        return not state or state.run.id != self.run.id or bool(state.result)

    def _take_over(self) -> None:
        if self._is_over():
            self.master_lock.release()
            self.leaving = True
            return
        self.publisher.close()
        self.publisher, self.leading = self.master_lock.publisher, True
        self.listener.notice("the master is lost; this host takes over")
        self.follow_anew()
