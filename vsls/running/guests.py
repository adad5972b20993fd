"""Dispatchers without the master lock: a joined host, and `vsls job`."""

from __future__ import annotations

import signal
import time
from collections.abc import Sequence

from vsls.disk import markers, runs
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.processes import is_this_host
from vsls.disk.snapshot import Snapshot
from vsls.model import Job
from vsls.pure.plan import SETTLED, State
from vsls.running.dispatcher import Dispatcher
from vsls.running.listener import Listener
from vsls.running.master import Master
from vsls.running.mastery import Mastery
from vsls.running.wrapper import Reply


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

    def interrupt(self, again: bool) -> None:
        if self.leading or again:
            super().interrupt(again)
        else:
            self.leaving = True
            self.listener.notice("leaving the run once the jobs here have ended; Ctrl-C again kills the whole run")

    def wants(self, job: Job) -> bool:
        return super().wants(job) if self.leading else Dispatcher.wants(self, job)

    def is_ready(self, job: Job) -> bool:
        return not self.leaving and super().is_ready(job)

    def changed(self, job: Job, state: str) -> None:
        (Master if self.leading else Dispatcher).changed(self, job, state)

    def repeat_cleanups(self, jobs: Sequence[str]) -> None:
        (Master if self.leading else Dispatcher).repeat_cleanups(self, jobs)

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


class Single(Dispatcher):
    """Runs one job if it is ready. On a Slurm node: only while the marker that queued it stands."""

    def __init__(
        self, chain: Chain, kept: Snapshot, environment: Environment, drafts: Drafts, name: str, token: str
    ) -> None:
        super().__init__(chain, kept, environment, drafts, Listener(), slots=1)
        self.name, self.token = name, token
        self.reply: Reply | None = None
        self._given_up = False
        if token:
            self.slurm_job = environment.of_table(name, (), {}).get("SLURM_JOB_ID", "unknown")

    @property
    def state(self) -> str:
        at = self.plan.position.get(self.name)
        return State.BUNDLE if at is None else self.plan.states[at]

    def is_finished(self) -> bool:
        if self.pool.busy:
            return False
        if self.reply or self._given_up:
            return True
        if self.token:
            return self.state in SETTLED or not self._is_ours() or self.state == State.RUNNING or self._is_stopped()
        return self.state != State.READY or not self.wants(self.plan.jobs[self.plan.position[self.name]])

    def interrupt(self, again: bool) -> None:
        self._given_up = True
        if self.pool.busy:
            self.pool.signal(self.name, signal.SIGTERM)

    def wants(self, job: Job) -> bool:
        return job.name == self.name and bool(self.token or not job.spec.host or is_this_host(job.spec.host))

    def is_ready(self, job: Job) -> bool:
        if self._given_up or self.reply:
            return False
        return self.state == State.QUEUED and self._is_ours() if self.token else super().is_ready(job)

    def changed(self, job: Job, state: str) -> None:
        if not self.token:
            super().changed(job, state)
        elif state == State.QUEUED and job.name == self.name:
            self.enqueue(job._replace(spec=job.spec._replace(wait_for=())))  # the master has waited for the files

    def ended(self, reply: Reply) -> None:
        self.reply = reply

    def _is_ours(self) -> bool:
        return markers.read(self.chain.files, self.chain.status, f"{self.name}_queued").get("token") == self.token

    def _is_stopped(self) -> bool:
        return self.state == State.TO_RECALL and self.plan.stopping
