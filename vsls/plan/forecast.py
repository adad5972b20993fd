"""A run played through without running anything: every job succeeds and takes its expected time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from vsls.model import Definitions, Item, ItemList, Job
from vsls.plan.expected import Expected
from vsls.plan.marks import END, SKIP, START, marker_name
from vsls.plan.order import Ranking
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
    """Jobs on Slurm take no slot, and never wait there. `not_before` has times until which jobs wait anyway."""

    def __init__(
        self,
        definitions: Definitions,
        expected: Expected,
        needs_of: Callable[[Job], Sequence[Wanted]],
        slots: int,
        not_before: Mapping[str, float] = {},
    ) -> None:
        self.expected, self.slots, self._not_before = expected, slots, not_before
        self.definitions = definitions
        self.plan = plan = Plan(_with_last_lists(definitions, expected), ())
        self.turns: list[Turn] = []
        self.length = 0.0  # so far
        self._needs_of, ranking = needs_of, Ranking(plan, expected, needs_of)
        self._here = Queue(ranking, self._is_ready, needs_of, is_one_at_a_time=slots == 1)
        self._slurm = Queue(ranking, self._is_ready, needs_of, is_one_at_a_time=False)
        self._free = {self._here: slots, self._slurm: definitions.settings.slurm_queue}
        self._events: list[tuple[float, int]] = []  # a job ends, or its file comes
        self._play()

    def _play(self) -> None:
        while True:
            stage = self.turns[-1].stage + 1 if self.turns else 1
            skips = self._take_changes(stage)
            for queue, heaviest in ((self._here, self.slots), (self._slurm, 1)):
                while admitted := queue.next(self._free[queue], heaviest):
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
            elif self._is_ready(job) and job.name in self._not_before:
                heappush(self._events, (max(self._not_before[job.name], self.length), at))
            elif self._is_ready(job):
                self._queue_of(job).add(job)
        return skips

    def _start(self, job: Job, stage: int) -> None:
        seconds = self.expected.of(job)
        self.turns.append(Turn(job, stage, self.length, seconds))
        self._take_slots(job, 1)
        if needs := self._needs_of(job):
            for queue in self._free:
                queue.places.reserve(job.name, needs)
        self.plan.update([marker_name(job.name, START)])
        heappush(self._events, (self.length + seconds, self.plan.position[job.name]))

    def _happen(self, at: int) -> None:
        job = self.plan.jobs[at]
        if self.plan.states[at] != State.RUNNING:
            self._queue_of(job).add(job)
            return
        self._take_slots(job, -1)
        for queue in self._free:
            queue.places.release(job.name)
        self.plan.update([marker_name(job.name, END)])

    def _take_slots(self, job: Job, sign: int) -> None:
        queue = self._queue_of(job)
        self._free[queue] -= sign * (job.spec.weight if queue is self._here else 1)

    def _is_ready(self, job: Job) -> bool:
        """A job may name an item that the last list did not have, and the next will."""
        return self.plan.state_of(job.name) in (State.READY, State.TO_FAIL)

    def _queue_of(self, job: Job) -> Queue[Wanted]:
        return self._here if job.spec.slurm is None else self._slurm


def _with_last_lists(definitions: Definitions, expected: Expected) -> Definitions:
    """Each list that is not yet made has the items that it had last, each after the parents' items of its name."""
    recipes, lists = dict(definitions.recipes), dict(definitions.lists)
    names = {job.name for job in definitions.jobs} if recipes else set()
    for table, recipe in definitions.recipes.items():
        if table in expected.items and table not in lists:
            names.update(expected.items[table])
            items = sorted(name.partition(".")[2] for name in expected.items[table])
            links = [[f"{up}.{item}" if f"{up}.{item}" in names else up for up in recipe.by_item] for item in items]
            recipes[table] = recipe._replace(key="each_line", each={}, undoes="")
            lists[table] = ItemList(list(map(Item, items)), links if recipe.by_item else ())
    return definitions._replace(recipes=recipes, lists=lists)
