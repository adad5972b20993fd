"""What more slots would have gained: the run played again with more of them, and each job as long as it was."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from vsls.model import USUAL_SLOTS, Job, JobReport
from vsls.plan.expected import Expected
from vsls.plan.forecast import Forecast
from vsls.plan.places import Wanted
from vsls.plan.plan import Plan
from vsls.state.report import RunReport
from vsls.text import counted, show_duration

_NOTABLE, _NOISE = 0.02, 0.1  # a share of the run's length, and seconds
_HANDOVER = 0.5  # seconds from one job's end to the start of the next, at most
_Spans = Mapping[int, tuple[float, float]]


def gains(
    report: RunReport,
    reports: Mapping[int, JobReport],
    began: Mapping[int, float],
    needs_of: Callable[[Job], Sequence[Wanted]],
) -> str:
    plan = report.plan
    spans = {at: (start, start + took) for at, start in began.items() if (took := reports[at].duration)}
    here = {at: span for at, span in spans.items() if not reports[at].slurm}
    if report.result == "running" or len(here) < 2:
        return ""
    # Hosts that join bring more slots than the run was given, and an allocation may have fewer than the usual number.
    given = report.run.slots or plan.definitions.settings.slots
    slots = max(given, _most_at_once(plan, here, given or USUAL_SLOTS))
    expected, not_before = Expected(_durations(plan, reports, spans)), _late_starts(plan, here, spans)
    definitions = plan.definitions._replace(only_asked=False, end_after=())

    def length_with(count: int) -> float:
        return Forecast(definitions, expected, needs_of, count, not_before).length

    as_it_was, shortest = length_with(slots), length_with(1 << 40)
    if as_it_was - shortest <= max(_NOTABLE * as_it_was, _NOISE):
        return "<p>More slots would have gained nothing.</p>"
    gain, most = (show_duration(max(as_it_was - length, 0)) for length in (length_with(2 * slots), shortest))
    beyond = "more would gain no more" if gain == most else f"with any number at most {most} sooner"
    cores = sum(reports[at].cpu or 0 for at in here) / as_it_was
    return (
        f"<p>With {2 * slots:,} instead of {counted(slots, 'slot')} it would have ended about {gain} sooner, and"
        f" {beyond}. That holds if no job slows another down: as it was, they kept {cores:.1f} cores busy.</p>"
    )


def _durations(plan: Plan, reports: Mapping[int, JobReport], spans: _Spans) -> dict[str, float]:
    """No slot shortens the wait in Slurm's queue, so that counts as part of the job."""
    seconds, first = {}, min(spans.values())[0]
    over_at: dict[int, float] = {}
    for at in plan.graph.order():
        ready = max([over_at[parent] for parent in plan.jobs[at].parents], default=first)
        start, over_at[at] = spans.get(at, (ready, ready))
        if at in reports:
            is_queued = reports[at].slurm and not plan.jobs[at].spec.wait_for
            seconds[reports[at].name] = over_at[at] - (min(ready, start) if is_queued else start)
    return seconds


def _late_starts(plan: Plan, here: _Spans, spans: _Spans) -> dict[str, float]:
    """What no slot would have hastened: a start that followed no job's end, and a table's first after a `wait_for`."""
    first, late = min(spans.values())[0], {}
    awaited: dict[str, float] = {}
    ends = sorted([first, *(end for _, end in spans.values())])
    for at in sorted(spans, key=spans.__getitem__):
        job, start = plan.jobs[at], spans[at][0]
        recipe = plan.definitions.recipes.get(job.table)
        if job.spec.wait_for or (recipe and plan.graph.as_written(job.table).spec.wait_for):
            late[job.name] = awaited.setdefault(job.table, start - first)
        if at in here and start - ends[bisect(ends, start + 0.002) - 1] > _HANDOVER:
            late[job.name] = start - first
    return late


def _most_at_once(plan: Plan, spans: _Spans, heaviest: int) -> int:
    # Markers round to a millisecond, which could make a job overlap the next in its slot.
    weights = {at: min(plan.jobs[at].spec.weight, heaviest) for at in spans}
    changes = [(start, weights[at]) for at, (start, _) in spans.items()]
    changes += [(end - 0.002, -weights[at]) for at, (_, end) in spans.items()]
    return max(1, *accumulate(change for _, change in sorted(changes)))
