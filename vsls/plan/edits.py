"""What an edit of the job files means for a run that has begun."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from vsls.model import Definitions
from vsls.plan.marks import END, OUTCOME, SKIP, START, marker_name
from vsls.plan.plan import Plan
from vsls.plan.rule import YET_TO_START

Moments = dict[str, float]  # by host, as clocks can't be compared
_NOT_YET = {"": float("inf")}


def carried_over(earlier: Definitions, built: Definitions) -> Definitions:
    """The new jobs, with what the run has stored. A new item of a job that was left out is left out too."""
    left_out = set(earlier.left_out)
    known = {job.name for job in earlier.jobs}
    whole = {job.table for job in earlier.jobs if job.name in left_out}
    whole -= {job.table for job in earlier.jobs if job.name not in left_out}
    left_out.update(job.name for job in built.jobs if job.table in whole and job.name not in known)
    new = {key: getattr(built, key) for key in ("jobs", "settings", "end_after", "globbed")}
    return earlier._replace(**new, left_out=sorted(left_out))


def older_than_new_parents(earlier: Definitions, plan: Plan, moment_of: Callable[[str], Moments]) -> list[str]:
    """The jobs that have gained a parent which runs, and which can't be shown to have ended before they began.

    `moment_of` reads a marker. A parent that is freed only later is found by `again.outdated`.
    """
    if not earlier.jobs:  # the snapshot is gone, so nothing is known to be new
        return []
    had: dict[str, set[str]] = defaultdict(set)
    for job in earlier.jobs:
        if job.parents and (not job.table or plan.marks.get(job.name, 0) & START):
            had[job.name].update(earlier.jobs[parent].name for parent in job.parents)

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
    stale = set(earlier.stale)
    for at, job in enumerate(plan.jobs):
        if job.table and not plan.marks.get(job.name, 0) & START:
            continue
        old = had.pop(job.name, ()) if job.table else had.get(job.name, ())
        ends = _latest([gained.get(up, {}) if plan.jobs[up].name in old else ended(up) for up in job.parents])
        if not job.table:
            gained[at] = ends
        elif ends:
            began = moment_of(marker_name(job.name, START))
            if any(began.get(host, 0) < end for host, end in ends.items()):
                stale.add(job.name)
    return sorted(stale)


def _latest(several: list[Moments]) -> Moments:
    latest: Moments = {}
    for moments in several:
        for host, moment in moments.items():
            latest[host] = max(latest.get(host, 0), moment)
    return latest
