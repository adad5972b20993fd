"""The one decision: from definitions and marker names to each job's state.

`Plan._decide` is the whole rule. The master, `status`, `start -n` and the report all ask it, so they
cannot disagree. A change of markers is applied only to the jobs it reaches.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush

from vsls.model import Definitions, Job

# The markers of one job, as bits.
START, END, SKIP, FAIL, LOST, QUEUED, HOLD, KILL, CANCEL = (1 << bit for bit in range(9))
KINDS = {
    "start": START,
    "end": END,
    "skip": SKIP,
    "fail": FAIL,
    "lost": LOST,
    "queued": QUEUED,
    "hold": HOLD,
    "kill": KILL,
    "cancel": CANCEL,
}
OUTCOME = END | SKIP | FAIL | LOST

# What a job passes down to its children, about itself and everything upstream.
PENDING = 1  # something may still run
FAILURE = 2  # something failed
RESCUE_FAILURE = 4  # a job that runs only after a failure has failed too
UNRUN = 8  # something was kept from starting
ACTED = 16  # this job, or one of this bundle, may have done something that needs undoing; it goes no further


class State:
    WAITING = "waiting"
    READY = "ready"
    HELD = "held"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    LOST = "lost"
    BLOCKED = "blocked"
    STOPPED = "stopped"  # not started, and the run starts nothing more
    # In these three the master has a marker to publish or remove.
    TO_SKIP = "to skip"
    TO_FAIL = "to fail"
    TO_RECALL = "to recall"
    BUNDLE = "bundle"


OUTCOME_MARKERS = {State.DONE: "end", State.SKIPPED: "skip", State.FAILED: "fail", State.LOST: "lost"}
FAILURES = (State.FAILED, State.LOST)
YET_TO_START = (State.WAITING, State.READY, State.HELD, State.QUEUED)
SETTLED = frozenset({State.DONE, State.SKIPPED, *FAILURES, State.BLOCKED, State.STOPPED, State.BUNDLE})


def marks_of(markers: Iterable[str]) -> dict[str, int]:
    marks: dict[str, int] = {}
    for marker in markers:
        name, _, kind = marker.rpartition("_")
        if name and kind in KINDS:
            marks[name] = marks.get(name, 0) | KINDS[kind]
    return marks


def is_running(marks: int) -> bool:
    return marks & (START | OUTCOME) == START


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
        self.changes: dict[int, str] = {}  # each changed job's former state, for the caller to drain
        self.unsettled = 0
        self.stopping = False
        self.left_out = frozenset(definitions.left_out)
        self._asked_again = frozenset(definitions.asked_again)
        self._owed = frozenset(definitions.owed)
        self._passes = [0] * len(jobs)
        self._parents_passing = {flag: [0] * len(jobs) for flag in (PENDING, FAILURE, RESCUE_FAILURE, UNRUN)}
        self._undone = set(self.members({job.undoes for job in jobs if job.undoes is not None}))
        if self._undone:
            self._parents_passing[ACTED] = [0] * len(jobs)
        self._ends = frozenset(definitions.end_after)
        self._up_to_ends = set(self._ends)
        for at in reversed(range(len(jobs) if self._ends else 0)):
            self._up_to_ends.update(jobs[at].parents if at in self._up_to_ends else ())
        self._open_ends = 0
        self._decide_all()

    @property
    def cancelled(self) -> bool:
        return bool(self.marks.get("master", 0) & (CANCEL | KILL | END))

    @property
    def _stops_anyway(self) -> bool:
        return self.cancelled or self.definitions.only_asked

    def update(self, added: Iterable[str], removed: Iterable[str] = ()) -> None:
        marks, everything = self.marks, False
        changed: list[int] = []
        for markers, present in ((removed, False), (added, True)):
            for marker in markers:
                name, _, kind = marker.rpartition("_")
                if kind in KINDS:
                    before = marks.get(name, 0)
                    marks[name] = before | KINDS[kind] if present else before & ~KINDS[kind]
                    if (at := self.position.get(name)) is not None:
                        changed += (at,) if self.jobs[at].table else self.jobs[at].parents
                    everything |= name == "master"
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

    def _decide(self, at: int) -> tuple[str, int]:
        """A job's state, and what it passes down."""
        job = self.jobs[at]
        upstream = self.upstream(at)
        if not job.table:
            return State.BUNDLE, upstream | (ACTED if self._undone and self._parents_passing[ACTED][at] else 0)
        marks = self.marks.get(job.name, 0)
        if marks & (START | OUTCOME) == START:
            return State.RUNNING, upstream | PENDING
        if job.name in self.requested:
            return State.WAITING, upstream | PENDING
        if marks & END:
            # Done by hand frees the children at once. A job that ran still relays a rerun above it.
            return State.DONE, upstream if marks & START else 0
        if marks & SKIP:
            return State.SKIPPED, upstream
        if marks & OUTCOME:
            failure = FAILURE | RESCUE_FAILURE if at in self.rescues else FAILURE
            return State.FAILED if marks & FAIL else State.LOST, upstream | failure
        state = self._decide_unstarted(at, job, marks, upstream)
        if marks & QUEUED:
            state = State.QUEUED if state == State.READY else State.TO_RECALL
        if state == State.STOPPED:
            return state, upstream | UNRUN
        return state, upstream if state in SETTLED else upstream | PENDING

    def _decide_unstarted(self, at: int, job: Job, marks: int, upstream: int) -> str:
        when = job.spec.when
        if job.name in self.left_out:
            return State.TO_SKIP
        if when == "success" and upstream & (RESCUE_FAILURE if at in self.rescues else FAILURE):
            return State.BLOCKED
        if (
            self.stopping
            and when != "always"
            and (self.cancelled or upstream & UNRUN or job.name not in self._asked_again)
        ):
            return State.STOPPED
        if upstream & PENDING:
            return State.HELD if self.hold_on(job) else State.WAITING
        if at in self.rescues and not upstream & FAILURE:
            return State.TO_SKIP
        if job.undoes is not None and not self.has_to_undo(job):
            return State.TO_SKIP
        if marks & KILL:
            return State.TO_FAIL
        if self.marks.get("master", 0) & HOLD or self.hold_on(job):
            return State.HELD
        return State.READY

    def hold_on(self, job: Job) -> str:
        """The name that a job is held by: its own, or that of its `each` table."""
        if self.marks.get(job.name, 0) & HOLD:
            return job.name
        return job.table if self.marks.get(job.table, 0) & HOLD else ""

    def freed_by(self, parent: int) -> int | None:
        """A child that is sure to be ready the moment this job has succeeded, unless a marker comes between."""
        if len(self.children[parent]) != 1:
            return None
        at = self.children[parent][0]
        job = self.jobs[at]
        is_ordinary = job.spec.when == "success" and at not in self.rescues and job.name not in self.requested
        is_next = self.states[at] == State.WAITING and self._parents_passing[PENDING][at] == 1
        return at if is_ordinary and is_next and not self.marks.get(job.name) else None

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
        return job.name in self._owed or (job.undoes is not None and bool(self._passes[job.undoes] & ACTED))

    def is_killed(self, job: Job) -> bool:
        """Whether a kill surely applies. Of an `always` job, only its wrapper knows if `master_kill` came later."""
        by_master = self.marks.get("master", 0) if job.spec.when != "always" else 0
        return bool((self.marks.get(job.name, 0) | by_master) & KILL)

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
        state, passes = self._decide(at)
        if at in self._undone and self.has_acted(at):
            passes |= ACTED
        former = self.states[at]
        if state != former:
            self.states[at] = state
            self.unsettled += (former in SETTLED) - (state in SETTLED)
            self.changes.setdefault(at, former)
        passed = self._passes[at]
        if passes == passed:
            return False
        self._passes[at] = passes
        if at in self._ends:
            self._open_ends += bool(passes & ~(UNRUN | ACTED)) - bool(passed & ~(UNRUN | ACTED))
        for flag, counts in self._parents_passing.items():
            if (passes ^ passed) & flag:
                step = 1 if passes & flag else -1
                for child in self.children[at]:
                    counts[child] += step
        return True
