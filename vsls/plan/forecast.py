"""A run played through without running anything: every job succeeds and takes its expected time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from vsls.model import Definitions, Job
from vsls.plan.expected import Expected
from vsls.plan.marks import END, SKIP, START, marker_name
from vsls.plan.order import Ranking, places_for
from vsls.plan.places import Wanted
from vsls.plan.plan import Plan
from vsls.plan.queue import Queue
from vsls.plan.reasons import Reasons
from vsls.plan.rule import State


class Turn(NamedTuple):
    job: Job
    stage: int  # those that start together have the same
    start: float
    seconds: float
    why_skipped: str = ""


class Forecast:
    """Jobs on Slurm take no slot, and never wait there. `not_before` has times until which jobs wait for a file."""

    def __init__(
        self,
        definitions: Definitions,
        expected: Expected,
        needs_of: Callable[[Job], Sequence[Wanted]],
        slots: int,
        not_before: Mapping[str, float] = {},
    ) -> None:
        self.expected, self.slots, self._not_before = expected, slots, not_before
        self._lists: dict[str, float] = {}
        jobs = [self._as_one_job(job, definitions) if job.spec.unlisted else job for job in definitions.jobs]
        self.plan = plan = Plan(definitions._replace(jobs=jobs), ())
        self.turns: list[Turn] = []
        self.length = 0.0  # so far
        self._needs_of, ranking = needs_of, Ranking(plan, expected, needs_of)
        # These are for here, and for Slurm.
        self._queues = [Queue(ranking, self._is_ready, needs_of, is_one) for is_one in (slots == 1, False)]
        self._free = [slots, definitions.settings.slurm_queue]
        self._events: list[tuple[float, int]] = []  # a job ends, or its file comes
        self._play()

    def _play(self) -> None:
        while True:
            stage = self.turns[-1].stage + 1 if self.turns else 1
            skips = self._take_changes(stage)
            for is_on_slurm, queue in enumerate(self._queues):
                while admitted := queue.next(self._free[is_on_slurm], 1 if is_on_slurm else self.slots):
                    self._start(admitted[0], stage)
            if skips:
                self.plan.update(skips)
                continue
            if not self._events:
                return
            self.length = self._events[0][0]
            while self._events and self._events[0][0] == self.length:
                self._happen(heappop(self._events)[1])

    def _take_changes(self, stage: int) -> list[str]:
        """Returns the markers of the jobs to skip."""
        plan, skips = self.plan, []
        for at in sorted(plan.take_changes()):
            job = plan.jobs[at]
            if plan.states[at] == State.TO_SKIP:
                self.turns.append(Turn(job, stage, self.length, 0, Reasons(plan).of(at)))
                skips.append(marker_name(job.name, SKIP))
            elif plan.states[at] == State.READY and job.name in self._not_before:
                heappush(self._events, (max(self._not_before[job.name], self.length), at))
            elif plan.states[at] == State.READY:
                self._queues[self._is_on_slurm(job)].add(job)
        return skips

    def _start(self, job: Job, stage: int) -> None:
        seconds = self._lists[job.name] if job.spec.unlisted else self.expected.of(job)
        self.turns.append(Turn(job, stage, self.length, seconds))
        self._take_slots(job, 1)
        if needs := self._needs_of(job):
            self._queues[not self._is_on_slurm(job)].places.reserve(job.name, needs)
        self.plan.update([marker_name(job.name, START)])
        heappush(self._events, (self.length + seconds, self.plan.position[job.name]))

    def _happen(self, at: int) -> None:
        job = self.plan.jobs[at]
        if self.plan.states[at] != State.RUNNING:
            self._queues[self._is_on_slurm(job)].add(job)
            return
        self._take_slots(job, -1)
        for queue in self._queues:
            queue.places.release(job.name)
        self.plan.update([marker_name(job.name, END)])

    def _take_slots(self, job: Job, sign: int) -> None:
        is_on_slurm = self._is_on_slurm(job)
        self._free[is_on_slurm] -= sign * (1 if is_on_slurm else job.spec.weight)

    def _as_one_job(self, job: Job, definitions: Definitions) -> Job:
        """A list that is not yet made stands for the items that it had last, side by side as far as they can be."""
        spec, items = definitions.recipes[job.table].spec, self.expected.of_items(job)
        room = definitions.settings.slurm_queue if spec.slurm is not None else max(self.slots // spec.weight, 1)
        width = min(len(items), room, places_for(spec, definitions.settings.capacity) or room)
        self._lists[job.name] = max(*items, sum(items) / width)
        return job._replace(spec=job.spec._replace(weight=width * spec.weight, slurm=spec.slurm))

    def _is_ready(self, job: Job) -> bool:
        return self.plan.state_of(job.name) == State.READY

    @staticmethod
    def _is_on_slurm(job: Job) -> bool:
        return job.spec.slurm is not None
