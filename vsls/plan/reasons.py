"""A job's state as users name it, and why the plan put it there."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from vsls.plan.marks import END, HOLD, MASTER, SKIP, marker_name
from vsls.plan.plan import Plan
from vsls.plan.rule import FAILURE, FAILURES, PENDING, RESCUE_FAILURE, SETTLED, State, hold_on
from vsls.text import quoted, some_of

NOT_YET_KNOWN = "items not yet known"
PUBLIC_STATES = {
    State.READY: State.WAITING,
    State.STOPPED: State.BLOCKED,
    State.TO_SKIP: State.SKIPPED,
    State.TO_FAIL: State.WAITING,
    State.TO_RECALL: State.QUEUED,
}


def public_state(state: str) -> str:
    return PUBLIC_STATES.get(state, state)


class Reasons:
    """Remembers what it found, so that explaining every job of a plan takes linear time."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._causes: dict[tuple[int, int], int] = {}

    def of(self, at: int) -> str:
        plan = self._plan
        job, state = plan.jobs[at], plan.states[at]
        if state == State.WAITING:
            return "waiting to be run again" if job.name in plan.requested else self._waiting_for(at)
        if state == State.HELD:
            return f"held by {marker_name(hold_on(job, plan.marks) or MASTER, HOLD)}"
        if state == State.BLOCKED:
            cause = self.blocker_of(at)
            return f"{plan.jobs[cause].name} {'was lost' if plan.states[cause] == State.LOST else 'failed'}"
        if state == State.STOPPED:
            return (
                "the run was cancelled"
                if plan.cancelled or plan.definitions.only_asked
                else "the run reached end_after"
            )
        if state == State.TO_SKIP:
            if job.name in plan.left_out:
                return "left out by --only or --skip"
            if job.item is not None and plan.marks_of_table(job) & (END | SKIP):
                return f"{job.table} was marked by hand"
            return "nothing upstream failed" if job.undoes is None else f"{plan.jobs[job.undoes].name} did not start"
        if state == State.TO_FAIL and (name := plan.unmatched_parent(job)):
            return f"it is to run after {quoted(name)}, but the list has no such item"
        return {State.TO_FAIL: "killed before it started", State.TO_RECALL: "leaving Slurm's queue"}.get(state, "")

    def blocker_of(self, at: int) -> int:
        return self._cause(at, RESCUE_FAILURE if at in self._plan.rescues else FAILURE)

    def _waiting_for(self, at: int) -> str:
        plan = self._plan
        pending = [parent for parent in self._parents(at) if plan.passes(parent) & PENDING]
        shown = []
        for parent in islice(pending, 3):
            cause = self._cause(parent, PENDING) if plan.states[parent] in SETTLED - {State.BUNDLE} else parent
            state = public_state(plan.states[cause])
            shown.append(plan.jobs[cause].name + ("" if state in (State.WAITING, State.BUNDLE) else f" ({state})"))
        return "waiting for " + some_of(shown, total=len(pending))

    def _parents(self, at: int) -> Sequence[int]:
        job = self._plan.jobs[at]
        is_waiting = job.spec.unlisted and self._plan.states[at] == State.WAITING
        return self._plan.before_list(job.name) if is_waiting else job.parents

    def _cause(self, at: int, flag: int) -> int:
        """The nearest job upstream from which `flag` stems."""
        plan, path = self._plan, []
        while (at, flag) not in self._causes:
            path.append(at)
            state = plan.states[at]
            if state not in SETTLED if flag == PENDING else state in FAILURES:
                break
            at = next(parent for parent in plan.jobs[at].parents if plan.passes(parent) & flag)
        cause = self._causes.get((at, flag), at)
        self._causes.update(((step, flag), cause) for step in path)
        return cause
