"""Which jobs `resume` and `rerun` run again."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from vsls.pure.plan import END, FAIL, LOST, SETTLED, SKIP, START, Plan, State


def jobs_to_rerun(plan: Plan, named: Iterable[int], alone: bool) -> set[int]:
    chosen = set(plan.members(named))
    if not alone:
        chosen |= {at for at in _below(plan, chosen) if not _skipped_by_hand(plan, at)}
    return chosen | _cleanups_to_repeat(plan)


def jobs_to_resume(plan: Plan) -> set[int]:
    """Failed jobs and their descendants. What the user settled by hand stays, and so do lost jobs."""
    failed = {
        at
        for at, state in enumerate(plan.states)
        if state == State.FAILED or (state == State.LOST and plan.jobs[at].spec.rerun_lost)
    }
    below = _below(plan, failed, lambda at: not _done_by_hand(plan, at))
    kept = {at for at in below if _skipped_by_hand(plan, at) or plan.states[at] == State.LOST}
    return failed | (below - kept) | _cleanups_to_repeat(plan)


def with_undone(plan: Plan, chosen: set[int]) -> set[int]:
    """Add each pair of an `undoes` job and what it undid, if a chosen job is that one or lies between the two."""
    chosen = set(chosen)
    pairs = {at: job.undoes for at, job in enumerate(plan.jobs) if job.undoes is not None and plan.has_acted(at)}
    while needed := [at for at, undone in pairs.items() if not chosen.isdisjoint(_between(plan, undone, at))]:
        for at in needed:
            chosen.update(plan.members([at, pairs.pop(at)]))
    return chosen


def _cleanups_to_repeat(plan: Plan) -> set[int]:
    """The `always`, `failure` and `undoes` jobs that were settled without jobs that are now going to start."""
    unstarted = {at for at, state in enumerate(plan.states) if state not in SETTLED and state != State.RUNNING}
    cleanups = {
        at
        for at in _below(plan, unstarted, lambda at: not _done_by_hand(plan, at))
        if _is_conditional(plan, at) and plan.states[at] != State.LOST and not _skipped_by_hand(plan, at)
    }
    return (cleanups | with_undone(plan, unstarted)) - unstarted


def _below(plan: Plan, tops: Iterable[int], passable: Callable[[int], bool] = lambda at: True) -> set[int]:
    found: set[int] = set()
    frontier = list(tops)
    while frontier:
        for child in plan.children[frontier.pop()]:
            if child not in found and passable(child):
                found.add(child)
                frontier.append(child)
    return {at for at in found if plan.jobs[at].table}


def _between(plan: Plan, top: int, bottom: int) -> set[int]:
    tops = set(plan.members([top]))
    first = min(tops)
    above: set[int] = set()
    frontier = [bottom]
    while frontier:
        new = {parent for parent in plan.jobs[frontier.pop()].parents if parent > first} - above
        above |= new
        frontier += new
    reached = set(tops)
    for at in sorted(above):
        if not reached.isdisjoint(plan.jobs[at].parents):
            reached.add(at)
    return reached


def _is_conditional(plan: Plan, at: int) -> bool:
    return plan.jobs[at].spec.when != "success" or at in plan.rescues


def _done_by_hand(plan: Plan, at: int) -> bool:
    marks = plan.marks.get(plan.jobs[at].name, 0)
    return bool(marks & END) and marks & (START | FAIL | LOST) != START


def _skipped_by_hand(plan: Plan, at: int) -> bool:
    job = plan.jobs[at]
    marks = plan.marks.get(job.name, 0)
    if marks & (END | SKIP) != SKIP:
        return False
    by_only_if = marks & (START | FAIL | LOST) == START
    by_plan = not marks & START and (at in plan.rescues or job.undoes is not None)
    return not by_only_if and not by_plan
