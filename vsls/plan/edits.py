"""What an edit of the job files means for a run that has begun."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from vsls.model import Definitions, Job
from vsls.plan.marks import END, OUTCOME, SKIP, START, marker_name
from vsls.plan.plan import Plan
from vsls.plan.renewal import lists_below, with_items_named
from vsls.plan.rule import YET_TO_START

Moments = dict[str, float]  # by host, as clocks can't be compared
_NOT_YET = {"": float("inf")}


def carried_over(plan: Plan, built: Definitions) -> Definitions:
    """The new jobs, with all that the run has stored but lists. A new item of a left-out job is left out too."""
    earlier = plan.definitions
    left_out = set(earlier.left_out)
    known = {job.name for job in earlier.jobs}
    whole = {job.table for job in earlier.jobs if job.name in left_out}
    whole -= {job.table for job in earlier.jobs if job.name not in left_out}
    left_out.update(job.name for job in built.jobs if job.table in whole and job.name not in known)
    new = {key: getattr(built, key) for key in ("jobs", "settings", "end_after", "globbed", "recipes", "lists")}
    kept = {table: rows for table, rows in earlier.kept.items() if table in built.recipes}
    return earlier._replace(
        **new, left_out=sorted(left_out), kept=kept, alone=sorted(with_items_named(plan, earlier.alone))
    )


def older_than_new_parents(earlier: Plan, plan: Plan, moment_of: Callable[[str], Moments]) -> list[str]:
    """The jobs that have gained a parent which runs, and which can't be shown to have ended before they began.

    `moment_of` reads a marker. A parent that is freed only later is found by `again.outdated`.
    """
    if not earlier.jobs:  # the snapshot is gone, so nothing is known to be new
        return []
    had: dict[tuple[str, str], set[str]] = defaultdict(set)  # by name and table
    for job in earlier.jobs:
        if job.parents and (not job.table or plan.marks.get(job.name, 0) & START):
            had[job[:2]].update(earlier.jobs[parent].name for parent in job.parents)

    @cache
    def ended(at: int) -> Moments:
        job = plan.jobs[at]
        if not job.table:
            return _latest([ended(parent) for parent in job.parents])
        marks = plan.marks.get(job.name, 0)
        if marks & (START | SKIP) != START:
            return _NOT_YET if plan.states[at] in YET_TO_START else {}
        return (moment_of(marker_name(job.name, END)) if marks & OUTCOME else None) or _NOT_YET

    gained: dict[int, Moments] = {}
    stale = set(plan.definitions.stale)
    for at in plan.graph.order():
        job = plan.jobs[at]
        if job.table and not plan.marks.get(job.name, 0) & START:
            continue
        old = had.pop(job[:2], ()) if job.table else had.get(job[:2], ())
        ends = _latest([gained.get(up, {}) if plan.jobs[up].name in old else ended(up) for up in job.parents])
        if not job.table:
            gained[at] = ends
        elif ends:
            began = moment_of(marker_name(job.name, START))
            if any(began.get(host, 0) < end for host, end in ends.items()):
                stale.add(job.name)
    # A list that is older than such a parent may lack what that made.
    for table in plan.graph.lists.keys() & earlier.graph.lists.keys():
        now, before = ({one.jobs[at].name for at in one.graph.awaited_parents(table)} for one in (plan, earlier))
        if now - before and any(plan.jobs[at].name in stale for at in plan.graph.items(table)):
            stale.add(table)
    return sorted(stale)


def _latest(several: list[Moments]) -> Moments:
    latest: Moments = {}
    for moments in several:
        for host, moment in moments.items():
            latest[host] = max(latest.get(host, 0), moment)
    return latest


def stale_by_lists(earlier: Plan, plan: Plan, tables: Iterable[str]) -> set[str]:
    """After these lists were read again: the items that have changed, and what came after those that are gone."""
    stale: set[str] = set()
    gone: set[int] = set()
    for table in tables:
        old = {earlier.jobs[at].name: at for at in earlier.graph.items(table)}
        for job in (plan.jobs[at] for at in plan.graph.items(table)):
            was = earlier.jobs[old.pop(job.name)] if job.name in old else None
            if plan.marks.get(job.name, 0) & (START | OUTCOME) and (not was or _values_of(was) != _values_of(job)):
                stale.add(job.name)
        gone.update(old.values())
    frontier, seen = list(gone), set(gone)
    while frontier:
        for child in set(earlier.children[frontier.pop()]) - seen:
            seen.add(child)
            job = earlier.jobs[child]
            if not job.table:
                frontier.append(child)
            elif job.name in plan.position and plan.marks.get(job.name, 0) & (START | OUTCOME):
                stale.add(job.name)
    return stale | {
        table for table in lists_below(earlier, gone) if table in plan.graph.lists and plan.graph.items(table)
    }


def _values_of(job: Job) -> object:
    return job.file, job.variables
