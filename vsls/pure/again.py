"""Which jobs `resume` and `rerun` run again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from vsls.errors import Busy
from vsls.model import Definitions
from vsls.pure.plan import END, FAIL, KILL, LOST, OUTCOME, SETTLED, START, Plan, State
from vsls.pure.reasons import Reasons

CANCELS = frozenset({"master_cancel", "master_kill", "master_end"})
CLEARED = ("end", "skip", "fail", "lost", "kill", "queued", "start")  # in this order


def choose(
    definitions: Definitions, markers: Collection[str], picked: Collection[int], alone: bool, kept: Collection[str]
) -> tuple[Definitions, set[int]]:
    """What the run is to do from now on, and the jobs to clear. With no job `picked`, this is `resume`.

    `kept` names the jobs that the user has skipped by hand.
    """
    markers = set(markers) - CANCELS
    plan = Plan(definitions._replace(only_asked=False), markers)
    first = set(picked) if picked else _failed(plan)
    chosen = set(first)
    if not alone:
        below = _below(plan, first, lambda at: bool(picked) or not _done_by_hand(plan, at))
        chosen |= {at for at in below if plan.jobs[at].name not in kept and (picked or plan.states[at] != State.LOST)}
    chosen = with_undone(plan, chosen)

    def asking_for(chosen: set[int]) -> Definitions:
        if not definitions.only_asked and not definitions.end_after:
            return definitions
        asked = (at for at in chosen if definitions.only_asked or at in first or plan.has_acted(at))
        return definitions._replace(
            asked_again=sorted({*definitions.asked_again, *(plan.jobs[at].name for at in asked)})
        )

    cleared = (f"{plan.jobs[at].name}_{kind}" for at in chosen for kind in CLEARED)
    after = Plan(asking_for(chosen), markers.difference(cleared))
    if picked and all(after.states[at] in (State.BLOCKED, State.STOPPED) for at in picked):
        why = Reasons(after).of(min(picked))
        raise Busy(f"{plan.jobs[min(picked)].name} can't run, as {why}; `vsls resume` goes on with the jobs before it")
    chosen |= {at for at in cleanups_after(after, unstarted(after) - chosen) if plan.jobs[at].name not in kept}
    return asking_for(chosen)._replace(owed=_owed(plan)), chosen


def unstarted(plan: Plan) -> set[int]:
    return {at for at, state in enumerate(plan.states) if state not in SETTLED and state != State.RUNNING}


def cleanups_after(plan: Plan, freed: set[int]) -> set[int]:
    """The `always`, `failure` and `undoes` jobs that were dealt with while these jobs looked unable to run."""
    cleanups = {
        at
        for at in _below(plan, freed, lambda at: not _done_by_hand(plan, at))
        if (plan.jobs[at].spec.when != "success" or at in plan.rescues) and plan.states[at] != State.LOST
    }
    return {
        at
        for at in cleanups | with_undone(plan, freed)
        if plan.marks.get(plan.jobs[at].name, 0) & (START | OUTCOME) and plan.jobs[at].name not in plan.left_out
    }


def with_undone(plan: Plan, chosen: set[int]) -> set[int]:
    """Add each pair of an `undoes` job and what it undid, if a chosen job is that one or lies between the two."""
    chosen = set(chosen)
    pairs = [
        (job.undoes, at)
        for at, job in enumerate(plan.jobs)
        if job.undoes is not None and plan.has_acted(at) and not _done_by_hand(plan, at)
    ]
    if not pairs:
        return chosen
    # A bit for each pair, passed down from its first job and up from its second.
    down, up = [0] * len(plan.jobs), [0] * len(plan.jobs)
    for bit, (undone, undo) in enumerate(pairs):
        for at in plan.members([undone]):
            down[at] |= 1 << bit
        for at in plan.jobs[undo].parents:
            up[at] |= 1 << bit
    for at, job in enumerate(plan.jobs):
        for parent in job.parents:
            down[at] = down[at] | down[parent] if down[at] else down[parent]
    for at in reversed(range(len(plan.jobs))):
        for parent in plan.jobs[at].parents:
            up[parent] = up[parent] | up[at] if up[parent] else up[at]
    new = set(chosen)
    while new:
        needed = 0
        for at in new:
            needed |= down[at] & up[at]
        new = {at for bit, pair in enumerate(pairs) if needed >> bit & 1 for at in plan.members(pair)} - chosen
        chosen |= new
    return chosen


def _failed(plan: Plan) -> set[int]:
    """Lost jobs are the user's to judge. A kill that has not struck yet was meant for the run's first try."""
    return {
        at
        for at, (job, state) in enumerate(zip(plan.jobs, plan.states))
        if state == State.FAILED
        or (state == State.LOST and job.spec.rerun_lost)
        or plan.marks.get(job.name, 0) & (KILL | START | OUTCOME) == KILL
    }


def _owed(plan: Plan) -> list[str]:
    """Clearing a job's markers must not make the plan forget that its work is still to be undone."""
    return [
        job.name
        for at, job in enumerate(plan.jobs)
        if job.undoes is not None and plan.states[at] != State.DONE and plan.has_to_undo(job)
    ]


def _below(plan: Plan, tops: Iterable[int], passable: Callable[[int], bool]) -> set[int]:
    found: set[int] = set()
    frontier = list(tops)
    while frontier:
        for child in plan.children[frontier.pop()]:
            if child not in found and passable(child):
                found.add(child)
                frontier.append(child)
    return {at for at in found if plan.jobs[at].table}


def _done_by_hand(plan: Plan, at: int) -> bool:
    marks = plan.marks.get(plan.jobs[at].name, 0)
    return bool(marks & END) and marks & (START | FAIL | LOST) != START
