"""Ready jobs in their order, let out as slots and locks allow. Runs and forecasts share it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Generic

from vsls.model import Job
from vsls.plan.order import SAVED_FOR, Ranking
from vsls.plan.places import N, Places, Rank


class Queue(Generic[N]):
    def __init__(
        self,
        ranking: Ranking,
        is_ready: Callable[[Job], bool],
        needs_of: Callable[[Job], Sequence[N] | None],
        is_one_at_a_time: bool,
    ) -> None:
        """`needs_of` is asked when a job's turn has come, and gives None for one that is not to go after all."""
        self._ranking, self._plan, self._is_one_at_a_time = ranking, ranking.plan, is_one_at_a_time
        self._is_ready, self._needs_of = is_ready, needs_of
        self._heap: list[Rank] = []  # of jobs that were ready when they came in
        self._saving_for: set[int] = set()
        self.places: Places[N] = Places()

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, job: Job) -> None:
        if job.name in self._plan.position:
            heappush(self._heap, self._rank_of(job))

    def first(self) -> Job | None:
        while True:
            for rank in self.places.wake() if self.places.freed else ():
                heappush(self._heap, rank)
            if not self._heap:
                return None
            if self._is_ready(job := self._plan.jobs[self._heap[0][-1]]):
                return job
            self.pop()

    def would_be_first(self, job: Job) -> bool:
        return not self.first() or (job.name in self._plan.position and self._rank_of(job) < self._heap[0])

    def pop(self) -> Rank:
        rank = heappop(self._heap)
        self._saving_for.discard(rank[-1])
        self.places.pass_on(rank[-1])
        return rank

    def next(self, free: int, slots: int) -> tuple[Job, Sequence[tuple[N, int]]] | None:
        """A job that can go now, with the places that count as its own from here on.

        Once a heavy job is first, the slots are saved up for it: only a job that cleans up can still pass it.
        """
        while job := self.first():
            weight = min(job.spec.weight, slots)
            if weight > free and (weight == 1 or self._heap[0][-1] in self._saving_for):
                break
            rank = self.pop()
            needs = self._needs_of(job)
            if needs is None or (needs and self.places.make_wait(self._rank_of(job), needs)):
                continue
            if weight <= free:
                return job, self.places.reserve(job.name, needs) if needs else ()
            self._saving_for.add(rank[-1])
            heappush(self._heap, (min(rank[0], SAVED_FOR), *rank[1:]))
        return None

    def _rank_of(self, job: Job) -> Rank:
        return self._ranking.of(self._plan.position[job.name], self._is_one_at_a_time)
