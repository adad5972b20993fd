"""A joined host: a dispatcher without the master lock."""

from __future__ import annotations

import time

from vsls.disk import runs
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.snapshot import Snapshot
from vsls.model import Job
from vsls.pure.again import Request
from vsls.running.dispatcher import Dispatcher
from vsls.running.listener import Listener
from vsls.running.master import Master
from vsls.running.mastery import Mastery


class Joined(Master):
    """Only takes jobs, until the master is lost and the lock falls to it."""

    def __init__(
        self, mastery: Mastery, kept: Snapshot, environment: Environment, listener: Listener, slots: int = 0
    ) -> None:
        super().__init__(mastery, kept, environment, listener, slots)
        self.drafts = Drafts(self.chain.files, self.folder.drafts, self.settings.lost_after)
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
        for job in list(self.claims.dead(elsewhere, self.plan, self.drafts, everywhere=False)):
            self.claims.forget(job.name)
        if "master_end" in self.view.markers:
            self.leaving |= self._is_over()
        if not self.leaving and time.monotonic() >= self._next_try:
            self._next_try = time.monotonic() + min(self.settings.lost_after / 10, 2)
            if self.mastery.lock.clear(self.watch) is not None and self.mastery.try_to_take(self.watch):
                self._take_over()

    def _is_over(self) -> bool:
        state = runs.current(self.chain)
        return not state or state.run.id != self.run.id or bool(state.result)

    def _take_over(self) -> None:
        if self._is_over():
            self.mastery.release()
            self.leaving = True
            return
        self.drafts.close()
        self.drafts, self.leading = self.mastery.drafts, True
        self.listener.notice("the master is lost; this host takes over")
        self.follow_anew()
