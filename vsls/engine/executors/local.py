"""Jobs on this host: each goes to a wrapper from a pool of processes, as far as `slots` allows."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence

from vsls.engine.admission.queue import Admission
from vsls.engine.assignment import DIED, LOCKED, TROUBLE, Assignment, Reply, Setbacks
from vsls.engine.claims import Death
from vsls.engine.executors.batches import Batches
from vsls.engine.live_run import LiveRun
from vsls.engine.patience import NO_PROCESS
from vsls.engine.spawner import LOOK_FOR_KILL
from vsls.host.allocation import default_slots
from vsls.host.identity import host_name, is_this_host
from vsls.host.pool import MOST_WORKERS
from vsls.model import Job
from vsls.plan.marks import KILL, MASTER
from vsls.plan.rule import State
from vsls.sharedfs.files import NO_SPACE
from vsls.state import markers, reserve


class LocalExecutor:
    def __init__(self, live: LiveRun, slots: int = 0) -> None:
        """`slots` overrides the setting."""
        self._live, default = live, default_slots()

        def all_slots() -> int:
            return slots or live.settings.slots or default  # `rerun` can change the setting

        self._all_slots = all_slots
        self.admission = Admission(live, _is_for_here, lambda: all_slots() == 1)
        self._batches = Batches(live, self.admission)
        self._setbacks = Setbacks(live.chain, live.settings.lost_after)
        self._unheard: deque[Reply] = deque()
        self._adopted: set[str] | None = None  # jobs that take a slot here, though in none of our wrappers
        self._limit, self._limit_until = 0, 0.0  # where processes ran out: how many jobs fit, and until when
        self._paused_until = 0.0
        self.descriptors: Sequence[int] = (self._batches.pool.descriptor,)

    def submit(self) -> None:
        slots, adopted, batches = self._all_slots(), self._adopted_weight(), self._batches
        most = self._most_wrappers()
        while batches.at_work() < most and (admitted := self.admission.next(slots - adopted - batches.weight, slots)):
            job, locks = admitted
            batches.give(job, Assignment.of(job, self._live.tracker, locks), slots)

    def poll(self) -> Sequence[Death]:
        self._unheard += self._batches.replies()
        while self._unheard:
            self._hear(self._unheard.popleft())
        return ()  # a step may outlive its wrapper, so claims.py judges those

    def cancel(self) -> None:
        """Wake the wrappers whose job has a kill marker. They do the killing."""
        marks = self._live.plan.marks
        for name in self._live.handed_out:
            if (marks[name] | marks.get(MASTER, 0)) & KILL:
                self._batches.signal(name, LOOK_FOR_KILL)

    def make_room(self, number: int | None) -> None:
        if number in NO_SPACE and self._live.plan.cancelled:
            reserve.draw_on(self._live.folder)  # frees space that was set aside for stopping
        if number in NO_PROCESS:
            self._batches.pool.retire_idle()
            self._limit, self._limit_until = max(self._batches.at_work() - 1, 1), time.monotonic() + 5

    def close(self) -> None:
        self._batches.pool.close()

    def _adopted_weight(self) -> int:
        live = self._live
        if self._adopted is None:
            claims = {name: markers.claim_of(live.chain, name) for name in live.plan.running}
            self._adopted = {name for name, by in claims.items() if by.get("host") == host_name() and "slurm" not in by}
        self._adopted = {name for name in self._adopted if name in live.plan.running}
        return sum(live.plan.running[name].spec.weight for name in self._adopted)

    def _most_wrappers(self) -> int:
        if time.monotonic() < self._paused_until:
            return 0
        return self._limit if time.monotonic() < self._limit_until else MOST_WORKERS

    def _hear(self, reply: Reply) -> None:
        live, name, kind = self._live, reply.job, reply.kind
        self.admission.release(name, reply.reason if kind == LOCKED else "")
        if kind == DIED and self._adopted is not None and name in live.plan.running:
            self._adopted.add(name)  # its step may still run
        live.take_back(reply)
        if self._setbacks.is_final(reply):
            live.settle(name, State.FAILED, reply.reason)
        elif kind in (TROUBLE, DIED):
            self._paused_until = time.monotonic() + (0.1 if kind == DIED or reply.errno in NO_PROCESS else 1)
            self.make_room(reply.errno)
            if kind == TROUBLE:
                live.listener.trouble(reply.reason)


def _is_for_here(job: Job) -> bool:
    return job.spec.slurm is None and not job.spec.unlisted and is_this_host(job.spec.host)
