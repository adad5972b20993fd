"""Which ready job goes first: one that cleans up, then the longest path to the run's end, then the first written.

A job's path is its expected duration and the longest path below it. Jobs that share a lock count as following one
another in written order, so that is also the order of their paths.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from vsls.model import Job
from vsls.plan.expected import Expected
from vsls.plan.places import Rank, Wanted
from vsls.plan.plan import Plan

CLEANS_UP, SAVED_FOR, ORDINARY = range(3)  # a rank's first part


class Ranking:
    def __init__(self, plan: Plan, expected: Expected, needs_of: Callable[[Job], Sequence[Wanted]]) -> None:
        self.plan, self._expected, self._needs_of = plan, expected, needs_of
        written = plan.definitions.jobs
        self._paths = [0] * len(written)  # in milliseconds
        self._below: dict[str, int] = {}  # for each table whose items are not yet ranked
        self._measure(written, range(len(written)), passes_up=True)

    def of(self, at: int, is_one_at_a_time: bool = False) -> Rank:
        """The lowest goes first. Items that were found during the run stand where their table is written."""
        job = self.plan.jobs[at]
        is_found = at >= len(self.plan.definitions.jobs)
        if is_found and job.table in self._below:
            self._measure_items(job.table)
        kind = CLEANS_UP if job.spec.when != "success" or at in self.plan.rescues else ORDINARY
        return kind, 0 if is_one_at_a_time else -self._paths[at], self.plan.position[job.table] if is_found else at, at

    def _measure(self, jobs: Sequence[Job], positions: Sequence[int], passes_up: bool) -> None:
        """Until its turn, each one's entry in `_paths` is the longest path below it."""
        paths, plan, queued = self._paths, self.plan, self._queued_behind(jobs, positions)
        next_holder: dict[tuple[str, bool], int] = {}
        for at in reversed(positions):
            job, own, is_rescue = jobs[at], 0, at in plan.rescues  # those don't run on most nights
            if job.spec.unlisted:
                self._below[job.table] = paths[at]
                job = job._replace(spec=plan.definitions.recipes[job.table].spec, item="")
                own = _rounded(self._span_of_list(job))
            elif job.table:
                own = _rounded(self._expected.of(job)) + queued.get(at, 0)
            has_lock = job.spec.lock or job.spec.flock or job.spec.parallel == 1
            locks = [(need.folder, is_rescue) for need in self._needs_of(job) if need.places == 1] if has_lock else ()
            for lock in locks:
                paths[at] = max(paths[at], next_holder.get(lock, 0))
            paths[at] = path = paths[at] + (0 if job.name in plan.left_out else own)
            for lock in locks:
                next_holder[lock] = path
            for parent in job.parents if passes_up and not is_rescue else ():
                if paths[parent] < path:
                    paths[parent] = path

    def _measure_items(self, table: str) -> None:
        """No other job's rank changes, so the cost grows with the list and not with the run."""
        plan, below = self.plan, self._below.pop(table)
        items = plan.graph.items(table)
        self._paths += [0] * (len(plan.jobs) - len(self._paths))
        is_in_line = self._places_shared(plan.jobs[items[0]], plan.jobs[items[-1]]) == 1
        for at in items:
            self._paths[at] = self._paths[plan.position[table]] if is_in_line else below
        if not is_in_line:
            self._measure(plan.jobs, items, passes_up=False)

    def _span_of_list(self, job: Job) -> float:
        items, places = self._expected.of_items(job), self._places_shared(job, job._replace(name="-", item="-"))
        return max(max(items), sum(items) / places if places else 0)

    def _queued_behind(self, jobs: Sequence[Job], positions: Sequence[int]) -> dict[int, int]:
        """Where items share a few places, each one's path includes its share of those that go after it."""
        tables: dict[str, list[int]] = defaultdict(list)
        for at in positions:
            if jobs[at].item is not None and (jobs[at].spec.parallel or jobs[at].spec.lock):
                tables[jobs[at].table].append(at)
        queued = {}
        for items in (items for items in tables.values() if len(items) > 1):
            work, places = 0, self._places_shared(jobs[items[0]], jobs[items[-1]])
            durations = ((_rounded(self._expected.of(jobs[at])), -at) for at in items)
            for duration, negated in sorted(durations) if places > 1 else ():
                queued[-negated], work = work // places, work + duration
        return queued

    def _places_shared(self, one: Job, other: Job) -> int:
        """How many of a table's items can run at once, judging by two of them; 0 for any number."""
        shared = set(self._needs_of(one)).intersection(self._needs_of(other))
        return min(filter(None, [one.spec.parallel, *(need.places for need in shared)]), default=0)


def _rounded(seconds: float) -> int:
    """To 50 ms, so that noise does not shuffle jobs that are alike."""
    return round(seconds * 20) * 50 or int(seconds > 0)
