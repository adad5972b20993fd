"""The rule for one job: from its markers and what its parents pass down, to its state.

The master, `status`, `start -n` and the report all use it, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol

from vsls.model import Job
from vsls.plan.marks import END, FAIL, HOLD, KILL, LOST, MASTER, OUTCOME, QUEUED, SKIP, START, is_running

# What a job passes down to its children, about itself and everything upstream.
PENDING = 1  # something may still run
FAILURE = 2  # something failed
RESCUE_FAILURE = 4  # a job that runs only after a failure has failed too
UNRUN = 8  # something was kept from starting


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
    TO_RECALL = "to recall"  # from a batch system's queue
    BUNDLE = "bundle"  # no job, but a node that stands for several, such as all items of an `each`


OUTCOME_MARKERS = {State.DONE: END, State.SKIPPED: SKIP, State.FAILED: FAIL, State.LOST: LOST}
FAILURES = (State.FAILED, State.LOST)
YET_TO_START = (State.WAITING, State.READY, State.HELD, State.QUEUED)
SETTLED = frozenset({*OUTCOME_MARKERS, State.BLOCKED, State.STOPPED, State.BUNDLE})


class Facts(Protocol):
    """What the rule needs to know of the run. `Plan` keeps it up to date."""

    marks: dict[str, int]
    requested: Collection[str]  # these wait to be run again
    left_out: set[str]  # by --only or --skip

    def is_stopped(self, job: Job, upstream: int) -> bool:
        """By a cancel, or because `end_after` is reached."""

    def has_to_undo(self, job: Job) -> bool:
        """Whether the job that this one `undoes` has started."""

    def marks_of_table(self, job: Job) -> int:
        """What was touched for a job whose items were not yet known goes for them all."""

    def unmatched_parent(self, job: Job) -> str: ...

    def leaves_it_to_items(self, job: Job) -> bool: ...


def decide(job: Job, upstream: int, is_rescue: bool, facts: Facts) -> tuple[str, int]:
    """A job's state, and what it passes down. A rescue is a job that runs only after a failure."""
    marks = facts.marks.get(job.name, 0)
    if is_running(marks):
        return State.RUNNING, upstream | PENDING
    if job.name in facts.requested or job.table in facts.requested:
        return State.WAITING, upstream | PENDING
    if marks & END:
        # A touched `_end` frees the children at once. After a real run they still wait if a job above is run again.
        return State.DONE, upstream if marks & START else 0
    if marks & SKIP:
        return State.SKIPPED, upstream
    if marks & OUTCOME:
        return State.FAILED if marks & FAIL else State.LOST, upstream | FAILURE | RESCUE_FAILURE * is_rescue
    state = _decide_unstarted(job, upstream, is_rescue, facts)
    if marks & QUEUED:
        state = State.QUEUED if state == State.READY else State.TO_RECALL
    if state == State.STOPPED:
        return state, upstream | UNRUN
    return state, upstream if state in SETTLED else upstream | PENDING


def _decide_unstarted(job: Job, upstream: int, is_rescue: bool, facts: Facts) -> str:
    table_marks = 0 if job.item is None else facts.marks_of_table(job)
    if job.name in facts.left_out or table_marks & (END | SKIP):
        return State.TO_SKIP
    if job.spec.when == "success" and upstream & (RESCUE_FAILURE if is_rescue else FAILURE):
        return State.BLOCKED
    if job.spec.when != "always" and facts.is_stopped(job, upstream):
        return State.STOPPED
    if upstream & PENDING:
        return State.HELD if hold_on(job, facts.marks) else State.WAITING
    is_needless = (is_rescue and not upstream & FAILURE) or (job.undoes is not None and not facts.has_to_undo(job))
    if is_needless and not facts.leaves_it_to_items(job):
        return State.TO_SKIP
    if (facts.marks.get(job.name, 0) | table_marks) & KILL or (job.undoes is None and facts.unmatched_parent(job)):
        return State.TO_FAIL
    if facts.marks.get(MASTER, 0) & HOLD or hold_on(job, facts.marks):
        return State.HELD
    return State.READY


def hold_on(job: Job, marks: Mapping[str, int]) -> str:
    """The name that a job is held by: its own, or that of its `each` table."""
    if marks.get(job.name, 0) & HOLD:
        return job.name
    return job.table if marks.get(job.table, 0) & HOLD else ""
