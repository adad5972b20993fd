"""A job and the job that `undoes` it. Nothing between the two runs again without both."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from vsls.plan.marks import END, OUTCOME, SKIP, START
from vsls.plan.plan import Plan
from vsls.plan.rule import State

_AT_ONCE = 8192  # each takes a bit for every job


def with_pairs(plan: Plan, running_again: Collection[int]) -> set[int]:
    """Each undo job that has had its turn and has one of these in its span; if it ran, also what it undid."""
    undid = set(plan.definitions.undone)
    undos = [
        at
        for at, job in enumerate(plan.jobs)
        if job.undoes is not None
        and (plan.marks.get(job.name, 0) & (START | OUTCOME) or job.name in undid)
        and not _is_barrier(plan, at)
    ]
    # Whether a lost job runs again is for the user to say, and until then all below it is blocked.
    lost = (
        {at for at, state in enumerate(plan.states) if state == State.LOST}.difference(running_again) if undos else ()
    )
    if lost:
        is_lost = cache(lambda node: any(member in lost for member in plan.members([node])))
        undos = [at for at in undos if not is_lost(plan.jobs[at].undoes)]
    added: set[int] = set()
    new = set(running_again)
    while undos and new:
        batches = (undos[first : first + _AT_ONCE] for first in range(0, len(undos), _AT_ONCE))
        needed = {at for batch in batches for at in _spanning(plan, batch, new)}
        undos = [at for at in undos if at not in needed]
        undone = {plan.jobs[at].undoes for at in needed if plan.has_acted(at) or plan.jobs[at].name in undid}
        found = needed.union(plan.members(node for node in undone if node is not None))
        new = found.difference(added, running_again)
        added |= found
    return added


def undone_after(plan: Plan, cleared: Collection[str]) -> list[str]:
    """The undo jobs that have run and will have no markers to show it, while what they undid keeps its own."""

    @cache
    def stays(node: int) -> bool:
        members = (plan.jobs[at].name for at in plan.members([node]))
        return any(plan.marks.get(name, 0) & (START | SKIP) == START and name not in cleared for name in members)

    undid = set(plan.definitions.undone)
    return [
        job.name
        for at, job in enumerate(plan.jobs)
        if job.undoes is not None
        and (job.name in undid or (job.name in cleared and plan.has_acted(at)))
        and stays(job.undoes)
    ]


def _spanning(plan: Plan, undos: list[int], inside: set[int]) -> set[int]:
    """Those of `undos` that have one of these jobs on a path from what they undo, that job included."""
    jobs = plan.jobs
    # A bit for each node that is undone, passed down from those jobs of `inside` that lie below it.
    bits: dict[int | None, int] = {}
    below = [0] * len(jobs)
    for at in undos:
        if (node := jobs[at].undoes) is not None and node not in bits:
            bits[node] = len(bits)
            for member in plan.members([node]):
                below[member] |= 1 << bits[node]
    through = [0] * len(jobs)
    for at in plan.graph.order():
        for parent in jobs[at].parents:
            below[at] = below[at] | below[parent] if below[at] else below[parent]
            if through[parent] and not _is_barrier(plan, at):
                through[at] = through[at] | through[parent] if through[at] else through[parent]
        if at in inside:
            through[at] = below[at]
    return {at for at in undos if any(through[parent] >> bits[jobs[at].undoes] & 1 for parent in jobs[at].parents)}


def _is_barrier(plan: Plan, at: int) -> bool:
    """A job that was marked done without having run frees its children from all that is above it."""
    return plan.marks.get(plan.jobs[at].name, 0) & (START | END) == END
