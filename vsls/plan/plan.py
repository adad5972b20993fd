"""Each job's state, by the rule in rule.py. A change of markers is applied only to the jobs that it reaches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush

from vsls.model import Definitions, Job
from vsls.plan.marks import CANCEL, END, FAIL, KILL, LOST, MASTER, SKIP, START, job_and_kind, marks_of
from vsls.plan.rule import FAILURE, PENDING, RESCUE_FAILURE, SETTLED, UNRUN, State, decide

# Passed down by a job, or a bundle with a job, that may have done something that needs undoing. It goes no further.
_ACTED = 16


class Plan:
    def __init__(self, definitions: Definitions, markers: Iterable[str], requested: Collection[str] = ()) -> None:
        """`requested` names the jobs that wait to be run again."""
        self.definitions = definitions
        self.jobs = jobs = definitions.jobs
        self.position = {job.name: at for at, job in enumerate(jobs)}
        self.marks = marks_of(markers)
        self.requested = requested
        self.children: list[list[int]] = [[] for _ in jobs]
        # Jobs that run only after a failure: `when = "failure"`, and those that depend on such jobs alone.
        self.rescues: set[int] = set()
        for at, job in enumerate(jobs):
            for parent in job.parents:
                self.children[parent].append(at)
            when = job.spec.when
            if when == "failure" or (when == "success" and job.parents and self.rescues.issuperset(job.parents)):
                self.rescues.add(at)
        self.states = [State.BUNDLE] * len(jobs)
        self._changes: dict[int, str] = {}
        # The jobs in three states, by name.
        self.running: dict[str, Job] = {}
        self.queued: dict[str, Job] = {}
        self.to_recall: dict[str, Job] = {}
        self._listed = {State.RUNNING: self.running, State.QUEUED: self.queued, State.TO_RECALL: self.to_recall}
        self.unsettled = 0
        self.stopping = False
        self.left_out = frozenset(definitions.left_out)
        self._asked_again = frozenset(definitions.asked_again)
        self._owed = frozenset(definitions.owed)
        self._passes = [0] * len(jobs)
        self._parents_passing = {flag: [0] * len(jobs) for flag in (PENDING, FAILURE, RESCUE_FAILURE, UNRUN)}
        self._undone = set(self.members({job.undoes for job in jobs if job.undoes is not None}))
        if self._undone:
            self._parents_passing[_ACTED] = [0] * len(jobs)
        self._ends = frozenset(definitions.end_after)
        self._up_to_ends = set(self._ends)
        for at in reversed(range(len(jobs) if self._ends else 0)):
            self._up_to_ends.update(jobs[at].parents if at in self._up_to_ends else ())
        self._open_ends = 0
        self._decide_all()

    @property
    def cancelled(self) -> bool:
        return bool(self.marks.get(MASTER, 0) & (CANCEL | KILL | END))

    @property
    def _stops_anyway(self) -> bool:
        return self.cancelled or self.definitions.only_asked

    def update(self, added: Iterable[str], removed: Iterable[str] = ()) -> None:
        marks, everything = self.marks, False
        changed: list[int] = []
        for markers, present in ((removed, False), (added, True)):
            for marker in markers:
                name, kind = job_and_kind(marker)
                if kind:
                    before = marks.get(name, 0)
                    marks[name] = before | kind if present else before & ~kind
                    if (at := self.position.get(name)) is not None:
                        changed += (at,) if self.jobs[at].table else self.jobs[at].parents
                    everything |= name == MASTER
        by_ends = self._ends and not self._stops_anyway
        if everything or (by_ends and self.stopping and not self._up_to_ends.isdisjoint(changed)):
            self._decide_all()
            return
        self._pass_down(changed)
        if by_ends and not self.stopping and not self._open_ends:
            self._decide_all()

    def request(self, names: Collection[str]) -> None:
        self.requested = names
        self._decide_all()

    def take_changes(self) -> dict[int, str]:
        """The jobs whose state has changed since the last call, each with its former state."""
        changes, self._changes = self._changes, {}
        return {at: former for at, former in changes.items() if self.states[at] != former}

    def state_of(self, name: str) -> str:
        """Empty if the run has no such job."""
        at = self.position.get(name)
        return "" if at is None else self.states[at]

    def is_stopped(self, job: Job, upstream: int) -> bool:
        """Whether the run starts nothing more, and makes no exception for this job."""
        return self.stopping and (self.cancelled or bool(upstream & UNRUN) or job.name not in self._asked_again)

    def pending_parents(self, at: int) -> int:
        return self._parents_passing[PENDING][at]

    def upstream(self, at: int) -> int:
        passing = self._parents_passing
        return (
            (passing[PENDING][at] and PENDING)
            | (passing[FAILURE][at] and FAILURE)
            | (passing[RESCUE_FAILURE][at] and RESCUE_FAILURE)
            | (passing[UNRUN][at] and UNRUN)
        )

    def passes(self, at: int) -> int:
        return self._passes[at]

    def has_acted(self, at: int) -> bool:
        """Whether the job's step may have done something that needs undoing."""
        marks = self.marks.get(self.jobs[at].name, 0)
        return bool(marks & (END | LOST)) or marks & (START | SKIP) == START or marks & (START | FAIL) == START | FAIL

    def has_to_undo(self, job: Job) -> bool:
        return job.name in self._owed or (job.undoes is not None and bool(self._passes[job.undoes] & _ACTED))

    def members(self, nodes: Iterable[int]) -> Iterator[int]:
        """The jobs that these nodes stand for."""
        for at in nodes:
            if self.jobs[at].table:
                yield at
            else:
                yield from self.members(self.jobs[at].parents)

    def named(self, *states: str) -> list[str]:
        return [job.name for job, state in zip(self.jobs, self.states) if state in states]

    def _decide_all(self) -> None:
        # Whether `end_after` is reached shows only once all jobs are decided as if it were not.
        for stopping in (self._stops_anyway, True):
            self.stopping = stopping
            for at in range(len(self.jobs)):
                self._settle(at)
            if stopping or self._open_ends or not self._ends:
                return

    def _pass_down(self, changed: list[int]) -> None:
        # In graph order, so that a job is decided once, after all its parents.
        heapify(changed)
        last = -1
        while changed:
            at = heappop(changed)
            if at != last and self._settle(at):
                for child in self.children[at]:
                    heappush(changed, child)
            last = at

    def _settle(self, at: int) -> bool:
        """Record a job's state. True if what it passes down has changed."""
        job, upstream = self.jobs[at], self.upstream(at)
        if job.table:
            state, passes = decide(job, upstream, at in self.rescues, self)
        else:
            state = State.BUNDLE
            passes = upstream | (_ACTED if self._undone and self._parents_passing[_ACTED][at] else 0)
        if at in self._undone and self.has_acted(at):
            passes |= _ACTED
        former = self.states[at]
        if state != former:
            self.states[at] = state
            self.unsettled += (former in SETTLED) - (state in SETTLED)
            self._changes.setdefault(at, former)
            if former in self._listed:
                del self._listed[former][job.name]
            if state in self._listed:
                self._listed[state][job.name] = job
        passed = self._passes[at]
        if passes == passed:
            return False
        self._passes[at] = passes
        if at in self._ends:
            self._open_ends += bool(passes & ~(UNRUN | _ACTED)) - bool(passed & ~(UNRUN | _ACTED))
        for flag, counts in self._parents_passing.items():
            if (passes ^ passed) & flag:
                step = 1 if passes & flag else -1
                for child in self.children[at]:
                    counts[child] += step
        return True
