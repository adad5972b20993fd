"""Which jobs run again.

`resume` and `rerun` choose jobs from markers that may be a moment old, and only ask for them. The master clears them.
What keeps a run whole does not rest on that choice: `outdated` needs only the markers as they are now, and
no job starts while it finds anything.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from vsls.errors import Busy
from vsls.model import Definitions
from vsls.plan import renewal
from vsls.plan.by_hand import IsByHand, has_own_markers, is_done_by_hand, is_skipped_by_hand
from vsls.plan.marks import CANCELS, END, FAIL, KILL, LOST, OUTCOME, QUEUED, SKIP, START, marker_name
from vsls.plan.pairs import undone_after, with_pairs
from vsls.plan.plan import Plan
from vsls.plan.reasons import Reasons
from vsls.plan.request import Request
from vsls.plan.rule import PENDING, SETTLED, YET_TO_START, State

CLEARED = (END, SKIP, FAIL, LOST, KILL, QUEUED, START)  # in this order
MOST_LOSSES = 3  # of a `rerun_lost` job, in case it is the job that brings its host down


def choose(
    plan: Plan, picked: Collection[int], alone: bool, is_by_hand: IsByHand, tables: Collection[str] = ()
) -> tuple[Definitions, Request]:
    """What the run is to do from now on, and the jobs to clear. With no job `picked`, this is `resume`.

    The lists of `tables` are to be made anew.
    """
    first = (set(picked) or _failed(plan)).union(plan.members(plan.position[table] for table in tables))
    followed = set() if alone else set(first)
    below = _below(plan, followed, past_hand=bool(picked))
    followed |= {
        at for at in below if (picked or plan.states[at] != State.LOST) and not is_skipped_by_hand(plan, at, is_by_hand)
    }
    chosen = first | followed
    chosen |= {at for at in with_pairs(plan, chosen) if not is_skipped_by_hand(plan, at, is_by_hand)}
    request = Request(_names(plan, chosen), _names(plan, chosen - followed))
    if plan.definitions.recipes:
        below_lists = () if alone else renewal.lists_below(plan, first | below)
        request = renewal.with_lists(plan, request, {*tables, *below_lists}, is_by_hand, alone)
        touched = {plan.jobs[at].table for at in picked if plan.marks_of_table(plan.jobs[at])}
        request = request._replace(jobs=[*request.jobs, *sorted(touched.difference(request.jobs))])
        request = request if picked else renewal.with_unknown_kills(plan, request)

    definitions, losses = plan.definitions, dict(plan.definitions.losses)
    for at in first:
        if picked:
            losses.pop(plan.jobs[at].name, None)
        elif plan.states[at] == State.LOST:
            losses[plan.jobs[at].name] = losses.get(plan.jobs[at].name, 0) + 1
    asked = request.waiting if definitions.only_asked else [*_names(plan, first), *tables]
    return _asking_for(definitions, asked)._replace(losses=losses), request


def refuse_if_blocked(
    plan: Plan, definitions: Definitions, markers: Collection[str], request: Request, picked: Collection[int]
) -> None:
    cleared = {marker_name(job, kind) for job in request.jobs for kind in CLEARED}
    after = Plan(_asking_for(definitions, _acted(plan, request)), set(markers) - cleared - CANCELS)
    if all(after.states[at] in (State.BLOCKED, State.STOPPED) for at in picked):
        why = Reasons(after).of(min(picked))
        raise Busy(f"{plan.jobs[min(picked)].name} can't run, as {why}; `vsls resume` goes on with the jobs before it")


def outdated(plan: Plan, is_by_hand: IsByHand) -> Request:
    """The jobs that were dealt with too early: a job above them, or between them and what they undo, is yet to run.

    That comes of a new parent, of `resume` after a cancel, or of a job that was blocked and is now free.
    """
    jobs, alone = plan.jobs, set(plan.definitions.alone)
    started = {at for at, job in enumerate(jobs) if plan.marks.get(job.name, 0) & (START | OUTCOME)}
    if not started and not plan.graph.lists:
        return Request(())
    coming = {at for at, state in enumerate(plan.states) if state in YET_TO_START and at not in started}
    coming = {at for at in coming if not plan.is_requested(jobs[at])}
    quiet = alone.union(plan.definitions.relisted)
    tops = {at for at in coming if jobs[at].name not in quiet and jobs[at].table not in alone}
    below = _below(plan, tops, past_hand=False)
    tables = renewal.outdated_lists(plan, tops | below)
    # A job makes its list without waiting for a parent's items, so they do not outdate what it found.
    below = {at for at in below if not plan.leaves_it_to_items(jobs[at]) or jobs[at].name in tables}
    tables = set(filter(plan.graph.items, tables))
    below.update(plan.position[name] for name in plan.definitions.stale if name in plan.position)
    followed = {at for at in below & started if plan.states[at] != State.LOST and _was_dealt_with(plan, at, is_by_hand)}
    followed |= {at for at in started if _was_skipped_too_soon(plan, at) and _was_dealt_with(plan, at, is_by_hand)}
    paired = with_pairs(plan, coming | followed) - followed
    chosen = followed | {at for at in paired if at in coming or not is_skipped_by_hand(plan, at, is_by_hand)}
    chosen = {at for at in chosen if jobs[at].name not in plan.left_out}
    if all(plan.is_requested(jobs[at]) for at in chosen & started) and tables.issubset(plan.requested):
        return Request(())
    only_for_pair = {
        at for at in chosen - followed if at in started or jobs[at].name in alone or jobs[at].table in alone
    }
    return renewal.with_lists(plan, Request(_names(plan, chosen), _names(plan, only_for_pair)), tables, is_by_hand)


def may_outdate(plan: Plan, at: int, former: str) -> bool:
    """Whether this change of state is reason to ask `outdated`, which looks at every job.

    It is if a job that was blocked or stopped is free now, or one that cleans up has gone before those above it.
    """
    job = plan.jobs[at]
    if former in (State.BLOCKED, State.STOPPED):
        return plan.states[at] not in SETTLED or bool(plan.marks.get(job.name, 0) & START)
    if plan.states[at] == State.BUNDLE:  # its list has come: from a host that was behind, or with new items?
        is_early = any(plan.passes(parent) & PENDING for parent in plan.graph.awaited_parents(job.name))
        return is_early or job.name in plan.definitions.relisted
    if job.spec.when == "success" or job.name in plan.left_out:
        return False
    return bool(plan.marks.get(job.name, 0) & (START | OUTCOME) and plan.upstream(at) & PENDING)


def before_clearing(plan: Plan, request: Request) -> Definitions:
    """What must be stored first, since the markers will no longer say it."""
    definitions, cleared = plan.definitions, set(request.jobs)
    anew, owed = set(request.anew).intersection(definitions.recipes), owed_undos(plan)
    return _asking_for(definitions, _acted(plan, request))._replace(
        owed=owed,
        undone=undone_after(plan, cleared),
        stale=sorted(set(definitions.stale) - cleared - anew),
        alone=sorted({*(renewal.with_items_named(plan, definitions.alone) - cleared), *request.alone}),
        relisted=sorted({*definitions.relisted, *anew} - cleared),
        editions=renewal.next_editions(definitions.editions, anew),
        kept=renewal.rows_to_keep(plan, set(owed), anew),
        attempts={job: count for job, count in definitions.attempts.items() if job not in cleared},
    )


def owed_undos(plan: Plan) -> list[str]:
    """The `undoes` jobs whose work is still to be done."""
    return [
        job.name
        for job in plan.jobs
        if job.undoes is not None and not plan.marks.get(job.name, 0) & END and plan.has_to_undo(job)
    ]


def undos_to_start(plan: Plan, is_by_hand: IsByHand) -> list[str]:
    """Those that are owed, and that would never start if the run were closed now."""
    found = []
    for name in set(owed_undos(plan)) - plan.left_out:
        marks, spec = plan.marks.get(name, 0), plan.jobs[plan.position[name]].spec
        may_run_again = marks & (START | OUTCOME | KILL) == START and (spec.retries or spec.rerun_lost)
        if may_run_again or not (
            marks & (START | FAIL | KILL) or is_skipped_by_hand(plan, plan.position[name], is_by_hand)
        ):
            found.append(name)
    return sorted(found)


def _asking_for(definitions: Definitions, names: Iterable[str]) -> Definitions:
    if not definitions.only_asked and not definitions.end_after:
        return definitions
    return definitions._replace(asked_again=sorted({*definitions.asked_again, *names}))


def _acted(plan: Plan, request: Request) -> Iterable[str]:
    return (name for name in request.jobs if name in plan.position and plan.has_acted(plan.position[name]))


def _failed(plan: Plan) -> set[int]:
    """Lost jobs are the user's to judge. A kill that has not struck yet was meant for the run's first try."""
    return {
        at
        for at, (job, state) in enumerate(zip(plan.jobs, plan.states))
        if state == State.FAILED
        or (state == State.LOST and job.spec.rerun_lost and plan.definitions.losses.get(job.name, 0) < MOST_LOSSES)
        or plan.marks.get(job.name, 0) & (KILL | START | OUTCOME) == KILL
    }


def _below(plan: Plan, tops: Iterable[int], past_hand: bool) -> set[int]:
    """The descendants. A job that was marked done by hand shields its own, unless `past_hand`."""
    found: set[int] = set()
    frontier = list(tops)
    while frontier:
        for child in plan.children[frontier.pop()]:
            if child not in found and (past_hand or not is_done_by_hand(plan, child)):
                found.add(child)
                frontier.append(child)
    return {at for at in found if plan.jobs[at].table}


def _was_dealt_with(plan: Plan, at: int, is_by_hand: IsByHand) -> bool:
    """By vsls. What the user has touched stands."""
    name = plan.jobs[at].name
    return name not in plan.left_out and has_own_markers(plan, name, is_by_hand)


def _was_skipped_too_soon(plan: Plan, at: int) -> bool:
    job = plan.jobs[at]
    return job.undoes is not None and plan.marks[job.name] & (START | OUTCOME) == SKIP and plan.has_to_undo(job)


def _names(plan: Plan, positions: Iterable[int]) -> list[str]:
    return [plan.jobs[at].name for at in sorted(positions)]
